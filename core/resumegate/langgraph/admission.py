"""What a graph's admission stores with the lease, and the input that LangGraph then gets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import UUID

from langgraph.types import Command, Send

from resumegate.engine.calls.notes import details_of
from resumegate.engine.errors import WrongState, upgrade_step
from resumegate.engine.fingerprints import key_of
from resumegate.engine.gate import Entry, Grant
from resumegate.engine.store.records import EXPIRED, Logged
from resumegate.langgraph.internals import TASKS, command_writes
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.progress import Progress, index_columns
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.tools.reviews import Review

_BEGINS_ANEW = ("start", "fork", "update")


class Admission(Entry):
    request: Request
    reading: Reading
    command: Command[Any] | None = None
    """The input for LangGraph. Tasks get their answers from `log`, not from this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        grant, reading = self.grant, self.reading
        self.gate, self.progress = reading.gate, reading.frontier.progress
        self.may_run = grant is None or grant.may_run
        self.supplied = self.verdict.supplied if self.verdict else None
        if grant is None:
            return
        if grant.may_run:
            self._refuse_surprises()
        self.progress = self._next_progress()
        self._accept(grant.accept)
        if grant.may_run:
            self._make_command(grant)
        if self.request.kind == "start":
            self._note_calls_before_new_input()
        self._fill_columns(grant)

    def answer(self, ticket: str) -> Any:
        """A fresh answer goes to its node as it came, without a trip through the serializer."""
        if ticket not in self.reading.log:
            for named in (ticket, ""):
                if named in self.request.answers:
                    return self.request.answers[named]
        return self.gate.values.restore(self.log[ticket].type, self.log[ticket].value)

    @cached_property
    def answers_by_slot(self) -> dict[str, list[Logged]]:
        """The answers so far to each question of each task, oldest first."""
        found = defaultdict(list)
        for row in self.log.values():
            found[(row.bound or "").partition(":")[0]].append(row)
        return found

    def _takes_over(self) -> bool:
        kind = self.request.kind
        return kind not in _BEGINS_ANEW and (kind == "expire" or self.reading.stopped_short)

    def _configured(self) -> dict[str, str]:
        """Of an object, such as a connection, only its presence can be compared."""
        salt, plain = self.gate.tables.store_id, (str, int, float, UUID, type(None))
        return {
            name: key_of(salt, str(value)) if isinstance(value, plain) else ""
            for name, value in self.request.configured.items()
        }

    def _refuse_surprises(self) -> None:
        """Requests that LangGraph would carry out as something else than the core has allowed."""
        request, reading, before = self.request, self.reading, self.progress
        head, problem = reading.head, None
        if self._takes_over():
            changed = {name for name, _ in before.configured.items() - self._configured().items()}
            if missing := sorted(changed.difference(self.gate.settings.not_binding)):
                problem = (
                    f"the run was given values for {missing} in its config['configurable'], which "
                    "are not stored, and its nodes would now get none or others. Pass the same "
                    "again (to the command: --config), or name those that may change in "
                    f"gated(..., not_binding=[...]){upgrade_step('Recoveries')}"
                )
            if before.had_context and not request.has_context:
                problem = (
                    "the run was given a context, which is not stored, and its nodes would now get "
                    "none. Pass context=... again (to the command: --context)"
                )
        last_run_id = head and head.metadata.get("run_id")
        if request.kind == "start" and last_run_id is not None and request.run_id == last_run_id:
            problem = (
                "the config's metadata has the run_id of the last call, so LangGraph would drop "
                "this input and go on with the old run. Give each call its own, or send None"
            )
        sends = head and reading.tasks and head.checkpoint["channel_values"].get(TASKS)
        if sends and any(isinstance(target, Send) for target in request.goto):
            problem = (
                "a goto with a Send would replace the Sends that are waiting, and take over their "
                "answers. Let this step end first"
            )
        if problem:
            raise WrongState(f"thread {request.thread_id!r}: {problem}")

    def _next_progress(self) -> Progress:
        frontier, before, request = self.reading.frontier, self.progress, self.request
        step, nested = frontier.steps.get(""), len(frontier.steps) > 1
        questions = list(frontier.questions().values())
        if not self.may_run:
            return replace(before, step=step, nested=nested, questions=questions, passed_at=None)
        takes_over = self._takes_over()
        inherited = before.breakpoints if takes_over else (None, None)
        return Progress(
            step,
            nested,
            questions,
            list(map(_union, request.breakpoints, inherited)),
            request.has_context,
            before.configured if takes_over else self._configured(),
            failures=before.failures * takes_over,
        )

    def _accept(self, tickets: list[str]) -> None:
        request, reading, gate = self.request, self.reading, self.gate
        questions, extra = reading.frontier.questions(), {}
        if reading.head and (request.update or request.goto):
            if gate.validator:
                gate.validator.check(reading.head.checkpoint["channel_values"], request.update)
            packed = gate.values.pack(
                [len(command_writes(reading.head)), request.update, request.goto]
            )
            extra = dict(zip(("extra_type", "extra"), packed, strict=True))
        for ticket in tickets:
            asked = questions[ticket]
            place, answer = asked.place, request.answers.get(ticket, request.answers.get("", True))
            if request.kind == "expire":
                place, answer = EXPIRED, None
            elif asked.is_breakpoint and answer is not True:
                raise ValueError(
                    f"{ticket} is a breakpoint, which hands no value to its node: answer True to "
                    "pass it, or cancel the run"
                )
            where = {"checkpoint_id": reading.head_id, "place": place, "ordinal": asked.ordinal}
            review = None if place == EXPIRED else Review.of(gate.values.from_text(asked.value))
            decided = review.decide(gate.values, ticket, asked.links, answer) if review else {}
            self.accept(asked, answer, answer, bound=asked.bound, **where, **extra, **decided)
            extra = {}

    def _make_command(self, grant: Grant) -> None:
        request, reading = self.request, self.reading
        resent = request.answers and not grant.accept
        update, goto = ([], []) if resent else (list(request.update), list(request.goto))
        for logged in reading.log.values():
            if logged.extra and reading.head and logged.checkpoint_id == reading.head_id:
                before, its_update, its_goto = self.gate.values.unpack(
                    logged.extra_type, logged.extra
                )
                if len(command_writes(reading.head)) == before:
                    update, goto = [*map(tuple, its_update), *update], [*its_goto, *goto]
        # Always by id: LangGraph stores a bare value, and then gives it to the next question too.
        questions = reading.frontier.questions()
        resume = {
            interrupt_id: self.answer(ticket)
            for ticket in grant.deliver
            if (interrupt_id := questions[ticket].interrupt_id)
        }
        if resume or update or goto:
            self.command = Command(resume=resume or None, update=update or None, goto=goto)

    def _note_calls_before_new_input(self) -> None:
        """From here on, only equal details make a call look like a repeat of an earlier one.

        A step that is abandoned takes its calls' results with it, so those are unseen too.
        """
        for receipt in self.reading.receipts:
            if receipt.has_result and (self.reading.tasks or receipt.state == "unseen"):
                known = details_of(self.gate.values, receipt) is not None
                state = "unseen" if known and not receipt.lasting else "done"
                if state != receipt.state:
                    self.receipts[receipt.key] = receipt._replace(state=state)

    def _fill_columns(self, grant: Grant) -> None:
        request, frontier, columns = self.request, self.reading.frontier, self.columns
        leases = grant.thread.phase == "running"
        columns["watch"] = request.kind != "cancel"
        if not frontier.misfit and (frontier.unstored or self.progress != frontier.progress):
            columns["progress"] = self.progress.dumps()
            self.also += [
                self.gate.tables.sql.store_step(request.thread_id, ns, frontier.steps[ns].dumps())
                for ns in frontier.unstored - {""}
            ]
        if leases:
            columns["owner"] = self.gate.settings.name
        if request.fork:
            columns["logged"] = True
        if request.kind == "cancel":
            columns |= index_columns([])
        elif request.kind == "withdraw":
            columns |= index_columns(list(frontier.questions().values()))
        elif not leases:
            columns["watch"] = self.reading.stopped_short


def _union(*breakpoints: Collection[str] | None) -> Collection[str] | None:
    if "*" in breakpoints:
        return "*"
    return sorted({node for nodes in breakpoints for node in nodes or ()}) or None
