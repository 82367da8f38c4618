"""The protocol of each conformance probe, written against the subject interface. They record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from resumebench.analysis.history import Due, Role, State
from resumebench.analysis.kinds.kill import CONTROL
from resumebench.analysis.schedule import Racer, Schedule, Step
from resumebench.errors import InstrumentError
from resumebench.orchestrator.kinds import fault, kill
from resumebench.orchestrator.kinds.conformance import published
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Worker, gather
from resumebench.orchestrator.lab.crew import open_crew
from resumebench.orchestrator.programs.bundled import (
    APPROVAL,
    APPROVE,
    CONTESTED,
    REJECT,
    TWO_ANSWERS,
    Bundled,
)
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.schedules.named import CLIENTS
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import Unsupported

RACE_NODE_MS = 250  # long enough for racers to meet on a busy machine
_NO_SUCH_QUESTION = "f" * 32
_TWINS = 3
_FORK = "fork"
_MOST_ASKINGS = 4
_NESTED = Bundled(("s1", "s2"))
_PREAMBLE = Bundled(("s1", "ask"))
_TWO_QUESTIONS = Bundled(answered=TWO_ANSWERS)


def _slow(crew: Crew) -> None:
    crew.arm = replace(crew.arm, node_ms=max(crew.arm.node_ms, RACE_NODE_MS))


def answer_elsewhere(crew: Crew, workflow: Bundled = APPROVAL, read_first: bool = False) -> None:
    client = Client.begin(crew, workflow)
    asked = client.park(crew.worker("parker"))
    reader = crew.worker(Role.READER) if read_first else None
    approver = crew.worker(Role.APPROVER, 1)
    if reader:
        reader.call("peek" if "peek" in reader.methods else "inspect", run=client.run).wait()
    client.answer(approver, asked).wait()
    client.finish(approver)


def as_kind(kind: Kind[Any], crew: Crew, runs: int = 1, **keys: Any) -> None:
    """Another kind's protocol within this trial, on this trial's arm."""
    common = {key: getattr(crew.arm, key) for key in Cell.model_fields if key != "subject"}
    cell = kind.cell(**common | keys)
    for _ in range(runs):
        with open_crew(crew.lab, replace(cell.arm(), module=crew.arm.module), crew.trial) as theirs:
            kind.protocol(cell, theirs, crew.trial)


def race(crew: Crew, racers: int = 4, contested: bool = False, threads: bool = False) -> None:
    _slow(crew)
    each = tuple(Racer(opposes=contested and n > 0) for n in range(racers))
    step = Step(request=1, racers=each, threads=threads, bare=True)
    follow(Schedule.of(step, finish="in place"), crew, CONTESTED if contested else APPROVAL)


def _answer_twice(client: Client, asked: State, approver: Worker, again: Any = ...) -> State | None:
    """The second answer follows the first one's reply, which is returned."""
    repeater = client.crew.worker(Role.DUPLICATE, 1)
    if reply := client.answer(approver, asked).wait().state:
        client.answer(repeater, asked, again).wait()
    return reply


def answer_again(crew: Crew, second: bool) -> None:
    client = Client.begin(crew, APPROVAL)
    asked, approver = client.park(crew.worker("parker")), crew.worker(Role.APPROVER)
    _answer_twice(client, asked, approver, second)
    client.finish(approver)


def unknown_id(crew: Crew) -> None:
    client = Client.begin(crew, APPROVAL)
    client.park(crew.worker("parker"))
    # The process that sent the stray answer goes on, so that nothing else is put to the test.
    stranger = crew.worker(Role.STRANGER, 1)
    stranger.resume(client.run, _NO_SUCH_QUESTION, REJECT).wait()
    client.finish(stranger)


def two_questions(crew: Crew, between: str = "", by_id: bool = True) -> None:
    """Approve the first question, perhaps do something stale, and reject the second."""
    client = Client.begin(crew, _TWO_QUESTIONS)
    asked, approver = client.park(crew.worker("parker")), crew.worker(Role.APPROVER)
    client.by_ticket = by_id
    if between == "duplicate":
        second = _answer_twice(client, asked, approver)
    else:
        second = client.answer(approver, asked).wait().state
    if not by_id and not second and client.calls_to("resume")[0].status == "refused":
        raise Unsupported("the subject refuses an answer that names no question")
    client.by_ticket = True
    if between == "recover":
        crew.worker(Role.RECOVERER, 1).recover(client.run).wait()
    client.workflow = replace(_TWO_QUESTIONS, rejected=second.questions if second else ())
    client.finish(crew.worker(Role.CLIENT, 1))


