"""One attempt at one task: who it is in the gate's own terms, and the answers that it gets."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from langgraph.config import get_config
from langgraph.types import Interrupt

from resumegate.engine.errors import Unsupported, WrongState
from resumegate.engine.store.records import Logged
from resumegate.engine.values import as_text
from resumegate.langgraph.internals import ATTEMPT, LazyAtomicCounter, value_shown_in
from resumegate.langgraph.stored.progress import Asked, changes_since, place_of
from resumegate.langgraph.stored.tickets import digest, numbered

if TYPE_CHECKING:
    from resumegate.langgraph.running.run import Run
    from resumegate.langgraph.tools.options import ToolOptions

MISREADINGS = (LookupError, TypeError, ValueError, AttributeError, AssertionError)
"""What code raises when it cannot use its answer."""


def current_attempt() -> Attempt | None:
    try:
        attempt: Attempt | None = get_config().get("configurable", {}).get(ATTEMPT)
    except RuntimeError:
        return None
    return attempt


@dataclass(eq=False)
class Attempt:
    run: Run
    parent: Attempt | None
    task_id: str
    ns: str
    name: str
    seat: str
    step: int
    safe: bool
    stable: bool
    """Whether its id is the same whenever it runs again. Without checkpoints it is not."""
    earlier: list[str] = field(default_factory=list)
    is_called: bool = False
    """It is a `@task`, and so has the step of its caller."""
    holder: Attempt | None = None
    """The planned task that answers for it, which may be itself. None for a subgraph."""
    distrust: Callable[[], Awaitable[None]] | None = None
    """If only the middleware makes it replay-safe: stores that it is not, after all."""
    tools: ToolOptions | None = None
    """The options of the nearest `OnceMiddleware` around it, if there is one."""
    outcome: str | None = None
    """returned, parked, rejected (it could not take its answer), raised or cancelled."""
    may_have_acted: bool = False
    """It was cut short, or its error is not one that an answer of the wrong form causes."""
    reported: str | None = None
    """What LangGraph made of it after any retries: output, error or handled."""
    stored: bool = False
    halt: BaseException | None = None
    """To be raised at its end, even if its code has caught it."""
    refusal: BaseException | None = None
    """The gate's latest refusal of a call in it."""
    answers: list[Any] = field(default_factory=list)
    questions_reached: int = 0
    answered: Logged | None = None
    """The logged answer to the last question that it reached."""
    completed: dict[str, int] = field(default_factory=dict)
    """How many `once` calls of each name."""
    under_way: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def lineage(self) -> list[Attempt]:
        """From the root graph's task down to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def is_superseded(self) -> bool:
        """Whether stored output, its own or an outer task's, keeps it from running again."""
        return any(attempt.stored for attempt in self._upwards())

    def is_over(self, latest: Mapping[str, Attempt]) -> bool:
        """An error ends it only until a task around it is tried again."""
        current = all(latest.get(attempt.task_id) is attempt for attempt in self._upwards())
        return self.reported in ("output", "handled") or (self.reported == "error" and current)

    def _upwards(self) -> Iterator[Attempt]:
        attempt: Attempt | None = self
        while attempt:
            yield attempt
            attempt = attempt.parent

    def place(self, number: int) -> str:
        return json.dumps([[[each.seat, each.step] for each in self.lineage()], number])

    def take_over(self, shared: Any, given: Any) -> Any:
        """Returns a scratchpad of its own. LangGraph counts on across retries, which would give
        tasks new ids and shift answers. It numbers `@task` calls by the `shared` one."""
        stored = self.run.journal.first_answers.setdefault(self.task_id, list(shared.resume))
        self.answers = list(stored)
        object.__setattr__(shared, "call_counter", partial(self._next_call, LazyAtomicCounter()))
        return replace(
            given,
            resume=self.answers,
            interrupt_counter=self._next_question,
            subgraph_counter=LazyAtomicCounter(),
        )

    def _next_call(self, counter: Callable[[], int]) -> int:
        caller = current_attempt()
        if caller and caller is not self and caller.task_id == self.task_id:
            raise caller.left_behind()  # It would take the number of one of this attempt's calls.
        return counter()

    def left_behind(self) -> WrongState:
        return WrongState(
            f"an attempt at {self.name!r} has failed, and what it left running may begin no task "
            "or subgraph"
        )

    def _next_question(self) -> int:
        """`interrupt` calls this first. It gets a logged answer only if it shows the same again."""
        with self.lock:
            ordinal = self.questions_reached
            self.questions_reached += 1
        admission, self.answered = self.run.admission, None
        for logged in self._answers_at(ordinal)[-1:]:
            showing = value_shown_in(sys._getframe(1))
            if len(self.answers) < ordinal or changes_since(admission.gate.values, logged, showing):
                del self.answers[ordinal:]
            else:
                self.answers[ordinal : ordinal + 1] = [admission.answer(logged.ticket)]
                self.answered = logged
        return ordinal

    def _answers_at(self, ordinal: int) -> list[Logged]:
        """The answers so far to what was shown at this place, oldest first."""
        admission = self.run.admission
        if not admission.log:
            return []
        first = admission.log.get(self.ticket(ordinal))
        bound = admission.answers_by_slot.get(numbered(self.ns, ordinal), [])
        return [first, *bound] if first and not first.bound else bound

    def ticket(self, ordinal: int) -> str:
        """The ticket of a plain `interrupt`, for as long as it has shown only one thing."""
        if ordinal:
            # That of a `@task`'s later question, if it was first asked without this record.
            inferred, journal = numbered(digest(self.ns), ordinal), self.run.journal
            if inferred in journal.earlier or journal.is_closed(inferred):
                return inferred
        return numbered(self.ns, ordinal)

    def is_asking(self, interrupt: Interrupt) -> bool:
        """Whether it raised this itself, as opposed to passing it up."""
        own = digest(self.ns), numbered(self.ns, len(self.answers))
        return interrupt.id in own and self.ns not in self.run.journal.asked

    def note_question(
        self, interrupt: Interrupt, by_ask: tuple[int | None, str | None] | None = None
    ) -> None:
        """From here on the interrupt bears its ticket, in every stream and output.

        `by_ask` has the question's lifetime in ms, and the schema of its answers.
        """
        if not self.stable or self.holder is None:
            raise Unsupported(
                "a question cannot be asked in a subgraph compiled with checkpointer=False: "
                "its tasks get new ids on every attempt, so no answer could reach it"
            )
        journal, line, ordinal = self.run.journal, self.holder.lineage(), len(self.answers)
        ticket, changed = self._ticket_for(interrupt.value, ordinal, is_plain=not by_ask)
        expiry_ms, takes = by_ask or (None, None)
        earlier = journal.earlier.get(ticket)
        asked_ms = earlier.asked_ms if earlier else journal.now_ms()
        journal.asked[self.ns] = Asked(
            ticket=ticket,
            interrupt_id=interrupt.id,
            holder=self.holder.task_id,
            node="/".join(attempt.name for attempt in line),
            place=place_of([each.seat for each in line], interrupt.value, self.holder is self),
            asked_ms=asked_ms,
            value=as_text(self.run.gate.values.pack(interrupt.value)),
            asker=self.ns,
            ordinal=ordinal,
            opaque=self.holder is not self,
            due_ms=earlier.due_ms if earlier else expiry_ms and asked_ms + expiry_ms,
            bound=f"{numbered(self.ns, ordinal)}:",
            takes=takes,
            changed=changed,
        )
        interrupt.id = ticket

    def _ticket_for(self, showing: Any, ordinal: int, *, is_plain: bool) -> tuple[str, list[str]]:
        """No ticket is used for two different questions. Also returns what has changed."""
        journal, values, first = self.run.journal, self.run.gate.values, self.ticket(ordinal)
        earlier = [*journal.asked_earlier_by(self.ns), *filter(None, [journal.earlier.get(first)])]
        answers = self._answers_at(ordinal)
        changed: tuple[str, ...] = ()
        waiting = [q for q in earlier if q.ordinal == ordinal and not journal.is_closed(q.ticket)]
        if waiting:
            changed = values.changes(values.from_text(waiting[0].value), values.as_stored(showing))
            if not changed:
                return waiting[0].ticket, waiting[0].changed
        elif answers:
            changed = changes_since(values, answers[-1], showing)
        elif is_plain and all(
            q.ordinal < ordinal and q.ticket == self.ticket(q.ordinal) for q in earlier
        ):
            return first, []
        bound = f"{numbered(self.ns, ordinal)}:{values.digest(showing)}"
        return digest(json.dumps([bound, len(answers)])), list(changed)
