"""A stand-in for a tool, which makes one call through `once`."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, ParentCommand
from pydantic import ValidationError

from resumegate.adapters import attempts
from resumegate.adapters.mcp import watch_mcp
from resumegate.engine.calls.options import CallOptions
from resumegate.engine.calls.permits import Offer
from resumegate.engine.errors import InDoubt, NotPermitted, Refused, upgrade_step
from resumegate.engine.failures import describe, without_passwords
from resumegate.engine.fingerprints import identity_key
from resumegate.langgraph.effects import acall_once, call_once
from resumegate.langgraph.running.attempt import current_attempt
from resumegate.langgraph.tools.messages import REJECTED, error_message
from resumegate.langgraph.tools.options import ToolOptions, is_about_a_question
from resumegate.langgraph.tools.outputs import Output
from resumegate.langgraph.tools.proposals import Proposal

_MAKERS_OF_MCP_TOOLS = "langchain_mcp_adapters.tools", "langchain.mcp.tools"


class ToolInDoubt(InDoubt, GraphBubbleUp):
    """LangChain's retry and error layers let this kind through, and parallel tools run on."""


def guarded(
    request: Any, tools: ToolOptions | None, proposal: Proposal, offers: list[Offer] | None
) -> BaseTool:
    """With `offers`, the call begins only if one of those permits it."""
    tools = tools or ToolOptions()
    kind = _Recorded if tools.guards(request.tool.name) else _ReadOnly
    guard = kind(request, tools, proposal, offers)
    stand_in: BaseTool = copy.copy(request.tool)
    vars(stand_in).update(invoke=guard.invoke, ainvoke=guard.ainvoke)
    return stand_in


class _Guard:
    def __init__(
        self, request: Any, tools: ToolOptions, proposal: Proposal, offers: list[Offer] | None
    ) -> None:
        self._tool, self._call, self._tools = request.tool, request.tool_call, tools
        self._attempt, self._offers, self._entered = current_attempt(), offers, False
        # With the review's own message in place of a new one, the call keeps a single result.
        self._told = None if proposal.shares_id or offers is None else proposal.told
        self._args = given = self._call["args"]
        if not isinstance(self._tool.args_schema, dict):
            self._args = {key: given[key] for key in self._tool.args if key in given}
        if offers and self._attempt and self._args != given:
            self._offers = self._for_known_arguments(offers, self._attempt.run.gate.values)
        task_ns = self._attempt.ns if self._attempt else ""
        self._place = proposal.place(self._call["id"], self._args, task_ns)

    def _for_known_arguments(self, offers: list[Offer], values: Any) -> list[Offer]:
        """A review shows all that the model gave, and the record has what the tool takes."""
        given, known = (
            values.digest(values.as_stored(a)) for a in (self._call["args"], self._args)
        )
        return [
            replace(offer, permit=offer.permit._replace(digest=known))
            if offer.permit.digest == given
            else offer
            for offer in offers
        ]

    def _not_made(self, error: Exception, options: CallOptions) -> ToolMessage:
        """After a no the run goes on. Whatever else keeps a call from beginning stops it."""
        if not (isinstance(error, NotPermitted) and error.rejected):
            raise self._halt_after(error, options) or error
        if self._attempt and self._attempt.refusal is error:
            self._attempt.refusal = None
        return self._told or error_message(REJECTED, self._call)

    def _halt_after(self, error: Exception, options: CallOptions) -> Exception | None:
        """A refusal or an open call stops the run, whatever a layer above makes of its error."""
        if (attempt := self._attempt) is None:
            return None
        name, run, halt = self._tool.name, attempt.run, error
        if isinstance(error, InDoubt):
            halt = ToolInDoubt(str(error), error.status)
        elif not isinstance(error, Refused):
            if not (status := run.calls.doubt(identity_key(run.thread_id, name, options.identity))):
                return None
            # A retry under the same key may yet lift the halt of an idempotent call.
            if not options.idempotent:
                halt = ToolInDoubt(
                    f"thread {run.thread_id!r}: the tool {name!r} (key {status.doubts[0].key}) "
                    f"raised {describe(error)}, and may or may not have had its effect. Find out, "
                    "then call retry, resolve or cancel. If it never has one, name it in "
                    f"OnceMiddleware(read_only=...){upgrade_step('LangChain tools')}",
                    status,
                )
        attempt.halt = halt
        if isinstance(halt, Refused):
            attempt.refusal = halt
        return halt

    def _own_calls(self) -> list[Any]:
        """The calls that were begun in this task, by a subagent too."""
        assert self._attempt
        receipts, task_id = list(self._attempt.run.calls.receipts.values()), self._attempt.task_id
        return [receipt for receipt in receipts if task_id in (receipt.tasks or "")]


