"""An MCP server in this process that stands for one elsewhere.

The SDK's program would call that server itself, where no gate can record the call or send its key.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server

from resumegate.engine.errors import Unsupported

_TIMEOUT = httpx2.Timeout(30, read=300)  # as in the MCP SDK's own client


def relay(name: str, config: Mapping[str, Any], options: Any) -> dict[str, Any]:
    kind = config.get("type", "stdio")
    if kind not in ("stdio", "http", "sse"):
        raise Unsupported(
            f"resumegate cannot guard {name!r}: it cannot reach an MCP server of type {kind!r}. "
            "If its tools have no effect that could be repeated, name it in read_only"
        )

    @asynccontextmanager
    async def connected(_: Any) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            if kind == "http":
                http = httpx2.AsyncClient(headers=config.get("headers"), timeout=_TIMEOUT)
                await stack.enter_async_context(http)
                way = streamable_http_client(config["url"], http_client=http)
            elif kind == "sse":
                way = sse_client(config["url"], config.get("headers"))
            else:
                way = StdioServerParameters(
                    command=config["command"],
                    args=config.get("args", []),
                    env={**os.environ, **options.env, **config.get("env", {})},
                    cwd=options.cwd,
                )
            yield await stack.enter_async_context(Client(way))

    async def list_tools(context: Any, params: Any) -> Any:
        return await context.lifespan_context.list_tools(cursor=params and params.cursor)

    async def call_tool(context: Any, params: Any) -> Any:
        return await context.lifespan_context.call_tool(params.name, params.arguments)

    server = Server(name, lifespan=connected, on_list_tools=list_tools, on_call_tool=call_tool)
    return {"type": "sdk", "name": name, "instance": server}
