"""The questions of a task. A2A gives them no ids, so the task's metadata has the latest ticket."""

from __future__ import annotations

from typing import Any

from a2a.types import Role, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict

from resumegate.adapters.steps import Step
from resumegate.approvals import asking
from resumegate.approvals.decisions import permits_of
from resumegate.approvals.gate import Gate
from resumegate.engine.calls.permits import EACH_CALL, loads
from resumegate.engine.fingerprints import key_of
from resumegate.engine.store.records import Logged

QUESTION_KEY = "resumegate/question"
"""Where a ticket is in the `metadata` of a task, of its question, and of an answer."""


def ticket_in(carrier: Any) -> str | None:
    found = MessageToDict(carrier.metadata).get(QUESTION_KEY) if carrier else None
    return None if found is None else str(found)


def waits(task: Any) -> bool:
    """It takes an event too."""
    return hasattr(task, "status") and task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED


async def note(gate: Gate, step: Step, after: str | None, event: Any) -> str:
    """Make known the question that this event asks, and write its ticket into the event.

    The ticket is the same on each try, or a crash would leave a question that nothing waits on.
    """
    shown = _shown(event.status.message)
    ticket = key_of(after, gate.values.digest(shown), permits_of(gate.values, step.permits))
    await asking.ask(gate, step.run_id or "", ticket, shown, step.permits, None, step.expiry_ms)
    step.permits, step.expiry_ms = EACH_CALL, None
    event.metadata[QUESTION_KEY] = ticket
    if event.status.HasField("message"):
        event.status.message.metadata[QUESTION_KEY] = ticket
    return ticket


def _shown(message: Any) -> dict[str, Any]:
    """The fields of its data stand at the top, where the gate compares them with a call's."""
    shown: dict[str, Any] = {}
    for at, part in enumerate(MessageToDict(message).get("parts", ())):
        fields = part["data"] if isinstance(part.get("data"), dict) else part
        shown |= {f"{name} {at}" if name in shown else name: fields[name] for name in fields}
    return shown


def as_it_asked(task: Any) -> Any:
    """The task as it stood at its latest question, before any try at the answer moved it on."""
    if waits(task) and task.status.HasField("message"):  # Storing an answer moves that away.
        return task
    asked = Task()
    asked.CopyFrom(task)
    asked.status.CopyFrom(TaskStatus(state=TaskState.TASK_STATE_INPUT_REQUIRED))
    for at, message in enumerate(task.history):
        if message.role == Role.ROLE_AGENT and ticket_in(message) == ticket_in(task):
            asked.status.message.CopyFrom(message)
            del asked.history[at:]
            break
    return asked


def may_be_meant(earlier: Logged, permits: str) -> bool:
    """Whether a late answer to the earlier question could pass for one to a question with these
    permits. An earlier question that got neither a yes nor a no, such as "Which order?", cannot."""
    named = any(permit.name != EACH_CALL for permit in loads(earlier.permits or "[]"))
    return earlier.approved is not None or (named and earlier.permits != permits)