class _Recorded(_Guard):
    _made: Output | None = None
    _beneath: attempts.Attempt

    def invoke(self, call: Any, config: Any = None) -> Any:
        def make(key: str) -> Any:
            with self._making(key, config) as (tool, output):
                output.value = tool.invoke(call, output.config)
            return output.stored()

        if isinstance(options := self._options(call), ToolMessage):
            return options
        try:
            stored = call_once(self._tool.name, make, options, self._offers)
        except Exception as error:
            return self._failed(error, options)
        return self._succeeded(stored, config)

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        async def make(key: str) -> Any:
            with self._making(key, config) as (tool, output):
                output.value = await tool.ainvoke(call, output.config)
            return output.stored()

        if isinstance(options := self._options(call), ToolMessage):
            return options
        try:
            stored = await acall_once(self._tool.name, make, options, self._offers)
        except asyncio.CancelledError:
            self._halt_after(TimeoutError("the call was cut short"), options)  # As by `wait_for`.
            raise
        except Exception as error:
            return self._failed(error, options)
        return self._succeeded(stored, config)

    @contextmanager
    def _making(self, key: str, config: Any) -> Iterator[tuple[BaseTool, Output]]:
        # `once` must see an error before the tool's own handlers make a result of it.
        raising, self._entered = copy.copy(self._tool), True
        vars(raising).update(handle_tool_error=False, handle_validation_error=False)
        self._made = output = Output.watching(config)
        watch_mcp()
        with self._beneath.under_way(key):
            try:
                yield raising, output
            except ParentCommand as hand_off:
                output.value, output.is_raised = hand_off.args[0], True

    def _options(self, call: Any) -> CallOptions | ToolMessage:
        """Bad arguments are refused here, before a call is on record."""
        tool = self._tool
        try:
            validated = tool._parse_input(dict(call["args"]), call["id"])
        except ValidationError as error:
            if not (self._told or tool.handle_validation_error):
                raise
            return self._told or _handled(tool.handle_validation_error, error, call)
        options = self._tools.of_call(tool.name, self._args, validated, self._place)
        maker = getattr(getattr(tool, "coroutine", None), "__module__", None)
        self._beneath = beneath = attempts.Attempt(
            options.no_effect, idempotent=options.idempotent, is_bare=maker in _MAKERS_OF_MCP_TOOLS
        )
        return replace(options, no_effect=lambda error: error is beneath.harmless)

    def _succeeded(self, stored: Any, config: Any) -> Any:
        attempt = self._attempt
        may_lift = attempt and attempt.halt and attempt.halt is not attempt.refusal
        if attempt and may_lift and all(each.state != "open" for each in self._own_calls()):
            attempt.halt = None
        if self._made:
            return self._made.give()
        return self._told or Output.of(stored).replay(self._call, self._tool, config)

    def _failed(self, error: Exception, options: CallOptions) -> ToolMessage:
        if not self._entered:
            return self._not_made(error, options)
        if halt := self._halt_after(error, options):
            raise halt
        if isinstance(error, ToolException) and self._tool.handle_tool_error:
            return _handled(self._tool.handle_tool_error, error, self._call)
        if options.no_effect(error) and not is_about_a_question(error):
            return error_message(without_passwords(f"{type(error).__name__}: {error}"), self._call)
        raise error


class _ReadOnly(_Guard):
    """It is not recorded. After a review, an empty call in its place takes the permit."""

    def invoke(self, call: Any, config: Any = None) -> Any:
        if self._offers is not None:
            try:
                call_once(self._tool.name, lambda key: None, self._options(), self._offers)
            except Exception as error:
                return self._not_made(error, self._options())
        with self._keeping_track():
            return self._tool.invoke(call, config)

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        if self._offers is not None:
            try:
                await acall_once(self._tool.name, lambda key: None, self._options(), self._offers)
            except Exception as error:
                return self._not_made(error, self._options())
        with self._keeping_track():
            return await self._tool.ainvoke(call, config)

    def _options(self) -> CallOptions:
        return CallOptions(True, self._place, self._args, lasting=False)

    @contextmanager
    def _keeping_track(self) -> Iterator[None]:
        """If it fails after its subagent has acted, a retry or the model would start another
        subagent. So the run stops, and its recovery goes on with the first."""
        attempt = self._attempt
        if attempt and attempt.refusal and not isinstance(attempt.refusal, Refused):
            raise attempt.refusal
        reset = attempts.current_attempt.set(None)  # Its requests are no part of a call above it.
        try:
            yield
        except Exception as error:
            if attempt and not isinstance(error, GraphBubbleUp):
                within = (r for r in self._own_calls() if r.task_ns != attempt.ns)
                if any(receipt.may_have_happened for receipt in within):
                    attempt.halt = attempt.refusal = attempt.refusal or error
            raise
        finally:
            attempts.current_attempt.reset(reset)


def _handled(handling: Any, error: Exception, call: Any) -> ToolMessage:
    """`handling` is one of the tool's `handle_..._error` settings."""
    text = handling(error) if callable(handling) else str(error) if handling is True else handling
    return error_message(text, call)
