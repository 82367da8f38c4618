"""AutoGen AgentChat: `guard(agent, approvals)`.

An agent asks by a handoff to the user, and its model makes the call after the answer, under a new
id on each try. So a call is known by the yes that permits it. A handoff names no call: a yes to it
permits the calls that the model has tried before it, or else those that its last words spell out.
"""

from __future__ import annotations

import contextvars
import copy
import functools
import inspect
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from resumegate.adapters import around, require
from resumegate.adapters.attempts import TOOL, Attempt, current_attempt
from resumegate.adapters.runs import Run, athrough, guard_for, guards_of, mark
from resumegate.adapters.steps import as_answered, following_id, read_answer
from resumegate.adapters.tools import REJECTED, Call, GuardedTools, parsed, shown_of, stored_id
from resumegate.approvals import asking
from resumegate.approvals.halts import Halt
from resumegate.approvals.holds import Hold, Wanted
from resumegate.engine.calls.permits import EACH_CALL, Offer
from resumegate.engine.errors import NotPermitted, Refused, upgrade_step

with require("autogen-agentchat", "0.7.5") as has:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.base import Response
    from autogen_agentchat.messages import HandoffMessage
    from autogen_core.models import FunctionExecutionResult
    from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench
    from pydantic import ValidationError

    has(AssistantAgent, "on_messages_stream", "_execute_tool_call")
    has(BaseTool, "args_type", "run_json")

if TYPE_CHECKING:
    from resumegate import Approvals

PROPOSED = (
    "This call was not made, because it needs the user's approval. Hand over to the user now. If "
    "the user agrees, make exactly the same call again."
)
_FRAMEWORK, _USER, _WORDS = "autogen", "user", "last_message"

_entered = contextvars.ContextVar[Attempt | None]("resumegate_autogen_tool", default=None)
_counts: WeakKeyDictionary[Hold, Counter[str]] = WeakKeyDictionary()
"""How often each call that needs no yes has come in a block."""


class ErrorResult(Exception):
    """A workbench has reported an error, and has not said which. `no_effect` may read `result`."""

    def __init__(self, result: Any) -> None:
        super().__init__(result.content)
        self.result = result


def guard(
    agent: Any,
    approvals: Approvals,
    tools: Collection[str] = (),
    *,
    no_approval: Collection[str] = (),
    propose_first: bool = False,
    **options: Any,
) -> None:
    """Guards all tools of an AssistantAgent, and of the agents that it uses as tools.

    Args:
        tools: The tools that need a yes. By default all do.
        no_approval: The tools that need none. They are recorded all the same.
        propose_first: A yes permits only the calls that the model has tried before it asked.
            Otherwise, if it has tried none, a yes permits one call of each tool whose numbers and
            texts all stand in the last message before the handoff.

    See `GuardedTools` for the other options.
    """
    if not isinstance(agent, AssistantAgent):
        raise TypeError(f"guard takes an AssistantAgent, and not a {type(agent).__name__}")
    guarded = _Guard(approvals, tools, no_approval, propose_first, **options)
    if all(isinstance(bench, StaticWorkbench) for bench in agent._workbench):
        guarded.expect(name for bench in agent._workbench for name in _tools_of(bench))
    mark(agent, guarded)


def open_questions(state: Mapping[str, Any]) -> list[str]:
    """The id of the handoff to the user that a team's `save_state()` ends on, if it does."""
    threads = (part.get("message_thread") for part in state["agent_states"].values())
    return as_answered(
        [each[-1]["id"] for each in threads if each and each[-1].get("target") == _USER]
    )


