"""LangGraph under a server that supplies the checkpointer: `ask` and `@effect(approvals)`.

The server resumes the graph, so no `answer` block can go around that, and two requests may both run
a node. Here they meet at the gate: the first answer stands, and only one makes the call.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from uuid import UUID

from resumegate.adapters import require
from resumegate.adapters.effects import F, Framework, decorator
from resumegate.adapters.effects import permit as permit
from resumegate.adapters.steps import Step, read_answer
from resumegate.approvals import asking
from resumegate.approvals.decisions import Permitted, permits_of
from resumegate.approvals.values import as_json
from resumegate.engine.calls.permits import EACH_CALL
from resumegate.engine.errors import AlreadyAnswered, Refused, Unsupported
from resumegate.engine.failures import describe
from resumegate.engine.fingerprints import key_of
from resumegate.engine.questions import expiry_ms

with require("langgraph", "1.3.6"):
    from langgraph._internal._constants import CONFIG_KEY_SEND
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp, GraphInterrupt
    from langgraph.types import interrupt

if TYPE_CHECKING:
    from resumegate import Approvals


class Stopped(Refused, GraphBubbleUp):
    """The run must not go on, for the reason in `__cause__`. Tool nodes let this kind through."""


@dataclass(frozen=True)
class _Asked:
    """What a node's code has asked so far."""

    task_ns: str = ""
    interrupts: int = 0
    answered: tuple[str, ...] = ()


_asked: ContextVar[_Asked | None] = ContextVar("resumegate_asked", default=None)


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a thread. See `effects.decorator` for the options."""
    return decorator(approvals, Framework(_current_step, False, _stopped), **options)


def ask(
    approvals: Approvals,
    question: Any,
    *,
    permits: Permitted = EACH_CALL,
    is_yes: Callable[[Any], bool] | None = None,
    expires_s: float | None = None,
) -> Any:
    """As `interrupt`, but a request that brings another answer than the first is stopped.

    Args:
        permits: The calls that a yes permits, in this node or a later one.
        is_yes: For answers that the gate cannot read by itself.
        expires_s: How long the question takes answers.
    """
    asker, block = _Asker(approvals, question, permits, is_yes, expires_s), approvals._block
    while True:
        try:
            answer = asker.interrupt()
        except GraphInterrupt:
            block(asker.note())
            raise
        if block(asker.take(answer)):
            return asker.given(answer)


async def aask(
    approvals: Approvals,
    question: Any,
    *,
    permits: Permitted = EACH_CALL,
    is_yes: Callable[[Any], bool] | None = None,
    expires_s: float | None = None,
) -> Any:
    asker = _Asker(approvals, question, permits, is_yes, expires_s)
    while True:
        try:
            answer = asker.interrupt()
        except GraphInterrupt:
            await asker.note()
            raise
        if await asker.take(answer):
            return asker.given(answer)


class _Asker:
    """A ticket is made from all that its question shows and permits. So if the gate does not know
    the ticket, the answer was given to something else, and the question is asked anew."""

    def __init__(
        self,
        approvals: Approvals,
        question: Any,
        permits: Permitted,
        is_yes: Callable[[Any], bool] | None,
        expires_s: float | None,
    ) -> None:
        self._approvals, self._gate, self._thread_id = approvals, approvals._gate, _thread_id()
        self._question, self._shown = question, as_json(question, strict=True)
        self._permits, self._is_yes, self._expiry_ms = permits, is_yes, expiry_ms(expires_s)
        values = self._gate.values
        self._about = _place(), values.digest(self._shown), permits_of(values, permits)
        self._ticket = ""

    def interrupt(self) -> Any:
        so_far, task_ns = _asked_so_far(), _task_ns()
        count = so_far.interrupts if so_far.task_ns == task_ns else 0
        _asked.set(replace(so_far, task_ns=task_ns, interrupts=count + 1))
        self._ticket = key_of(*self._about, count)
        return interrupt(self._question)

    async def note(self) -> None:
        question = self._thread_id, self._ticket, self._shown, self._permits
        try:
            await asking.ask(self._gate, *question, None, self._expiry_ms)
        except Exception as error:
            raise _stopped(error) from error

    async def take(self, answer: Any) -> bool:
        """The same answer again goes on, since the server may not have stored the node's result."""
        gate, thread_id, ticket = self._gate, self._thread_id, self._ticket
        said: Any = bool(self._is_yes(answer)) if self._is_yes else read_answer(answer)
        try:
            reading = await gate.read(thread_id, [ticket], despite_lease=True)
            if ticket not in reading.log and all(each.ticket != ticket for each in reading.asked):
                return False
            async with self._approvals.answer(thread_id, ticket, answer, by=_by(), permits=said):
                gate.holds[thread_id].offers = []  # Its calls follow it, so none is overdue here.
        except AlreadyAnswered as error:
            if gate.values.changes(error.answer, answer):
                raise _stopped(error) from error
        except Exception as error:
            raise _stopped(error) from error
        return True

    def given(self, answer: Any) -> Any:
        so_far = _asked_so_far()
        _asked.set(replace(so_far, answered=(*so_far.answered, self._ticket)))
        return answer


def _place() -> list[Any]:
    """Where the node is. LangGraph's own ids differ between the branches that a race leaves."""
    config = get_config()
    metadata, above = config["metadata"], config["configurable"].get("checkpoint_map") or {}
    nodes = [part.partition(":")[0] for part in _task_ns().split("|")]
    # Each graph counts its own steps, and puts the number in the ids of its checkpoints.
    steps = [UUID(above[ns]).clock_seq for ns in sorted(above, key=len)]
    sends = [part for part in metadata["langgraph_path"] if type(part) is int]
    return [nodes, steps[:-1], metadata["langgraph_step"], sends]


def _task_ns() -> str:
    return str(get_config()["configurable"].get("checkpoint_ns", ""))


def _asked_so_far() -> _Asked:
    """By the running node, or by one that has called its graph."""
    so_far = _asked.get()
    is_ours = so_far and f"{_task_ns()}|".startswith(f"{so_far.task_ns}|")
    return so_far if so_far and is_ours else _Asked()


def _current_step() -> Step:
    thread_id, send = _thread_id(), get_config()["configurable"].get(CONFIG_KEY_SEND)
    error = send.stopped if isinstance(send, _NoWrites) else None
    return Step(run_id=thread_id, answered=_asked_so_far().answered, error=error)


def _thread_id() -> str:
    if (thread_id := get_config().get("configurable", {}).get("thread_id")) is None:
        raise Unsupported("the gate needs a thread, and this run has none")
    return str(thread_id)


def _by() -> Any:
    return get_config()["metadata"].get("answered_by")


@dataclass(frozen=True)
class _NoWrites:
    """Takes the place of the function by which a node hands in its output."""

    stopped: Stopped

    def __call__(self, writes: Any) -> None:
        raise self.stopped


def _stopped(error: Exception) -> Stopped:
    """The node cannot end well after this, even if its code catches it."""
    stopped = error
    if not isinstance(stopped, Stopped):
        stopped = Stopped(describe(error), getattr(error, "status", None))
        stopped.__cause__ = error
    get_config().get("configurable", {})[CONFIG_KEY_SEND] = _NoWrites(stopped)
    return stopped
