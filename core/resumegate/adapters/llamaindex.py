"""LlamaIndex Workflows: `@effect(approvals)` on a function that a step or a tool calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from resumegate.adapters import require
from resumegate.adapters.effects import F, decorator
from resumegate.approvals.halts import Halt

with require("llama-index-workflows", "2.22.2") as has:
    from workflows import Context
    from workflows.context.context_types import SerializedWaiter  # noqa: F401
    from workflows.errors import WorkflowRuntimeError
    from workflows.events import WorkflowCancelledEvent

    has(Context, "get_step_context", "write_event_to_stream")

if TYPE_CHECKING:
    from resumegate import Approvals


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a workflow's run. See `effects.decorator` for the options."""
    return decorator(approvals, _stop, **options)


def _stop(halt: Halt) -> NoReturn:
    """A Halt passes retry policies, error handlers and agents, and `await handler` raises it. It
    does not end the stream of events, whose reader would wait for ever."""
    try:
        step = Context.get_step_context()
    except WorkflowRuntimeError:
        raise halt from halt.error
    step.write_event_to_stream(WorkflowCancelledEvent())
    raise halt


def open_questions(snapshot: Mapping[str, Any]) -> list[str]:
    """The `waiter_id` of each `wait_for_event` that waits in a `Context.to_dict()`."""
    return [
        waiter["waiter_id"]
        for worker in snapshot["workers"].values()
        for waiter in worker["collected_waiters"]
        if not waiter["resolved_event"]
    ]
