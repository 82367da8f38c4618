"""One life of the SDK's program: what it proposes, defers and stores, and how it is stopped.

The program runs the agent's loop in a process of its own, and tells the model of any error that it
is sent. So a run is stopped by killing it, which leaves the stored session as it was.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from claude_agent_sdk import ClaudeSDKClient
from claude_agent_sdk._internal.query import Query
from claude_agent_sdk._internal.transcript_mirror_batcher import TranscriptMirrorBatcher
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from resumegate.adapters import around
from resumegate.adapters.claude_agent_sdk.calls import Tools, result_of
from resumegate.adapters.runs import Run, guards_of
from resumegate.adapters.tools import Call, GuardedTools
from resumegate.approvals.halts import Halt
from resumegate.approvals.holds import enclosing
from resumegate.engine.errors import Unsupported

_SESSION = "_resumegate_session"
_CALL_ID = "claudecode/toolUseId"  # in the `_meta` of an MCP request
_STEERING = ("AskUserQuestion", "StructuredOutput", "ToolSearch")
_ELSEWHERE = "the SDK's own program runs it"


class Marker:
    """A hook without an opinion. It carries a guard into the copies of the options."""

    async def __call__(self, *_: Any) -> dict[str, Any]:
        return {}


def _guards_among(*things: Any) -> list[GuardedTools]:
    return list(dict.fromkeys(guard for thing in things for guard in guards_of(thing)))


def _guards_of(options: Any) -> list[GuardedTools]:
    """Those of its hooks, or else those of its servers, which other options may share."""
    hooks = (hook for each in (options.hooks or {}).get("PreToolUse", ()) for hook in each.hooks)
    servers = options.mcp_servers.values() if isinstance(options.mcp_servers, dict) else ()
    return _guards_among(*hooks) or _guards_among(*(each.get("instance") for each in servers))


def _spelt(name: str) -> str:
    """As the program spells a server or a tool for the model."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)


