"""The tools of an MCP server: `guard(server, approvals)`.

Each call of a tool is a run, however many requests it takes. The ids of the run and of its open
question travel in the `requestState`, which the SDK seals.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

from resumegate.adapters import around, require
from resumegate.adapters.attempts import Attempt
from resumegate.adapters.mcp import MCP_KEY
from resumegate.adapters.servers import entered, reply_to
from resumegate.adapters.tools import REJECTED, WRAPPED, Call, GuardedTools, is_wrapped, shown_of
from resumegate.approvals import asking
from resumegate.approvals.halts import Halt, halted_by
from resumegate.approvals.holds import Wanted
from resumegate.approvals.values import as_json
from resumegate.engine.calls.notes import changed_details, noted
from resumegate.engine.errors import AlreadyAnswered, Unsupported, WrongState
from resumegate.engine.fingerprints import key_of
from resumegate.engine.store.records import Receipt

with require("mcp", "2.4.1") as has:
    import anyio
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.server.mcpserver.tools.base import Tool
    from mcp.server.request_state import authenticated_principal
    from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
    from mcp.types import (
        INTERNAL_ERROR,
        INVALID_PARAMS,
        CallToolResult,
        InputRequiredResult,
        TextContent,
    )

    has(MCPServer, "middleware")
    has(Tool, "run", "_to_keywords")

if TYPE_CHECKING:
    from resumegate import Approvals

_LONGEST_KEY = 255
_request: ContextVar[_Request | None] = ContextVar("resumegate_mcp_request", default=None)


def guard(server: Any, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
    """Guard all tools of an `MCPServer`, those that are added later too.

    `is_yes` is given the content of each form that was accepted, and says whether the tool may
    run. `GuardedTools` has the other options.
    """
    if not isinstance(server, MCPServer):
        raise Unsupported(f"guard takes the MCP SDK's MCPServer, not a {type(server).__name__}")
    if any(isinstance(each, _Tools) for each in server.middleware):
        raise ValueError("this server is already guarded")
    server.middleware.append(_Tools(server, approvals, tools, **options))


class _Asks(Exception):
    """The tool's own code has asked a question, which it must do before it acts."""

    def __init__(self, result: Any) -> None:
        self.result = result


class _Tools(GuardedTools):
    """The server's middleware."""

    def __init__(
        self,
        server: Any,
        approvals: Approvals,
        tools: Collection[str],
        *,
        is_yes: Callable[[Mapping[str, Any]], bool] = lambda content: True,
        **options: Any,
    ) -> None:
        super().__init__(approvals, tools, **options)
        self.server, self.approvals, self.is_yes = server, approvals, is_yes
        self._has_checked_names = False

    async def __call__(self, ctx: Any, call_next: Any) -> Any:
        params = ctx.params or {}
        name, arguments = params.get("name"), params.get("arguments") or {}
        is_call = isinstance(name, str) and isinstance(arguments, Mapping)
        if ctx.method != "tools/call" or not is_call:
            return await call_next(ctx)
        if not self._has_checked_names:
            self.expect(tool.name for tool in await self.server.list_tools())
            self._has_checked_names = True
        request = _Request(self, ctx, call_next)
        reset = _request.set(request)
        try:
            return await (request.serve() if self.guards(request.call.name) else call_next(ctx))
        finally:
            _request.reset(reset)

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, (_Asks, UrlElicitationRequiredError))

    def stored(self, result: Any) -> Any:
        return {WRAPPED: result.model_dump(mode="json", by_alias=True, exclude_none=True)}

    def replayed(self, stored: Any, call: Call) -> Any:
        return CallToolResult.model_validate(stored[WRAPPED]) if is_wrapped(stored) else stored

    def _wanted(self, call: Call, attempt: Attempt) -> Wanted:
        """A run has one call, whichever of its requests and questions leads to it."""
        wanted = super()._wanted(call, attempt)
        if wanted.options.across_runs:
            return wanted
        return replace(wanted, options=replace(wanted.options, identity="the call"))

    def _run_of(self, call: Call) -> str | None:
        """Outside its block, a confirmed call gets the stored result or a refusal."""
        return call.run_id

    async def ask(self, call: Call, after: str, questions: Any) -> str:
        """The ticket is the same each time, so a repeated request gets no second question."""
        assert call.run_id
        shown = as_json({**shown_of(call), "questions": questions})
        ticket = key_of(after, self._gate.values.digest(shown))
        permits = call.name, shown["arguments"]
        await asking.ask(self._gate, call.run_id, ticket, shown, permits, None, self._expiry_ms)
        return ticket

    async def was_made(self, call: Call) -> bool:
        """Raises if the run has made another call, since a key stands for one."""
        values = self._gate.values
        made = [r for r in await self._gate.tables.receipts(call.run_id or "") if r.has_result]
        this = noted(values, Receipt("", call.name, False), as_json(call.arguments), None)
        if any(each.name != call.name or changed_details(values, each, this) for each in made):
            raise WrongState(f"run {call.run_id!r}: its key was used for another call")
        return bool(made)