class _Guard(GuardedTools):
    framework = _FRAMEWORK
    read = staticmethod(read_answer)

    def __init__(
        self,
        approvals: Approvals,
        tools: Collection[str],
        no_approval: Collection[str],
        propose_first: bool,
        **options: Any,
    ) -> None:
        super().__init__(approvals, tools, **options)
        if isinstance(no_approval, str):
            raise TypeError(f"no_approval takes a list of names, such as [{no_approval!r}]")
        self._listed, self._exempt = frozenset(tools), frozenset(no_approval)
        self._propose_first = propose_first

    def needs_yes(self, name: str) -> bool:
        is_listed = name in self._listed or not self._listed
        return self.guards(name) and is_listed and name not in self._exempt

    def lacks_a_question(self, call: Call, as_given: Mapping[str, Any]) -> bool:
        """False for the call that was asked about, and for one that comes in the place of that.
        The gate judges those."""
        if not self.needs_yes(call.name):
            return False
        if (hold := self.hold()) is None:
            return True
        named = [offer for offer in hold.offers if offer.permit.name in (call.name, EACH_CALL)]
        unseen = {r.permit for r in list(hold.calls.receipts.values()) if r.state == "unseen"}
        digest = self._gate.values.digest(call.arguments)
        return not hold.unused(named) and not any(
            offer.permit.digest == digest
            or offer.id_for(call.name) in unseen
            or _spells_out(offer, as_given)
            for offer in named
        )

    def _wanted(self, call: Call, *more: Any) -> Wanted:
        """Stored calls are found by these ids, so they can never change."""
        hold, needs_yes = self.hold(), self.needs_yes(call.name)
        wanted = super()._wanted(call, *more)
        if hold and needs_yes:
            wanted = replace(wanted, id=f"after {hold.place}")
        elif hold:  # An answer that is sent again leads to the same calls, under other ids.
            like, counts = (
                stored_id(hold.place, call.arguments),
                _counts.setdefault(hold, Counter()),
            )
            counts[call.name + like] += 1
            wanted = replace(wanted, id=f"{like}:{counts[call.name + like]}")
        return replace(wanted, needs_approval=needs_yes, framework_id=None, proposal=None)

    async def ask(self, run: Run, handoff: Any, agent: Any) -> None:
        messages = await agent.model_context.get_messages()
        calls = _proposals(messages, agent._workbench)
        shown = {_WORDS: _last_words(messages), "proposed_calls": list(map(shown_of, calls))}
        named = [(call.name, call.arguments) for call in calls]
        permits = named if named or self._propose_first else EACH_CALL
        handoff.id = following_id(shown) or handoff.id
        await run.assure()
        question = handoff.id, shown, permits, self._expiry_ms
        await asking.note_parked(self._gate, _FRAMEWORK, run.id, *question)


