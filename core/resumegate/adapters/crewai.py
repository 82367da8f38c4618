"""CrewAI Flows: `@effect(approvals)` on a function, and `resume(flow, feedback)`."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, require
from resumegate.adapters.effects import F, Framework, decorator
from resumegate.adapters.effects import permit as permit
from resumegate.adapters.mcp import watched_call
from resumegate.adapters.steps import (
    Questions,
    Step,
    as_answered,
    following_id,
    open_block,
    read_answer,
)
from resumegate.approvals.decisions import READERS, Permitted
from resumegate.approvals.values import as_json
from resumegate.engine.calls.permits import EACH_CALL
from resumegate.engine.errors import Unsupported
from resumegate.engine.failures import describe

with require("crewai", "1.15.2") as has:
    from crewai.flow import Flow, HumanFeedbackPending, PendingFeedbackContext
    from crewai.flow.persistence import FlowPersistence
    from crewai.state import checkpoint_listener

    has(Flow, "from_pending", "pending_feedback", "resume", "resume_async", "_execute_method")
    has(FlowPersistence, "load_pending_feedback", "clear_pending_feedback")
    has(PendingFeedbackContext, "to_dict")
    has(checkpoint_listener, "_do_checkpoint")
    if _HAS_OWN_MCP_CLIENT := find_spec("crewai.mcp.session"):  # Earlier releases use the SDK's.
        from crewai.mcp.session import MCPSession
        from crewai.mcp.types import CallToolResult

        has(MCPSession, "call_tool", "_request")

if TYPE_CHECKING:
    from resumegate import Approvals

_ID = "resumegate_question"
"""Where a question's metadata has its id, if the gate has given it one."""

_step: ContextVar[Step | None] = ContextVar("resumegate_crewai_step", default=None)
_failed_saves: ContextVar[list[BaseException] | None] = ContextVar("resumegate_saves", default=None)
_questions = Questions("crewai")
READERS[_questions.framework] = read_answer


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a flow's run. See `effects.decorator` for the options."""
    decorate = decorator(approvals, Framework(_step.get), **options)
    _questions.gates.add(approvals._gate)
    return decorate


def next_question(permits: Permitted = EACH_CALL, *, expires_s: float | None = None) -> None:
    """In a method under `@human_feedback`: say which calls a yes to its question permits."""
    if (step := _step.get()) is None:
        raise Unsupported("next_question must be called in the flow's method that asks")
    step.set_terms(permits, expires_s)


def question_id(context: Any) -> str:
    """Of a `PendingFeedbackContext`. In a loop, one method asks several questions."""
    own = context.metadata.get(_ID) or context.requested_at.isoformat()
    return f"{context.method_name} {own}"


def open_questions(persistence: Any, flow_id: str) -> list[str]:
    pending = persistence.load_pending_feedback(flow_id)
    return as_answered([question_id(pending[1])] if pending else [])


def _shown(context: Any) -> dict[str, Any]:
    """A dict's fields stand by themselves, where a call's arguments must agree with them."""
    output = as_json(context.to_dict()["method_output"])
    fields = output if isinstance(output, Mapping) else {"method_output": output}
    return {"feedback_message": context.message, **fields}


@around(PendingFeedbackContext, "__init__")
def _naming(init: Any, context: Any, *args: Any, **kwargs: Any) -> None:
    """Before the provider sees it. One that is given its time is being loaded."""
    init(context, *args, **kwargs)
    step = None if "requested_at" in kwargs else _step.get()
    if step and (own := following_id(_shown(context), step.permits)):
        context.metadata = {**context.metadata, _ID: own}


@around(Flow, "_execute_method")
async def _executing(
    execute: Any, flow: Any, name: str, method: Any, /, *args: Any, **kwargs: Any
) -> Any:
    parent = _step.get()
    with _within(Step(parent, (parent and parent.run_id) or flow.flow_id)) as step:
        try:
            return await execute(flow, name, _checked(method, step), *args, **kwargs)
        except HumanFeedbackPending as pending:
            if not vars(pending).get(_ID):  # A flow around this one gets the same question.
                await _questions.note(step, question_id(pending.context), _shown(pending.context))
                vars(pending)[_ID] = True
            raise


@contextmanager
def _within(step: Step) -> Iterator[Step]:
    reset = _step.set(step)
    try:
        with _checking(step):
            yield step
    finally:
        _step.reset(reset)


@contextmanager
def _checking(step: Step) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if step.error in (None, error):
            raise
    step.check()


def _checked(method: Any, step: Step) -> Any:
    """CrewAI stores a method's result as soon as it has returned."""

    @functools.wraps(method, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        with _checking(step):
            return method(*args, **kwargs)

    @functools.wraps(method, updated=())
    async def achecked(*args: Any, **kwargs: Any) -> Any:
        with _checking(step):
            return await method(*args, **kwargs)

    return achecked if asyncio.iscoroutinefunction(method) else checked


@around(checkpoint_listener, "_do_checkpoint")
def _checkpointing(checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    """CrewAI writes a checkpoint in the background, and only logs its failure."""
    try:
        return checkpoint(*args, **kwargs)
    except BaseException as error:
        if (failed := _failed_saves.get()) is not None:
            failed.append(error)
        raise


async def _calling_over_mcp(call_tool: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
    async def send(session: Any, name: str, arguments: Any, meta: Any = None) -> Any:
        if meta is None:
            return await call_tool(session, name, arguments)
        params = {"name": name, "arguments": arguments or {}, "_meta": meta}
        return CallToolResult.model_validate(await session._request("tools/call", params))

    return await watched_call(send, session, *args, **kwargs)


if _HAS_OWN_MCP_CLIENT:
    around(MCPSession, "call_tool")(_calling_over_mcp)


def resume(flow: Any, feedback: str) -> Any:
    """As `flow.resume`, but the question stays stored until the flow has ended or asked again.
    CrewAI deletes it first, so that after a crash the answer could not be sent again."""
    asked, hold = flow.pending_feedback, open_block()
    with _keeping_the_question(flow):
        result = flow.resume(feedback)
    if flow.pending_feedback is None:  # Otherwise the next question has taken its place.
        if hold:
            hold.gate.store.block(hold.before_a_save())
        flow.persistence.clear_pending_feedback(asked.flow_id)
    return result


async def aresume(flow: Any, feedback: str) -> Any:
    asked, hold = flow.pending_feedback, open_block()
    with _keeping_the_question(flow):
        result = await flow.resume_async(feedback)
    if flow.pending_feedback is None:
        if hold:
            await hold.before_a_save()
        flow.persistence.clear_pending_feedback(asked.flow_id)
    return result


@contextmanager
def _keeping_the_question(flow: Any) -> Iterator[None]:
    persistence, failed = flow.persistence, list[BaseException]()
    flow.persistence, reset = _Keeping(persistence), _failed_saves.set(failed)
    try:
        with _within(Step(_step.get())):
            yield
    finally:
        flow.persistence = persistence
        _failed_saves.reset(reset)
    if failed and flow.pending_feedback is None:
        raise RuntimeError(
            f"the flow has ended, but a checkpoint was not stored ({describe(failed[0])}). Its "
            "question is kept, so send the answer again"
        ) from failed[0]


class _Keeping:
    def __init__(self, persistence: Any) -> None:
        self._persistence = persistence

    def __getattr__(self, name: str) -> Any:
        return getattr(self._persistence, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A checkpoint stores a flow's persistence only if it is one."""
        return type(self._persistence)

    def clear_pending_feedback(self, flow_uuid: str) -> None:
        """Put off until the end."""
