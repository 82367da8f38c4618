"""Lets a protocol's own library send through our client, and so within its limits and records."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx
import httpx2

from resumebench.errors import BadInput
from resumebench.scenarios.service.curl import IMPLIED, shown_reply
from resumebench.scenarios.service.web import Refused, ServiceError, Unreadable, documents

T = TypeVar("T")


class RpcRefused(Refused):
    """A JSON-RPC error, which may come with any HTTP status."""

    def __init__(self, response: httpx.Response, error: Mapping[str, Any]) -> None:
        self.code = error.get("code")
        super().__init__(response, "JSON-RPC error")


def through(
    http: httpx.Client,
    call: Callable[[httpx2.AsyncClient], Awaitable[T]],
    headers: Mapping[str, str] = {},
    poll: bool = False,
) -> tuple[T, httpx.Response]:
    """`call` gets a client for one request, so that nothing is sent again behind our back. A `poll`
    is not recorded. If the library fails, the error is ours, and shows the reply."""
    outcomes: list[httpx.Response | Exception] = []

    def send(request: httpx2.Request) -> httpx2.Response:
        if not outcomes:
            outcomes.append(sent := _send(http, request, poll))
            if isinstance(sent, httpx.Response):
                kind = {"content-type": sent.headers.get("content-type", "")}
                return httpx2.Response(sent.status_code, headers=kind, content=sent.content)
        return httpx2.Response(httpx.codes.BAD_GATEWAY)

    async def run() -> T:
        transport = httpx2.MockTransport(send)
        async with httpx2.AsyncClient(transport=transport, headers=headers) as client:
            return await call(client)

    try:
        result = asyncio.run(run())
    except Exception as error:
        raise _explained(error, outcomes[0] if outcomes else None) from None
    assert isinstance(outcomes[0], httpx.Response)
    return result, outcomes[0]


def _send(http: httpx.Client, request: httpx2.Request, poll: bool) -> httpx.Response | Exception:
    try:
        return http.request(
            request.method,
            request.url.raw_path.decode(),
            headers={name: text for name, text in request.headers.items() if name not in IMPLIED},
            content=request.content,
            extensions={"poll": True} if poll else {},
        )
    except Refused as refusal:
        return refusal.response
    except (ServiceError, BadInput) as error:
        return error


def _explained(error: Exception, reply: httpx.Response | Exception | None) -> Exception:
    if reply is None:
        return Unreadable(f"the protocol's library cannot make this request: {_name(error)}.")
    if isinstance(reply, Exception):
        return reply
    try:
        found = [one for one in documents(reply) if isinstance(one, dict)]
    except Unreadable as unreadable:
        return Refused(reply) if reply.is_client_error else unreadable
    for one in found:
        if "jsonrpc" in one and isinstance(one.get("error"), dict):
            return RpcRefused(reply, one["error"])
    if reply.is_client_error:
        return Refused(reply)
    if "event-stream" in reply.headers.get("content-type", "") and all(
        "result" not in one for one in found
    ):
        return ServiceError(f"the events end before their result. {shown_reply(reply)}")
    return Unreadable(f"the protocol's library cannot read this reply. {shown_reply(reply)}")


def _name(error: BaseException) -> str:
    """Not its text, which may quote a secret of the request."""
    inner = getattr(error, "exceptions", ())
    return _name(inner[0]) if inner else type(error).__name__