@around(AssistantAgent, "on_messages_stream")
def _running(stream: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
    run, events = Run(_FRAMEWORK, guards_of(agent)), stream(agent, *args, **kwargs)
    run.notes[_USER] = not run.parent and any(h.target == _USER for h in agent._handoffs.values())
    return run.stream(_asking(run, agent, events)) if run.guards else events


async def _asking(run: Run, agent: Any, events: Any) -> AsyncIterator[Any]:
    async with aclosing(events):
        # A misspelt tool would need no yes, and a server's tools are not known any earlier.
        if guards_of(agent) and not all(isinstance(b, StaticWorkbench) for b in agent._workbench):
            names = [tool["name"] for b in agent._workbench for tool in await b.list_tools()]
            run.guards[-1].expect(names)
        async for event in events:
            handoff = event.chat_message if isinstance(event, Response) else None
            if isinstance(handoff, HandoffMessage) and handoff.target == _USER and not run.parent:
                guarded: Any = run.guards[-1]
                await guarded.ask(run, handoff, agent)
            yield event


def _last_words(messages: Sequence[Any]) -> str:
    """What a model says beside its tool calls is their message's `thought`."""
    texts = (
        message.content if isinstance(message.content, str) else getattr(message, "thought", None)
        for message in reversed(messages)
    )
    return next(filter(None, texts), "")


def _spells_out(offer: Offer, value: Any) -> bool:
    """Whether a permit that has no details takes these arguments."""
    if offer.permit.digest:
        return False
    if not (isinstance(offer.shown, Mapping) and _WORDS in offer.shown):
        return True  # The application has asked this question, and has left the arguments open.
    if isinstance(value, (dict, list)):
        parts = value.values() if isinstance(value, dict) else value
        return all(_spells_out(offer, part) for part in parts)
    if value is None or value == "" or isinstance(value, bool):
        return True
    whole = rf"(?<![\w.,-]){re.escape(str(value))}(?!\w|[.,-]\w)"
    return bool(re.search(whole, offer.shown[_WORDS]))


def _proposals(messages: Sequence[Any], benches: Sequence[Any]) -> list[Call]:
    """The calls that the model has tried since the user's last word. They outlast a restart."""
    found: dict[str, Call] = {}
    tried: dict[str, Any] = {}
    for message in messages:
        if getattr(message, "source", None) == _USER:
            found = {}
        for part in message.content if isinstance(message.content, list) else ():
            if not isinstance(part, FunctionExecutionResult):
                tried[getattr(part, "id", "")] = part
            elif part.content == PROPOSED and part.call_id in tried:
                call = _call_of(tried[part.call_id], benches)
                found[stored_id(call.name, call.arguments)] = call
    return list(found.values())


def _tools_of(bench: Any) -> dict[str, Any]:
    """By the names that the model knows them by."""
    tools = {tool.name: tool for tool in bench._tools}
    renamed = bench._override_name_to_original.items()
    return tools | {name: tools[original] for name, original in renamed if original in tools}


def _call_of(tool_call: Any, benches: Sequence[Any]) -> Call:
    """A local tool's arguments are validated, as the tool will get them."""
    name, arguments = tool_call.name, parsed(tool_call.arguments)
    local = (_tools_of(bench) for bench in benches if isinstance(bench, StaticWorkbench))
    tool = next((tools[name] for tools in local if name in tools), None)
    if isinstance(tool, BaseTool):
        arguments = tool.args_type().model_validate(arguments).model_dump(mode="json")
    over_mcp = tool is None or type(tool).__module__.startswith("autogen_ext.tools.mcp")
    return Call(name, tool_call.id, arguments, over_mcp=over_mcp)


@around(AssistantAgent, "_execute_tool_call")
async def _executing(execute: Any, **given: Any) -> Any:
    """AutoGen hangs on an error here. A run that is stopped ends at its next event instead, before
    the model or the team has seen this result."""
    tool_call, run = given["tool_call"], Run.current(_FRAMEWORK)
    guarded: Any = run and guard_for(tool_call.name, run.guards)
    if not (run and guarded) or any(tool.name == tool_call.name for tool in given["handoff_tools"]):
        return await execute(**given)

    def told(text: Any, is_error: bool = True) -> Any:
        result = {"call_id": tool_call.id, "name": tool_call.name, "is_error": is_error}
        return tool_call, FunctionExecutionResult(content=str(text), **result)

    async def make() -> str:
        _, result = await execute(**given)
        if result.is_error:
            raise ErrorResult(result)
        return str(result.content)

    try:
        if not guarded.guards(tool_call.name):
            with run.calling(None):
                return await execute(**given)
        if mistake := await _mistake_in(tool_call, given["workbench"]):
            return told(f"Error: {mistake}")
        call = _call_of(tool_call, given["workbench"])
        if guarded.lacks_a_question(call, parsed(tool_call.arguments)):
            if run.notes[_USER]:
                return told(PROPOSED)
            raise NotPermitted(
                f"the call {call.name!r} was not made: no question has shown it, and its agent has "
                "no handoff to the user. If it needs no approval, name it in no_approval"
                + upgrade_step("AutoGen")
            )
        with run.calling(call):
            result = await athrough(make)
        return told(result, is_error=result == REJECTED)
    except (ErrorResult, ValidationError) as harmless:
        return told(harmless)
    except (Halt, Exception) as raised:
        error = run.stop(raised.error if isinstance(raised, Halt) else raised).error
        if (hold := guarded.hold()) and isinstance(error, Refused):
            hold.note_failure(tool_call.id, error)  # A team makes a RuntimeError of it.
        return told("The run was stopped.")


async def _mistake_in(tool_call: Any, benches: Sequence[Any]) -> str | None:
    """What AutoGen would turn away before any tool is entered. That is no call."""
    try:
        if not isinstance(json.loads(tool_call.arguments), dict):
            return "the arguments must be a JSON object"
    except ValueError as error:
        return str(error)
    for bench in benches:
        if any(tool["name"] == tool_call.name for tool in await bench.list_tools()):
            return None
    return f"tool {tool_call.name!r} not found in any workbench"


@around(BaseTool, "run_json")
async def _entering(run_json: Any, tool: Any, *args: Any, **kwargs: Any) -> Any:
    """Beneath the workbench, which makes text of every error."""
    attempt = current_attempt.get() if Run.current(_FRAMEWORK) else None
    if attempt is None or _entered.get() is attempt:  # The latter is a tool that the tool uses.
        return await run_json(tool, *args, **kwargs)
    reset = _entered.set(attempt)
    try:
        return await attempt.watch(TOOL, lambda: run_json(_in_this_context(tool), *args, **kwargs))
    finally:
        _entered.reset(reset)


def _in_this_context(tool: Any) -> Any:
    """AutoGen runs a plain function on a thread, where `current_call` would find nothing."""
    if not isinstance(tool, FunctionTool) or inspect.iscoroutinefunction(tool._func):
        return tool
    here = copy.copy(tool)
    here._func = functools.partial(contextvars.copy_context().run, tool._func)
    return here