class _State(NamedTuple):
    run_id: str
    ticket: str = ""
    asked: Collection[str] = ()
    """The keys of the question's `inputRequests`."""
    own: str | None = None
    """The state that the tool gave."""

    def dumps(self) -> str:
        return json.dumps({"resumegate": self})

    @classmethod
    def loads(cls, text: Any) -> _State | None:
        try:
            return cls(*json.loads(text)["resumegate"])
        except (ValueError, TypeError, KeyError):
            return None


class _Request:
    def __init__(self, guard: _Tools, ctx: Any, call_next: Any) -> None:
        self._guard, self._call_next, params = guard, call_next, ctx.params
        state, key = _State.loads(params.get("requestState")), _key_of(ctx)
        self._may_repeat, state = bool(key or state), state or _State(key or f"call:{uuid4().hex}")
        # Only the answers to a question that the gate knows reach the tool.
        sent = params.get("inputResponses")
        sent = sent if isinstance(sent, Mapping) else {}
        self._responses = {n: sent[n] for n in state.asked if isinstance(sent.get(n), Mapping)}
        if len(self._responses) < len(state.asked) and not self._is_declined():
            state, self._responses = _State(state.run_id), {}  # The protocol says to ask again.
        self._state = state
        told = {"requestState": state.own, "inputResponses": self._responses or None}
        self._ctx = replace(ctx, params={**params, **told})
        arguments = params.get("arguments") or {}
        self.call = Call(params["name"], None, arguments, bool(state.ticket), state.run_id)
        self._scope = anyio.CancelScope(shield=True)
        self._halt: Exception | None = None
        self._error: BaseException | None = None

    async def serve(self) -> Any:
        """A client that hangs up cancels the tool, but not the gate's records of it."""
        with self._scope:
            try:
                result = await (self._answer() if self._state.ticket else self._handle())
                result = await self._with_ticket(result)
            except (Exception, Halt) as error:
                reply = reply_to(halted_by(error) or error)  # type: ignore[arg-type]
                code = INVALID_PARAMS if reply.is_final else INTERNAL_ERROR
                told = MCPError(code, reply.message, {"reason": reply.reason})
                was_cancelled = isinstance(self._error, asyncio.CancelledError)
                self._error = self._error if was_cancelled else told
        if self._error:
            raise self._error
        return result

    async def _answer(self) -> Any:
        state, guard, said = self._state, self._guard, self._is_yes()
        by = authenticated_principal(self._ctx)
        block = entered(guard.approvals, state.run_id, state.ticket, self._responses, by, said)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(block)
            except AlreadyAnswered as error:
                if guard._gate.values.changes(error.answer, self._responses):
                    raise
            if not said:
                return CallToolResult(content=[TextContent(text=REJECTED)], is_error=True)
            result = await self._handle()
            # If a resolver has asked again or refused, the yes is used up all the same.
            if hold := guard.hold():
                hold.offers = []
            return result

    def _is_declined(self) -> bool:
        return any(each.get("action", "accept") != "accept" for each in self._responses.values())

    def _is_yes(self) -> bool:
        """A response with no `action` is no person's: it has a model's reply or a list of roots."""
        forms = (each.get("content") or {} for each in self._responses.values() if "action" in each)
        return not self._is_declined() and all(map(self._guard.is_yes, forms))

    async def _handle(self) -> Any:
        try:
            result = await self._call_next(self._ctx)
        except Exception as error:
            result, self._error = None, error
        if self._halt:
            raise Halt(self._halt)
        return result

    async def _with_ticket(self, result: Any) -> Any:
        if hasattr(result, "model_dump"):
            result = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        if not result or result.get("resultType") != "input_required":
            return result
        questions = result.get("inputRequests") or {}
        ticket = await self._guard.ask(self.call, self._state.ticket, questions)
        state = _State(self._state.run_id, ticket, list(questions), result.get("requestState"))
        return {**result, "requestState": state.dumps()}

    async def run(self, tool: Any, server: Any, run: Callable[[Any], Awaitable[Any]]) -> Any:
        """The guard goes beneath the check of the arguments and the resolvers."""
        if server is not self._guard.server or not self._guard.guards(tool.name):
            return await run(tool)
        if tool.name != self.call.name:
            raise Unsupported(
                f"the request for {self.call.name!r} leads to the tool {tool.name!r} outside the "
                "guard. A tool that calls one with an effect does not belong in read_only"
            )

        async def once(**arguments: Any) -> Any:
            return await self._once(tool, arguments)

        try:
            if self._may_repeat and await self._guard.was_made(self.call):
                return tool.fn_metadata.convert_result(await once())
        except Exception as error:
            raise self._halted(error) from None
        return await run(tool.model_copy(update={"fn": once, "is_async": True}))

    async def _once(self, tool: Any, arguments: dict[str, Any]) -> Any:
        async def make() -> Any:
            metadata, reset = tool.fn_metadata, _request.set(None)
            self._scope.shield = False
            try:
                given = await metadata.call_fn(tool.fn, tool.is_async, tool._to_keywords(arguments))
            except asyncio.CancelledError as error:
                # As an error it is recorded, and frees the run at once.
                self._error = error
                raise TimeoutError("the tool was cut short") from error
            finally:
                self._scope.shield = True
                _request.reset(reset)
            if isinstance(given, InputRequiredResult):
                raise _Asks(given)
            return metadata.convert_result(given)

        try:
            return await self._guard.acall(self.call, make)
        except _Asks as asks:
            return asks.result
        except Halt as halt:
            raise self._halted(halt.error) from None

    def _halted(self, error: Exception) -> Any:
        """The SDK makes a result of any error, so the middleware raises this one again."""
        self._halt = self._halt or error
        return ToolError("the gate has stopped this call")


def _key_of(ctx: Any) -> str | None:
    """The run that the client's key names. Each user has keys of their own."""
    meta = ctx.params.get("_meta")
    if (key := meta.get(MCP_KEY) if isinstance(meta, Mapping) else None) is None:
        return None
    if not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY and key.isprintable()):
        what = f"printable text of 1 to {_LONGEST_KEY} characters"
        raise MCPError(INVALID_PARAMS, f"{MCP_KEY} in _meta must be {what}")
    user = authenticated_principal(ctx)
    return f"user:{key_of(user)}:{key}" if user else f"key:{key}"


@around(Tool, "run")
async def _run(run: Any, tool: Any, arguments: Any, context: Any, *args: Any, **more: Any) -> Any:
    def go(given: Any) -> Any:
        return run(given, arguments, context, *args, **more)

    request = _request.get()
    return await (request.run(tool, context.mcp_server, go) if request else go(tool))
