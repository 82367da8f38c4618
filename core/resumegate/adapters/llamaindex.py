"""LlamaIndex Workflows: `@effect(approvals)` on a function that a step or a tool calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, require
from resumegate.adapters.effects import F, Framework, decorator
from resumegate.adapters.effects import permit as permit
from resumegate.adapters.steps import (
    Questions,
    Step,
    as_answered,
    is_ticket_of,
    open_block,
    read_answer,
)
from resumegate.approvals.decisions import READERS, Permitted
from resumegate.approvals.halts import Halt
from resumegate.engine.calls.permits import EACH_CALL
from resumegate.engine.errors import Unsupported

with require("llama-index-workflows", "2.22.2") as has:
    from workflows.context.external_context import ExternalContext
    from workflows.context.internal_context import InternalContext
    from workflows.events import Event, HumanResponseEvent, WorkflowCancelledEvent
    from workflows.handler import WorkflowHandler
    from workflows.runtime.control_loop import reduce
    from workflows.runtime.types.results import (
        DeleteWaiter,
        StepWorkerStateContextVar,
        WaitingForEvent,
    )

    has(ExternalContext, "send_event", "to_dict")
    has(InternalContext, "wait_for_event", "write_event_to_stream", "_finalize_step")
    has(WorkflowHandler, "_wait_for_result")
    has(reduce, "_resolve_waiters")

if TYPE_CHECKING:
    from resumegate import Approvals

_STEP, _TICKETS = "_resumegate_step", "_resumegate_tickets"

_questions = Questions("llamaindex")
READERS[_questions.framework] = read_answer


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a workflow's run. See `effects.decorator` for the options."""
    decorate = decorator(approvals, Framework(_current_step), **options)
    _questions.gates.add(approvals._gate)
    return decorate


def next_question(permits: Permitted = EACH_CALL, *, expires_s: float | None = None) -> None:
    """Before `ctx.wait_for_event`: say which calls a yes to that question permits."""
    if (step := _current_step()) is None:
        raise Unsupported("next_question must be called in the workflow's step that asks")
    step.set_terms(permits, expires_s)


def open_questions(snapshot: Mapping[str, Any]) -> list[str]:
    """The `waiter_id` of each `wait_for_event` that waits in a `Context.to_dict()`."""
    waiters = (w for worker in snapshot["workers"].values() for w in worker["collected_waiters"])
    return as_answered([each["waiter_id"] for each in waiters if not each["resolved_event"]])


def _current_step() -> Step | None:
    if (running := StepWorkerStateContextVar.get(None)) is None:
        return None
    step: Step = vars(running.returns).setdefault(_STEP, Step())
    return step


@around(InternalContext, "wait_for_event")
async def _waiting(wait: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    if (step := _current_step()) is None:
        return await wait(context, *args, **kwargs)
    step.check()
    running = StepWorkerStateContextVar.get()
    try:
        return await wait(context, *args, **kwargs)
    except WaitingForEvent as waiting:
        new = waiting.add
        known = (waiter.waiter_id for waiter in running.state.collected_waiters)
        is_question = new.waiter_event is not None or issubclass(new.event_type, HumanResponseEvent)
        if is_question and new.waiter_id not in known:
            await _questions.note(step, new.waiter_id, _shown(new.waiter_event))
        raise
    finally:
        ended = (each for each in running.returns.return_values if isinstance(each, DeleteWaiter))
        step.answered = [each.waiter_id for each in ended]
        step.set_terms(EACH_CALL, None)


def _shown(event: Any) -> Any:
    if event is None:
        return None
    return {**{name: getattr(event, name) for name in type(event).model_fields}, **event._data}


@around(InternalContext, "_finalize_step")
async def _finalizing(finalize: Any, context: Any) -> None:
    """The step's code has ended. A Halt passes its retry policy and the error handlers. It does
    not end the stream of events, whose reader would wait for ever."""
    error = step.error if (step := _current_step()) else None
    if error:
        context.write_event_to_stream(WorkflowCancelledEvent())
    await finalize(context)
    if error:
        raise Halt(error)


@around(WorkflowHandler, "_wait_for_result")
async def _awaiting_the_result(wait: Any, handler: Any) -> Any:
    try:
        return await wait(handler)
    except Halt as halt:
        error = halt.error
    if outer := _current_step():
        outer.stop(error)
    raise error


@around(ExternalContext, "to_dict")
def _taking_a_snapshot(to_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if hold := open_block():
        hold.may_have_saved = True
    return to_dict(*args, **kwargs)


@around(ExternalContext, "send_event")
def _sending(send: Any, context: Any, message: Any, *args: Any, **kwargs: Any) -> None:
    if (hold := open_block()) and hold.answers:
        message = message.model_copy()
        message.__pydantic_private__[_TICKETS] = [row.ticket for row in hold.answers]
    send(context, message, *args, **kwargs)


class _Nothing(Event):  # type: ignore[misc]
    """No event is of this class."""


@around(reduce, "_resolve_waiters")
def _routing(resolve: Any, tick: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
    """LlamaIndex gives an event to every waiter for its class, even one that has had its answer.
    An event that was sent in the block of an answer goes to that question alone."""
    tickets = (tick.event.__pydantic_private__ or {}).get(_TICKETS)
    if not tickets:
        return resolve(tick, state, *args, **kwargs)

    def is_meant(waiter: Any) -> bool:
        is_open = waiter.resolved_event is None
        return is_open and any(is_ticket_of(ticket, waiter.waiter_id) for ticket in tickets)

    waiters = [each for worker in state.workers.values() for each in worker.collected_waiters]
    classes = {HumanResponseEvent, *(each.waiting_for_event for each in waiters if is_meant(each))}
    others = [
        (each, each.waiting_for_event)
        for each in waiters
        if issubclass(each.waiting_for_event, tuple(classes)) and not is_meant(each)
    ]
    for waiter, _ in others:
        waiter.waiting_for_event = _Nothing
    try:
        return resolve(tick, state, *args, **kwargs)
    finally:
        for waiter, its_class in others:
            waiter.waiting_for_event = its_class
