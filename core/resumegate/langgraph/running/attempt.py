"""One attempt at one task: who it is in the gate's own terms, and the answers that it gets."""

from __future__ import annotations

import json
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langgraph.types import Interrupt

from resumegate.engine.errors import Unsupported
from resumegate.engine.tables import Logged
from resumegate.langgraph.internals import LazyAtomicCounter
from resumegate.langgraph.stored.progress import Asked, as_text, place_of
from resumegate.langgraph.stored.tickets import digest, numbered

if TYPE_CHECKING:
    from resumegate.langgraph.running.run import Run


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
    holder: Attempt | None = None
    """The planned task that answers for it, which may be itself. None for a subgraph."""
    distrust: Callable[[], Awaitable[None]] | None = None
    """If only the middleware makes it replay-safe: stores that it is not, after all."""
    outcome: str | None = None
    """returned, parked, rejected (it could not take its answer), raised or cancelled."""
    lost_a_reply: bool = False
    reported: str | None = None
    """What LangGraph made of it after any retries: output, error or handled."""
    stored: bool = False
    halt: BaseException | None = None
    """To be raised at its end, even if its code has caught it."""
    refusal: BaseException | None = None
    """The gate's latest refusal of a call in it."""
    answers: list[Any] = field(default_factory=list)
    questions_reached: int = 0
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

    def take_over(self, *scratchpads: Any) -> None:
        """LangGraph counts on across retries, which would give tasks new ids and shift answers."""
        stored = self.run.journal.first_answers.setdefault(
            self.task_id, list(scratchpads[0].resume)
        )
        self.answers = list(stored)
        self.add_logged_answers()
        fresh = {
            "resume": self.answers,
            "interrupt_counter": self._next_question,
            "call_counter": LazyAtomicCounter(),
            "subgraph_counter": LazyAtomicCounter(),
        }
        for scratchpad in scratchpads:
            for name, value in fresh.items():
                object.__setattr__(scratchpad, name, value)

    def _next_question(self) -> int:
        with self.lock:
            self.questions_reached += 1
            return self.questions_reached - 1

    def add_logged_answers(self) -> None:
        admission = self.run.admission
        while admission.log and (ticket := self.ticket(len(self.answers))) in admission.log:
            self.answers.append(admission.answer(self.run.gate, ticket))

    def ticket(self, ordinal: int) -> str:
        if ordinal:
            # That of a `@task`'s later question, if it was first asked without this record.
            inferred, journal = numbered(digest(self.ns), ordinal), self.run.journal
            if inferred in journal.earlier or journal.is_closed(inferred):
                return inferred
        return numbered(self.ns, ordinal)

    def bound_answers(self, ordinal: int) -> list[Logged]:
        """The answers so far to what `ask` has shown at this place, oldest first."""
        slot = f"{numbered(self.ns, ordinal)}:"
        rows = [
            row for row in self.run.admission.log.values() if (row.bound or "").startswith(slot)
        ]
        return sorted(rows, key=lambda row: row.token)

    def is_asking(self, interrupt: Interrupt) -> bool:
        """Whether it raised this itself, as opposed to passing it up."""
        own = digest(self.ns), numbered(self.ns, len(self.answers))
        return interrupt.id in own and self.ns not in self.run.journal.asked

    def note_question(
        self,
        interrupt: Interrupt,
        ticket: str,
        bound: str | None = None,
        expires_s: float | None = None,
    ) -> None:
        """From here on the interrupt bears its ticket, in every stream and output."""
        if not self.stable or self.holder is None:
            raise Unsupported(
                "a question cannot be asked in a subgraph compiled with checkpointer=False: "
                "its tasks get new ids on every attempt, so no answer could reach it"
            )
        journal, line = self.run.journal, self.holder.lineage()
        earlier = journal.earlier.get(ticket)
        asked_ms = earlier.asked_ms if earlier else journal.now_ms()
        due_ms = None if expires_s is None else asked_ms + round(expires_s * 1000)
        journal.asked[self.ns] = Asked(
            ticket,
            interrupt.id,
            self.holder.task_id,
            "/".join(attempt.name for attempt in line),
            place_of([attempt.seat for attempt in line], interrupt.value, self.holder is self),
            asked_ms,
            as_text(self.run.gate.tables.pack(interrupt.value)),
            self.ns,
            len(self.answers),
            self.holder is not self,
            earlier.due_ms if earlier else due_ms,
            bound,
        )
        interrupt.id = ticket
