"""Admission: read the thread, ask the core, and store its decision."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from langgraph.types import Command, Send

from resumegate import _core
from resumegate.engine import receipts, tables
from resumegate.engine.calls import doubt_of
from resumegate.engine.database import Statement
from resumegate.engine.errors import Refused, WrongState
from resumegate.engine.lease import Lease
from resumegate.engine.patience import Patience
from resumegate.engine.receipts import Receipt
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Event
from resumegate.engine.tables import EXPIRED, Logged, Thread
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.internals import TASKS, command_writes
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.frontier import Task
from resumegate.langgraph.stored.progress import Progress, index_columns
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.verdicts import Verdict, verdict_on

if TYPE_CHECKING:
    from resumegate._core import _Grant

_BEGINS_ANEW = ("start", "fork", "update")


@dataclass
class Admission:
    request: Request
    reading: Reading
    log: dict[str, Logged]
    """The logged answers, with those that were just accepted."""
    progress: Progress
    lease: Lease | None = None
    """None if there is nothing to run."""
    may_run: bool = True
    command: Command[Any] | None = None
    """The input for LangGraph. Tasks get their answers from `log`, not from this."""
    supplied: Task | None = None
    """The task whose output the operator supplies."""
    settled: dict[str, Receipt | None] = field(default_factory=dict)
    """What the admission has just made of each receipt. None if it is dropped."""

    def answer(self, gate: Gate, ticket: str) -> Any:
        """A fresh answer goes to its node as it came, without a trip through the serializer."""
        if ticket not in self.reading.log:
            for named in (ticket, ""):
                if named in self.request.answers:
                    return self.request.answers[named]
        return gate.tables.unpack(self.log[ticket].type, self.log[ticket].value)


async def admit(gate: Gate, request: Request) -> Admission:
    """Return with the lease, or with nothing to run; or raise the refusal."""
    tickets = [ticket for ticket in (*request.answers, request.fork) if ticket]
    patience = Patience(gate.store, gate.settings.wait_s)
    cancels, waiting = request.kind == "cancel", False
    while True:
        parked = bool(request.answers) and not waiting
        reading = await gate.read_in_turn(
            request.thread_id, tickets, despite_lease=cancels, likely_parked=parked
        )
        verdict = verdict_on(gate, request, reading)
        decision, ticket, grant = _decide(gate, request, reading, verdict)
        if grant:
            if admission := await _enter(gate, request, reading, grant, verdict):
                gate.tell(Event("admitted", request.thread_id, request.kind))
                return admission
        elif decision != "wait" and await gate.still_holds(request.thread_id, reading):
            if decision == "observe":
                return Admission(request, reading, reading.log, reading.frontier.progress)
            raise await _refuse(gate, decision, ticket, request, reading)
        waiting = decision == "wait"
        if (waiting and request.abandoned) or not await patience.allows_another(waiting=waiting):
            raise await _refuse(gate, "busy", None, request, reading)


def _decide(
    gate: Gate, request: Request, reading: Reading, verdict: Verdict | None
) -> tuple[str, int | None, _Grant | None]:
    heads = reading.frontier.heads.values()
    superseded = bool(request.pinned) and not any(
        head and head.checkpoint["id"] == request.pinned for head in heads
    )
    kind, detail = (verdict.kind, verdict.detail) if verdict else (request.kind, superseded)
    if kind == "answer":
        detail = [(int(ticket, 16), 0) for ticket in request.answers]
    elif kind == "bare":
        detail = (0, superseded)
    elif kind == "fork":
        detail = int(request.fork, 16)
    differing = {
        ticket
        for ticket, logged in reading.log.items()
        for named in (ticket, "")
        if named in request.answers and not _is_same(gate, request.answers[named], logged)
    }
    view = reading.view(differing, forks=kind == "fork")
    policy = gate.lease_ms, gate.settings.allow_bare
    decision = _core.admit(view, kind, detail, *policy)
    if decision[0] == "observe" and (request.update or request.goto):
        return _core.admit(view, "start", None, *policy)  # It gives an ended run more to do.
    return decision


def _is_same(gate: Gate, answer: Any, logged: Logged) -> bool:
    if logged.place == EXPIRED:
        return False
    packed = gate.tables.pack(answer)
    if packed == (logged.type, logged.value):
        return True
    # Equal maps may differ in order, and an encrypting serializer never repeats itself.
    ours, theirs = gate.tables.unpack(*packed), gate.tables.unpack(logged.type, logged.value)
    return type(ours) is type(theirs) and (ours == theirs) is True


async def _enter(
    gate: Gate, request: Request, reading: Reading, grant: _Grant, verdict: Verdict | None
) -> Admission | None:
    """Store the grant, unless somebody has written since the reading."""
    thread, accept, deliver, may_run = Thread(*grant[0]), *grant[1:]
    frontier, thread_id = reading.frontier, request.thread_id
    leases = thread.phase == "running"
    if may_run:
        _refuse_surprises(gate, request, reading)
    progress = _progress(request, reading, may_run)
    admission = Admission(request, reading, dict(reading.log), progress, may_run=may_run)
    accepted = [f"{ticket:032x}" for ticket, _ in accept]
    also = _accept(gate, admission, accepted, thread.token)
    if may_run:
        _command(gate, admission, accepted, [f"{ticket:032x}" for ticket in deliver])
    if verdict:
        also += verdict.statements
        admission.supplied, admission.settled = verdict.supplied, verdict.receipts
    elif request.kind == "start":
        changed = _calls_before_new_input(reading)
        also += [receipts.store(thread_id, receipt) for receipt in changed]
        admission.settled = {receipt.key: receipt for receipt in changed}

    columns: dict[str, Any] = {"watch": request.kind != "cancel"}
    if not frontier.misfit and (frontier.unstored or progress != frontier.progress):
        columns["progress"] = progress.dumps()
        also += [
            tables.store_step(thread_id, ns, frontier.steps[ns].dumps())
            for ns in frontier.unstored - {""}
        ]
    if leases:
        columns["graph"] = gate.settings.name
    if accepted or request.fork:
        columns["logged"] = True
    if request.kind == "cancel":
        columns |= index_columns([])
    elif request.kind == "withdraw":
        columns |= index_columns(list(frontier.questions().values()))
    elif not leases:
        columns["watch"] = reading.state in ("interrupted", "in_doubt")
    guard = tables.swap(thread_id, reading.row.thread, thread, **columns)
    if not await gate.tables.commit("admit", guard, also):
        return None
    if leases:
        terms = thread_id, thread.token, gate.lease_ms, reading.read_at
        admission.lease = Lease(gate.tables, gate.heartbeat, *terms)
    return admission


def _takes_over(request: Request, reading: Reading) -> bool:
    if request.kind in _BEGINS_ANEW:
        return False
    return request.kind == "expire" or reading.state in ("interrupted", "in_doubt")


def _refuse_surprises(gate: Gate, request: Request, reading: Reading) -> None:
    """Requests that LangGraph would carry out as something else than the core has allowed."""
    head, problem = reading.head, None
    if not gate.owns(reading.row) and reading.state not in ("finished", "cancelled", "unknown"):
        raise refusal("other_code", request.kind, request.thread_id, reading.status())
    lacks_context = reading.frontier.progress.had_context and not request.has_context
    if lacks_context and _takes_over(request, reading):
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
    sends = head and reading.frontier.tasks and head.checkpoint["channel_values"].get(TASKS)
    if sends and any(isinstance(target, Send) for target in request.goto):
        problem = (
            "a goto with a Send would replace the Sends that are waiting, and take over their "
            "answers. Let this step end first"
        )
    if problem:
        raise WrongState(f"thread {request.thread_id!r}: {problem}", reading.status())


def _progress(request: Request, reading: Reading, may_run: bool) -> Progress:
    frontier, before = reading.frontier, reading.frontier.progress
    where = frontier.steps.get(""), len(frontier.steps) > 1, list(frontier.questions().values())
    if not may_run:
        return replace(before, step=where[0], nested=where[1], questions=where[2], passed_at=None)
    takes_over = _takes_over(request, reading)
    inherited = before.breakpoints if takes_over else (None, None)
    breakpoints = list(map(_union, request.breakpoints, inherited))
    return Progress(*where, breakpoints, request.has_context, failures=before.failures * takes_over)


def _union(*breakpoints: Collection[str] | None) -> Collection[str] | None:
    if "*" in breakpoints:
        return "*"
    return sorted({node for nodes in breakpoints for node in nodes or ()}) or None


def _calls_before_new_input(reading: Reading) -> list[Receipt]:
    """From here on, only equal details make a call look like a repeat of an earlier one.

    A step that is abandoned takes its calls' results with it, so those are unseen too.
    """
    frontier, changed = reading.frontier, []
    for receipt in frontier.receipts:
        if receipt.has_result and (frontier.tasks or receipt.state == "unseen"):
            known = doubt_of(frontier.gate.tables, receipt).details is not None
            state = "unseen" if known and not receipt.lasting else "done"
            if state != receipt.state:
                changed.append(receipt._replace(state=state))
    return changed


def _accept(gate: Gate, admission: Admission, tickets: list[str], token: int) -> list[Statement]:
    request, reading = admission.request, admission.reading
    questions = reading.frontier.questions()
    extra: tuple[str | None, bytes | None] = None, None
    if reading.head and (request.update or request.goto):
        if gate.settings.validator:
            gate.settings.validator.check(reading.head.checkpoint["channel_values"], request.update)
        extra = gate.tables.pack([len(command_writes(reading.head)), request.update, request.goto])
    statements = []
    for ticket in tickets:
        asked = questions[ticket]
        place, answer = asked.place, request.answers.get(ticket, request.answers.get("", True))
        if request.kind == "expire":
            place, answer = EXPIRED, None
        elif asked.interrupt_id is None and answer is not True:
            raise ValueError(
                f"{ticket} is a breakpoint, which hands no value to its node: answer True to "
                "pass it, or cancel the run"
            )
        where = ticket, token, reading.head_id, place, asked.ordinal
        logged = Logged(*where, *gate.tables.pack(answer), *extra, asked.bound)
        admission.log[ticket] = logged
        statements.append(tables.log_answer(request.thread_id, logged, request.actor))
        extra = None, None
    return statements


def _command(gate: Gate, admission: Admission, accepted: list[str], tickets: Sequence[str]) -> None:
    request, reading = admission.request, admission.reading
    resent = request.answers and not accepted
    update, goto = ([], []) if resent else (list(request.update), list(request.goto))
    for logged in reading.log.values():
        if logged.extra and reading.head and logged.checkpoint_id == reading.head_id:
            before, their_update, their_goto = gate.tables.unpack(logged.extra_type, logged.extra)
            if len(command_writes(reading.head)) == before:
                update, goto = [*map(tuple, their_update), *update], [*their_goto, *goto]
    # Always by id: LangGraph stores a bare value, and then gives it to the next question too.
    questions = reading.frontier.questions()
    resume = {
        interrupt_id: admission.answer(gate, ticket)
        for ticket in tickets
        if (interrupt_id := questions[ticket].interrupt_id)
    }
    if resume or update or goto:
        admission.command = Command(resume=resume or None, update=update or None, goto=goto)


async def _refuse(
    gate: Gate, reason: str, number: int | None, request: Request, reading: Reading
) -> Refused:
    ticket = "" if number is None else f"{number:032x}"
    logged = reading.log.get(ticket)
    if reason == "already_answered" and logged and logged.place == EXPIRED:
        reason = "expired"
    accepted = gate.tables.unpack(logged.type, logged.value) if logged else None
    error = refusal(reason, request.kind, request.thread_id, reading.status(), ticket, accepted)
    if request.answers and (reading.head or (reading.row.thread.revision and reading.leased)):
        await gate.tables.log_refusal(request.thread_id, error, request.answers, request.actor)
    gate.tell(Event("refused", request.thread_id, type(error).__name__))
    return error
