"""A fork: branch off where a question was asked, have it asked again, and answer it anew.

Each part is an admission of its own, and the log says how far a fork has come. So the same call,
sent again, completes a fork that was cut short and does nothing to one that is complete.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from resumegate.engine.admission import admit, is_logged
from resumegate.engine.backoff import Backoff
from resumegate.engine.errors import AlreadyAnswered, UnknownTicket, WrongState
from resumegate.engine.operating.listings import status
from resumegate.engine.refusals import refusal
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import BREAKPOINT, EXPIRED, FORK, Logged
from resumegate.engine.store.tables import NO_TOKEN
from resumegate.engine.values import Pruned
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.internals import next_tasks
from resumegate.langgraph.recovery import Invoke
from resumegate.langgraph.request import Request
from resumegate.langgraph.running.run import Run
from resumegate.langgraph.stored.progress import Asked, changes_since, seat_of
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.stored.tickets import digest
from resumegate.langgraph.stored.traces import traces_of

_NO_ANSWERS = (FORK, BREAKPOINT, EXPIRED)


@dataclass(frozen=True)
class _Line:
    """One answer to give on the new branch."""

    place: str
    answer: Any
    logged: Logged | None = None
    """The first answer to that question."""


async def fork(gate: Gate, request: Request, fork_id: str | None, invoke: Invoke) -> Any:
    answers, thread_id = request.answers, request.thread_id
    source, script = await _plan(gate, request)
    identity = fork_id if fork_id is not None else _fingerprint([source, answers])
    request = replace(request, answers={}, fork=digest(f"fork|{identity}"), pinned=source)

    outputs = await _branch_off(gate, request, answers, invoke)
    if script:
        outputs.clear()  # That part only parks the branch. Another caller may be the one to answer.
    branch = (await gate.tables.log(thread_id, NO_TOKEN, (), [request.fork]))[request.fork]
    logged = gate.values.unpack(branch.type, branch.value)
    if is_logged(gate.values, answers, branch):
        while step := await _next_step(gate, request, branch, script):
            outputs.append(await invoke(Run(gate, await admit(gate, step))))
    if not outputs:
        now = await status(gate, thread_id)
        raise refusal("already_answered", "fork", thread_id, now, request.fork, logged)
    return outputs[-1]


async def _branch_off(
    gate: Gate, request: Request, answers: dict[str, Any], invoke: Invoke
) -> list[Any]:
    """Make the branch and run it until it parks. No output if it has been made before."""
    try:
        run = Run(gate, await admit(gate, request))
    except AlreadyAnswered:
        return []

    def log_fork(branch: str) -> list[Statement]:
        row = Logged(request.fork, run.lease.token, *gate.values.keep(answers), branch, FORK)
        return [gate.tables.sql.log_answer(request.thread_id, row, request.actor)]

    run.with_first_checkpoint = log_fork
    return [await invoke(run)]


async def _next_step(
    gate: Gate, request: Request, branch: Logged, script: list[_Line]
) -> Request | None:
    backoff = Backoff(gate.store, gate.settings.wait_s)
    while True:
        reading = await gate.steady_reading(request.thread_id)
        now = reading.status()
        log = await gate.tables.log(request.thread_id, NO_TOKEN, [branch.checkpoint_id], ())
        left = _not_yet_given(script, log.values())
        is_ours = reading.row.thread.since in {row.token for row in log.values()}
        if not (is_ours and left and reading.leased):
            break
        # The holder may be dead, and only a caller of the fork can give the answers that are left.
        if not await backoff.allows_another(waiting=True):
            raise refusal("busy", "fork", request.thread_id, now)
    if is_ours and now.state in ("interrupted", "in_doubt"):
        return replace(request, kind="recover", fork="", pinned=None)
    if not left or reading.leased:
        return None
    if reading.head_id != branch.checkpoint_id or now.state != "parked":
        if not is_ours:
            return None
        raise WrongState(
            f"thread {request.thread_id!r}: the new branch went on without asking the question "
            "again, so the new answer was not used",
            now,
        )
    ticket = _ticket_at(reading, left[0])
    if ticket is None:
        raise WrongState(
            f"thread {request.thread_id!r}: the new branch did not ask the same question again. "
            "It is parked: answer its questions by their tickets",
            now,
        )
    return replace(request, kind="answer", fork="", pinned=None, answers={ticket: left[0].answer})


def _not_yet_given(script: list[_Line], log: Iterable[Logged]) -> list[_Line]:
    left = list(script)
    for row in log:
        if row.place not in _NO_ANSWERS:
            given = [at for at, line in enumerate(left) if _seat(line.place) == _seat(row.place)]
            if given:
                del left[given[0]]
    return left


def _seat(place: str) -> list[str]:
    seat: list[str] = json.loads(place)[0]
    return seat


def _shows_the_same(reading: Reading, asked: Asked, line: _Line) -> bool:
    values, logged = reading.gate.values, line.logged
    return not (logged and changes_since(values, logged, values.from_text(asked.value)))


def _ticket_at(reading: Reading, line: _Line) -> str | None:
    place = line.place
    places = {
        asked.ticket: asked.place
        for asked in reading.frontier.questions().values()
        if asked.ticket not in reading.log and not asked.is_breakpoint
        if _shows_the_same(reading, asked, line)
    }
    tickets = [ticket for ticket, other in places.items() if _seat(other) == _seat(place)]
    if len(tickets) > 1:
        tickets = [ticket for ticket in tickets if places[ticket] == place]
    return tickets[0] if len(tickets) == 1 else None


async def _plan(gate: Gate, request: Request) -> tuple[str, list[_Line]]:
    """The checkpoint to branch off, and the answers that lead up to and include the new ones."""
    thread_id, answers = request.thread_id, request.answers
    named = await gate.tables.log(thread_id, NO_TOKEN, (), list(answers))
    if any(row.place in _NO_ANSWERS for row in named.values()):
        raise ValueError("only a question can be answered anew: fork from a checkpoint instead")
    sources = {row.checkpoint_id for row in named.values()} or {request.pinned or ""}
    if len(sources) > 1:
        raise ValueError("a fork's answers must all be to questions of the same step")
    source = sources.pop()
    config = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": source}
    saved = await gate.store.read({"configurable": config}) if source else None
    if saved is None and not answers:
        raise ValueError("fork needs answers by ticket, or a config that names a stored checkpoint")

    script = []
    log = await gate.tables.log(thread_id, NO_TOKEN, [source], ())
    for row in log.values():
        if row.place in _NO_ANSWERS:
            continue
        # The step runs again from its start, so it asks its earlier questions again too.
        leads_up = any(
            _seat(row.place)[0] == _seat(target.place)[0] and row.token < target.token
            for target in named.values()
        )
        if row.ticket in answers:
            script.append(_Line(row.place, answers[row.ticket], row))
        elif leads_up:
            if isinstance(answer := gate.values.unpack(row.type, row.value), Pruned):
                raise UnknownTicket(
                    f"thread {thread_id!r}: the step would first ask {row.ticket} again, whose "
                    "answer has been pruned. Give the fork an answer to that too"
                )
            script.append(_Line(row.place, answer, row))
    for ticket in answers.keys() - log.keys():
        place = saved and _place_of_unlogged(gate, saved, ticket)
        if not place:
            raise UnknownTicket(
                f"thread {thread_id!r}: the log has no answer to {ticket}. If it was answered "
                "without the gate, pass the config of the checkpoint that asked"
            )
        script.append(_Line(place, answers[ticket]))
    return source, script


def _place_of_unlogged(gate: Gate, saved: CheckpointTuple, ticket: str) -> str | None:
    traces = traces_of(saved)
    for task in next_tasks(gate.graph, saved, gate.store.saver.get_next_version):
        if task.id in traces and ticket == digest(f"{task.name}:{task.id}"):
            return json.dumps([[seat_of(task)]])
    return None


def _fingerprint(value: Any) -> str:
    """Not the engine's `fingerprint`: stored forks are named by this one, so it cannot change."""

    def ordered(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: ordered(part[key]) for key in sorted(part, key=repr)}
        if isinstance(part, (set, frozenset)):
            return sorted(part, key=repr)
        return [ordered(item) for item in part] if isinstance(part, (list, tuple)) else part

    return digest(JsonPlusSerializer().dumps_typed(ordered(value))[1].hex())