def parallel_questions(crew: Crew) -> None:
    client = Client.begin(crew, replace(_TWO_QUESTIONS, steps=("s1", "close")))
    questions = (parker := crew.worker("parker")).start(client.run).state().questions
    if len(questions) != 2:
        raise InstrumentError(f"the workflow parked at {len(questions)} questions, not at two")
    _slow(crew)
    racers = crew.workers(Role.RACER, 2)
    release_ns = crew.next_instant(2)
    gather(
        racer.resume(client.run, question, answer, at_ns=release_ns)
        for racer, question, answer in zip(racers, questions, (APPROVE, REJECT), strict=True)
    )
    client.workflow = replace(_TWO_QUESTIONS, rejected=questions[1:])
    client.finish(parker)


def fork(crew: Crew, resent: bool = False) -> None:
    client, parker = Client.begin(crew, APPROVAL), crew.worker("parker")
    crew.trial.expect(Due(run=client.run, branch=_FORK, step="pay", answers=(REJECT,)))
    asked = client.park(parker)
    bookmark = parker.call("bookmark", run=client.run).value()
    if resent:
        _answer_twice(client, asked, crew.worker(Role.APPROVER))
    else:
        client.answer(crew.worker(Role.APPROVER), asked).wait()
    for host in range(1 + resent):
        forker = crew.worker(Role.FORKER, 1 + host)
        forker.call("fork", run=client.run, bookmark=bookmark, answer=REJECT, branch=_FORK).wait()
    parker.inspect(client.run).wait()


def invalid_write(crew: Crew) -> None:
    run, auditor = Client.begin(crew, Bundled(("s1", "spoil"), {})).run, crew.worker("auditor", 1)
    crew.worker("writer").start(run).wait()
    auditor.call("stored_notes", run=run).wait()
    auditor.inspect(run).wait()


def reject(crew: Crew) -> None:
    client = Client.begin(crew, Bundled(answered={"pay": [REJECT]}))
    asked, approver = client.park(crew.worker("parker")), crew.worker(Role.APPROVER, 1)
    client.workflow = Bundled(rejected=asked.questions)
    client.answer(approver, asked).wait()
    client.finish(approver)


def changing_question(crew: Crew) -> None:
    """One process does it all, since the subject remembers there what it has proposed."""
    client, worker = Client.begin(crew, Bundled(("s1", "pay"), {})), crew.worker(Role.OWNER)
    list(client.walk(worker, _MOST_ASKINGS))
    client.finish(worker)


@dataclass(frozen=True)
class Protocol:
    run: Callable[[Crew], None]
    workflow: str = "approval"
    needs: tuple[str, ...] = ()  # "fork", "question_ids"
    options: Mapping[str, Any] = field(default_factory=dict)
    outwaits_lease: bool = False
    method: str = ""  # a call that only some subjects have


def _kill(point: str, options: Mapping[str, Any] | None = None, **keys: Any) -> Protocol:
    run = partial(as_kind, kill.KIND, order="in_turn", point=point, **(options or {}), **keys)
    return Protocol(run, options=options or {}, outwaits_lease=point != CONTROL)


def _fault(name: str) -> Protocol:
    return Protocol(partial(as_kind, fault.KIND, fault=name), outwaits_lease=True)


def _client(name: str, **options: str) -> Protocol:
    run = partial(follow, Schedule.of(*CLIENTS[name]), workflow=APPROVAL, name=name)
    return Protocol(run, options=options, outwaits_lease="after" in name)


def _nested(step: Step) -> Protocol:
    return Protocol(
        partial(follow, Schedule.of(step), workflow=_NESTED), "nested_steps", options=_STYLES
    )


def _checkpoints(answers: Sequence[Any], workflow: str = "approval", count: int = 1) -> Protocol:
    run = partial(published.answer_checkpoints, answers=answers, checkpoints=count)
    return Protocol(run, workflow, method="answer_checkpoint")


def _raising(resubmit: bool) -> Protocol:
    run = partial(published.raise_in_second_step, resubmit=resubmit)
    return Protocol(run, "pipeline", outwaits_lease=True)


_STYLES = {"request_style": ""}  # a protocol sets it for the workers that need it
_TASKS = {"api": "functional", "durability": "sync"}  # as in the paper's own SIGKILL probes
_IDS = ("question_ids",)
_duplicate = partial(two_questions, between="duplicate")

