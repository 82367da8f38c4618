"""CrewAI Flows: `@effect(approvals)` on a function, and `resume(flow, feedback)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from resumegate.adapters import require
from resumegate.adapters.effects import F, decorator
from resumegate.approvals.halts import Halt

with require("crewai", "1.15.2") as has:
    from crewai.flow import Flow, PendingFeedbackContext
    from crewai.flow.persistence import FlowPersistence

    has(Flow, "from_pending", "pending_feedback", "resume", "resume_async")
    has(FlowPersistence, "load_pending_feedback", "clear_pending_feedback")
    has(PendingFeedbackContext, "to_dict")

if TYPE_CHECKING:
    from resumegate import Approvals


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a flow's run. See `effects.decorator` for the options."""
    return decorator(approvals, _stop, **options)


def _stop(halt: Halt) -> NoReturn:
    raise halt


def question_id(context: Any) -> str:
    """Of a `PendingFeedbackContext`. In a loop, one method asks several questions."""
    return f"{context.method_name} {context.requested_at.isoformat()}"


def open_questions(persistence: Any, flow_id: str) -> list[str]:
    pending = persistence.load_pending_feedback(flow_id)
    return [question_id(pending[1])] if pending else []


def resume(flow: Any, feedback: str) -> Any:
    """As `flow.resume`, but the question stays stored until the flow has ended or asked again.
    CrewAI deletes it first, so that after a crash the answer could not be sent again."""
    with _keeping_the_question(flow):
        return flow.resume(feedback)


async def aresume(flow: Any, feedback: str) -> Any:
    with _keeping_the_question(flow):
        return await flow.resume_async(feedback)


@contextmanager
def _keeping_the_question(flow: Any) -> Iterator[None]:
    persistence, asked = flow.persistence, flow.pending_feedback
    flow.persistence = _Keeping(persistence)
    try:
        yield
    finally:
        flow.persistence = persistence
    if flow.pending_feedback is None:  # Otherwise the next question has taken its place.
        persistence.clear_pending_feedback(asked.flow_id)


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