class _Session:
    def __init__(self, transport: Any, guards: Sequence[GuardedTools]) -> None:
        self._transport, options = transport, transport._options
        self.run = Run(Tools.framework, guards, options.resume or options.session_id)
        self.holds = enclosing.get()
        """Those of the latest message. A client may outlive the block in which it connected."""
        servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
        self._ours = [name for name, config in servers.items() if config.get("type") == "sdk"]
        self._others = [name for name in servers if name not in self._ours]
        self._listed: dict[str, dict[str, Any]] = {}  # by server and tool: its parameters
        if not isinstance(options.tools, list):
            raise Unsupported(
                "resumegate cannot guard the built-in tools: the SDK's own program runs them. "
                "Pass tools=[] in the options, or list those that you name in read_only"
            )
        for name in (*options.tools, *self._others):
            if name not in _STEERING:
                self.run.refuse(name, _ELSEWHERE)

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """Around our work in the SDK's tasks. The caller gets the error in place of a message."""
        try:
            yield
        except Exception as error:
            self.run.stop(error)
        except Halt:
            pass
        finally:
            if self.run.halt and self._transport._process:
                with suppress(ProcessLookupError):
                    self._transport._process.kill()

    def _reply_unless_stopped(self, reply: dict[str, Any]) -> dict[str, Any]:
        """The SDK sends the program nothing for a request that is cancelled."""
        if self.run.halt:
            raise asyncio.CancelledError
        return reply

    async def messages(self, stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Sees each message before the SDK does, which stores the session when it sees a result."""
        try:
            async for message in stream:
                enclosing.set(self.holds)  # The SDK's tasks for this message inherit that.
                with self.stopping():
                    self.run.check()
                    await self._see(message)
                if not self.run.halt:
                    yield message
        except Exception:
            if not self.run.halt:
                raise

    async def save(self, flush: Callable[[], Awaitable[None]], errors: list[Any]) -> None:
        """A stopped run is not stored. The SDK would only log the `errors` of a failed save."""
        reset = enclosing.set(self.holds)
        try:
            with self.stopping():
                self.run.check()
                await self.run.assure()
                await flush()
                if errors:
                    raise RuntimeError(f"the session store has failed: {errors[0][1]}")
        finally:
            enclosing.reset(reset)

    async def _see(self, message: Any) -> None:
        if message.get("type") == "assistant":
            blocks = message["message"]["content"]
            self._proposed(*(each["id"] for each in blocks if each.get("type") == "tool_use"))
        elif message.get("type") == "result":
            self._expect()
            # An error names a call that was deferred before, whose tool is now missing.
            if (use := message.get("deferred_tool_use")) and not message["is_error"]:
                ours = self._name_in_process(use["name"])
                calls = [Call(ours, use["id"], use["input"])] if ours else []
                shown = None if calls else {"tool": use["name"], "arguments": use["input"]}
                await self.run.park(use["id"], calls, shown)
            why = f"the session ended with an error: {message.get('terminal_reason')}"
            self.run.note_ending(self.run.id, RuntimeError(why) if message["is_error"] else None)

    def _proposed(self, *ids: str) -> None:
        self.run.proposed(ids)
        self.run.noted.difference_update(ids)

    async def before_a_tool(self, event: Any, *_: Any) -> dict[str, Any]:
        """A hook. Settings and plugins can add tools that the options do not show."""
        with self.stopping():
            name = event["tool_name"]
            if event.get("agent_id"):  # A subagent's messages may come after its calls.
                self._proposed(event["tool_use_id"])
            if name not in _STEERING and not self._name_in_process(name):
                server = name.split("__")[1] if name.startswith("mcp__") else name
                named = next((each for each in self._others if _is_of(each, name)), server)
                self.run.refuse(named, _ELSEWHERE)
        return self._reply_unless_stopped({})

    def note_tools(self, server: str, listed: Sequence[Any]) -> None:
        self._listed.setdefault(server, {}).update(
            {tool["name"]: tool["inputSchema"].get("properties", ()) for tool in listed}
        )

    async def call(self, server: str, request: Any, send: Callable[[], Awaitable[Any]]) -> Any:
        reply: dict[str, Any] = {}
        with self.stopping():
            self._expect()
            params = request["params"]
            call_id = params["_meta"][_CALL_ID]
            call = Call(
                self._name(server, params["name"]),
                call_id,
                params.get("arguments") or {},
                # A call that this process has not seen proposed is one that was deferred.
                needs_approval=call_id not in self.run.proposals or call_id in self.run.noted,
                parameters=self._listed.get(server, {}).get(params["name"], ()),
            )
            with self.run.calling(call) as is_guarded:
                reply = await (result_of(call, send) if is_guarded else send())
        return self._reply_unless_stopped({"jsonrpc": "2.0", "id": request["id"], **reply})

    def _name(self, server: str, tool: str) -> str:
        is_shared = any(tool in tools for each, tools in self._listed.items() if each != server)
        return f"mcp__{_spelt(server)}__{_spelt(tool)}" if is_shared else tool

    def _name_in_process(self, name: str) -> str | None:
        """The gate's name for the tool that the model calls so, if this process runs it."""
        for server, tools in self._listed.items():
            for tool in tools:
                if name == f"mcp__{_spelt(server)}__{_spelt(tool)}":
                    return self._name(server, tool)
        return None

    def _expect(self) -> None:
        if self._listed.keys() >= set(self._ours):
            names = [self._name(each, tool) for each in self._ours for tool in self._listed[each]]
            for guard in self.run.guards:
                guard.expect(names)


def _is_of(server: str, tool: str) -> bool:
    return tool.startswith(f"mcp__{_spelt(server)}__")


def _session_of(thing: Any) -> _Session | None:
    session: _Session | None = getattr(thing, _SESSION, None)
    return session


@around(SubprocessCLITransport, "connect")
async def _connect(connect: Any, transport: Any) -> None:
    if not transport._process and (guards := _guards_of(transport._options)):
        setattr(transport, _SESSION, _Session(transport, guards))
    await connect(transport)


@around(SubprocessCLITransport, "read_messages")
def _read_messages(read: Any, transport: Any) -> Any:
    session = _session_of(transport)
    return session.messages(read(transport)) if session else read(transport)


@around(Query, "start")
async def _start(start: Any, query: Any) -> None:
    if session := _session_of(query.transport):
        ours = {"hooks": [session.before_a_tool], "on_failure": "block"}
        query.hooks = {**query.hooks, "PreToolUse": [*query.hooks.get("PreToolUse", ()), ours]}
        if query._transcript_mirror_batcher:
            setattr(query._transcript_mirror_batcher, _SESSION, session)
    else:
        hooks = (hook for each in query.hooks.get("PreToolUse", ()) for hook in each["hooks"])
        if _guards_among(*hooks, *query.sdk_mcp_servers.values()):
            raise Unsupported("resumegate cannot guard a session that has a transport of its own")
    await start(query)


@around(ClaudeSDKClient, "query")
async def _query(send: Any, client: Any, *args: Any, **more: Any) -> None:
    if session := _session_of(client._transport):
        session.holds = enclosing.get()
        with session.run.bounds():  # It raises what has stopped the program.
            session.run.check()
    await send(client, *args, **more)


@around(Query, "receive_frame")
async def _receive_frame(receive: Any, query: Any, *args: Any, **more: Any) -> Any:
    if not (session := _session_of(query.transport)):
        return await receive(query, *args, **more)
    with session.run.bounds():
        return await receive(query, *args, **more)


@around(Query, "_handle_sdk_mcp_request")
async def _handle(handle: Any, query: Any, server: str, request: Any) -> Any:
    session, method = _session_of(query.transport), request.get("method")
    if session and method == "tools/call":
        return await session.call(server, request, lambda: handle(query, server, request))
    reply = await handle(query, server, request)
    if session and method == "tools/list" and "result" in reply:
        session.note_tools(server, reply["result"]["tools"])
    return reply


@around(TranscriptMirrorBatcher, "_do_flush")
async def _flush(flush: Any, batcher: Any, items: Any, errors: list[Any]) -> None:
    if session := _session_of(batcher):
        await session.save(lambda: flush(batcher, items, errors), errors)
    else:
        await flush(batcher, items, errors)