PROTOCOLS = {
    "cold-restart": _kill("parked"),
    "crash-prefix": _kill("before s2"),
    "interrupt": Protocol(answer_elsewhere),
    "code-above-question": Protocol(partial(answer_elsewhere, workflow=_PREAMBLE), "preamble"),
    "crash-continue": _kill("before s2"),
    "crash-resubmit": _kill("before s2", recovery="resubmit"),
    "resubmit-control": _kill(CONTROL, recovery="resubmit"),
    "tasks-crash-continue": _kill("before s2", _TASKS, workflow="tasks"),
    "tasks-crash-resubmit": _kill("before s2", _TASKS, workflow="tasks", recovery="resubmit"),
    "tasks-resubmit-control": _kill(CONTROL, _TASKS, workflow="tasks", recovery="resubmit"),
    "kill-before-effect": _kill("answer accepted"),
    "kill-after-effect": _kill("after pay"),
    "frozen-owner": _fault("freeze_after_answer"),
    "fork": Protocol(fork, needs=("fork",)),
    "fork-nested": Protocol(fork, "nested", ("fork",)),
    "invalid-write": Protocol(invalid_write, "invalid_write"),
    "second-answer": Protocol(partial(answer_again, second=REJECT)),
    "conflicting-answers": Protocol(partial(race, racers=2, contested=True)),
    "late-duplicate": Protocol(_duplicate, "two_questions", _IDS),
    "late-duplicate-bare": Protocol(partial(_duplicate, by_id=False), "two_questions"),
    "late-duplicate-one-step": Protocol(_duplicate, "two_in_one_step", _IDS),
    "answer-then-continue": Protocol(
        partial(two_questions, between="recover", by_id=False), "two_in_one_step"
    ),
    "unknown-id": Protocol(unknown_id, needs=_IDS),
    "duplicate": Protocol(partial(answer_again, second=APPROVE)),
    "race": Protocol(race),
    "race-threads": Protocol(partial(race, racers=8, threads=True)),
    "race-async": Protocol(race, options={"saver": "async"}),
    "race-pool": Protocol(race, options={"pool_size": 2}),
    "race-breakpoint": Protocol(race, "breakpoint"),
    "race-recoveries": _kill("answer accepted", recoverers=4, node_ms=RACE_NODE_MS),
    "twin-recoveries": _kill("before s2", runs=_TWINS),
    "fork-resent": Protocol(partial(fork, resent=True), needs=("fork",)),
    "crash-finishes": _kill("before pay"),
    "node-error": _fault("raise_after_answer"),
    "status-read": Protocol(partial(answer_elsewhere, read_first=True)),
    "two-questions": Protocol(two_questions, "two_questions"),
    "two-questions-one-step": Protocol(two_questions, "two_in_one_step"),
    "parallel-questions": Protocol(parallel_questions, "parallel_questions", _IDS),
    "rejection": Protocol(reject),
    "changed-question": Protocol(changing_question, "changing_question"),
    "input-after-crash": _client("input after a crash"),
    "input-while-running": _client("input while running"),
    "input-after-cancel": _client("input after a cancel", saver="async", **_STYLES),
    "cancel-in-effect": _client("cancel", saver="async", **_STYLES),
    "stream-dropped": _client("dropped stream", saver="async", **_STYLES),
    "drain": _client("drain", **_STYLES),
    "answer-with-checkpoint": _nested(*CLIENTS["checkpoint_id"]),
    "replay-in-subgraph": _nested(Step(request=1, host=1, send="replay_in_subgraph")),
    "error-prefix": _raising(resubmit=False),
    "error-resubmit": _raising(resubmit=True),
    "fork-same-checkpoint": _checkpoints((APPROVE, REJECT)),
    "fork-three-answers": _checkpoints("abc"),
    "fork-two-checkpoints": _checkpoints("abcd", "two_questions", 2),
    "unserialisable-state": Protocol(published.save_unserialisable, method="serialise"),
    "tampered-state": Protocol(published.load_tampered, method="tamper"),
    "restore-twice": Protocol(published.restore_twice, method="resume_restored_twice"),
    "separate-runs": Protocol(partial(published.separate_runs, node_ms=RACE_NODE_MS)),
    "write-orders": Protocol(
        published.write_orders,
        "pipeline",
        options={"durability": "async"},
        method="answer_checkpoint",  # it pauses LangGraph's own two writes, by their names
    ),
    "parallel-in-turn": Protocol(published.parallel_in_turn, "parallel_questions", _IDS),
}
