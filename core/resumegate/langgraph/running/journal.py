"""What a run knows of its own step: which tasks began, how they ended, and what they asked."""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Receipt
from resumegate.langgraph.admission import Admission
from resumegate.langgraph.stored.progress import Asked, Step, index_columns

if TYPE_CHECKING:
    from resumegate.langgraph.running.attempt import Attempt

Change = tuple[list[Statement], dict[str, Any]]
"""Statements, and columns of the thread's row, to be stored together."""


class Journal:
    def __init__(self, admission: Admission) -> None:
        reading, frontier = admission.reading, admission.reading.frontier
        self._admission = admission
        self._sql = admission.gate.tables.sql
        self._thread_id = admission.request.thread_id
        self.progress = admission.progress
        self.steps = dict(frontier.steps)
        self.attempts: dict[str, Attempt] = {}
        """The latest at each task of the root graph's step, and at all that those run."""
        self.first_answers: dict[str, list[Any]] = {}
        """What each task had stored before its first attempt."""
        self.earlier = frontier.questions()
        self._by_asker: tuple[object, dict[str, list[Asked]]] = None, {}
        self.asked: dict[str, Asked] = {}
        """This lease's questions, by the namespace of the task that asked."""
        self.pauses: dict[str, Asked] = {}
        """The breakpoints that it has stopped at, by namespace."""
        self.entered_by: dict[str, Attempt] = {}
        """The task that last entered each subgraph's namespace."""
        self.done = frontier.done
        self.returning = {receipt.key for task in frontier.tasks for receipt in task.receipts}
        """The keys of the calls that belong to this step."""
        self._inherited = {task.task_id for task in reading.half_done() if task.node}

    def record(self, ns: str, step: Step, *, edit: bool = False) -> Change:
        """Note a graph's step, and say how to store it."""
        statements, columns = [], {}
        if step.paused:
            columns = index_columns([*self._open_questions(), step.pause(ns, self.now_ms())])
        before, self.steps[ns] = self.steps.get(ns), step
        progress = self.progress
        if ns:
            statements.append(self._sql.store_step(self._thread_id, ns, step.dumps()))
            if edit:
                self.earlier = {
                    t: q for t, q in self.earlier.items() if not _is_within(q, ns, before)
                }
            if progress.nested and not edit:
                return statements, columns
            progress.nested, progress.questions = True, list(self.earlier.values())
        elif step is not before:
            progress.step, progress.questions, progress.failures = step, [], 0
            self.earlier, self.asked, self.attempts, self.first_answers = {}, {}, {}, {}
            self.done, self.returning, self._inherited = set(), set(), set()
            # After an edit, a subgraph that has a checkpointer of its own goes on where it was.
            if progress.nested and not edit:
                statements.append(self._sql.delete(self._sql.steps, self._thread_id))
                progress.nested, self.steps = False, {"": step}
        return statements, columns | {"progress": progress.dumps()}

    def now_ms(self) -> int:
        return self._admission.reading.now_ms()

    def is_closed(self, ticket: str) -> bool:
        return ticket in self._admission.log

    def asked_earlier_by(self, asker: str) -> list[Asked]:
        if self._by_asker[0] is not self.earlier:
            found = defaultdict(list)
            for asked in self.earlier.values():
                found[asked.asker].append(asked)
            self._by_asker = self.earlier, found
        return self._by_asker[1].get(asker, [])

    def began(self, attempt: Attempt) -> None:
        self.attempts[attempt.task_id] = attempt
        self.asked.pop(attempt.ns, None)
        self._inherited.discard(attempt.task_id)

    def will_return_to(self, receipt: Receipt) -> bool:
        """Whether a task that is still to end will reach this call again by itself."""
        if receipt.key not in self.returning:
            return False
        attempts = (self.attempts.get(task_id) for task_id in (receipt.tasks or "").split())
        return not any(attempt and attempt.is_over(self.attempts) for attempt in attempts)

    def unfinished(self) -> list[Attempt]:
        return [a for a in list(self.attempts.values()) if a.holder is a and not a.is_superseded()]

    def is_settled(self, clean: bool, parks: bool) -> bool:
        """Whether it is certain that no task was left half done."""
        at_rest = ("parked", "rejected") if parks else ("rejected",)
        if any(attempt.outcome not in at_rest for attempt in self.unfinished()):
            return False
        cut_short = filter(self._is_cut_short, list(self.attempts.values()))
        return all(a.is_superseded() for a in cut_short) and (clean or not self._inherited)

    def _is_cut_short(self, attempt: Attempt) -> bool:
        """Or it raised, and the question of a task beside it has hidden that error."""
        if attempt.outcome in ("cancelled", None):
            return True
        if attempt.outcome != "raised" or attempt.safe or attempt.is_superseded():
            return False
        caught = any(caller.ns in self.asked for caller in attempt.lineage())
        return not caught and attempt.holder is not None and attempt.holder.outcome == "parked"

    def questions(self, parks: bool) -> list[Asked]:
        """A task that has parked has said all that it waits for. Any other keeps what it had."""
        attempts = self.attempts
        fresh = [*self.asked.values(), *self.pauses.values()] if parks else []
        askers = {asked.asker for asked in fresh if asked.asker}
        parked = {a.task_id for a in self.unfinished() if parks and a.outcome == "parked"}
        kept = [
            asked
            for asked in self.earlier.values()
            if asked.holder not in parked and asked.asker not in askers
            if asked.interrupt_id or not self.is_closed(asked.ticket)
        ]
        busy = {
            attempt.holder.task_id
            for attempt in attempts.values()
            if attempt.holder and self._is_cut_short(attempt)
        }
        questions = {
            asked.ticket: replace(asked, opaque=True) if asked.holder in busy else asked
            for asked in (*kept, *fresh)
            if not (asked.holder in attempts and attempts[asked.holder].is_superseded())
        }
        return list(questions.values())

    def is_at_rest(self, questions: list[Asked]) -> bool:
        """Of a run that has ended cleanly: whether only answers can move it on."""
        if not questions:
            return not self.steps or not self.steps[""].tasks
        holders = {asked.holder for asked in questions}
        waiting = all(attempt.task_id in holders for attempt in self.unfinished())
        return waiting and not any(self.is_closed(asked.ticket) for asked in questions)

    def with_own_ids(self, interrupts: Any) -> Any:
        """Checkpoints keep LangGraph's ids, so that they can be answered without the gate."""
        ids = {q.ticket: q.interrupt_id for q in self.asked.values() if q.ticket != q.interrupt_id}
        if not ids:
            return interrupts
        return type(interrupts)(with_id(each, ids.get(each.id) or each.id) for each in interrupts)

    def _open_questions(self) -> list[Asked]:
        return [asked for asked in self.earlier.values() if not self.is_closed(asked.ticket)]


def with_id(interrupt: Any, id_: str) -> Any:
    renamed = copy.copy(interrupt)
    renamed.id = id_
    return renamed


def _is_within(asked: Asked, ns: str, step: Step | None) -> bool:
    own_pause = step is not None and asked.ticket == step.pause(ns, 0).ticket
    holds = step is not None and any(task.id == asked.holder for task in step.tasks)
    return own_pause or holds or asked.asker.startswith(f"{ns}|")
