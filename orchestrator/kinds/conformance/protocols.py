"""The protocol of each conformance probe, written against the subject interface. They record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from resumebench.analysis.history import Due
from resumebench.analysis.kinds.kill.judge import CONTROL
from resumebench.errors import InstrumentError
from resumebench.orchestrator.kinds.conformance.moves import RACE_NODE_MS, Stage
from resumebench.orchestrator.kinds.fault import FaultCell, fault
from resumebench.orchestrator.kinds.kill import KillCell, kill
from resumebench.orchestrator.kinds.race import contest
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.workflow.client import APPROVE, REJECT

_NO_SUCH_QUESTION = "f" * 32
_TWINS = 3
_FORK = "fork"


def answer_elsewhere(stage: Stage, *steps: str) -> None:
    run = stage.new_run(*steps, pay=APPROVE)
    question = stage.worker("parker").start(run).question()
    approver = stage.worker("approver", 1)
    approver.resume(run, question, APPROVE).wait()
    stage.finish(approver, run)


def status_read(stage: Stage) -> None:
    run = stage.new_run(pay=APPROVE)
    question = stage.worker("parker").start(run).question()
    reader, approver = stage.worker("reader"), stage.worker("approver", 1)
    reader.call("peek" if "peek" in reader.methods else "inspect", run=run).wait()
    approver.resume(run, question, APPROVE).wait()
    stage.finish(approver, run)


def crash(stage: Stage, runs: int = 1, **keys: Any) -> None:
    for _ in range(runs):
        stage.borrow(kill, KillCell, order="in_turn", **keys)


def race(stage: Stage, answers: tuple[bool, ...] = (APPROVE,) * 4, threads: bool = False) -> None:
    racers = stage.racers(1) * len(answers) if threads else stage.racers(len(answers))
    parker, at_once = stage.worker("parker"), [0] * len(answers)
    contest(stage.cell, stage.crew, stage.trial, parker, racers, answers, at_once)


def answer_again(stage: Stage, second: bool) -> None:
    run = stage.new_run(pay=APPROVE)
    question = stage.worker("parker").start(run).question()
    approver = stage.worker("approver")
    approver.resume(run, question, APPROVE).wait()
    stage.worker("duplicate", 1).resume(run, question, second).wait()
    stage.finish(approver, run)


def unknown_id(stage: Stage) -> None:
    run = stage.new_run(pay=APPROVE)
    stage.worker("parker").start(run).question()
    # The process that sent the stray answer goes on, so that nothing else is put to the test.
    stranger = stage.worker("stranger", 1)
    stranger.resume(run, _NO_SUCH_QUESTION, REJECT).wait()
    stage.finish(stranger, run)


def two_questions(stage: Stage, between: str = "", by_id: bool = True) -> None:
    """Approve the first question, perhaps do something stale, and reject the second."""
    run = stage.new_run(pay=APPROVE, ship=REJECT)
    question = stage.worker("parker").start(run).question()
    first = question if by_id else None
    second = stage.worker("approver").resume(run, first, APPROVE).wait().state
    if between == "duplicate":
        stage.worker("duplicate", 1).resume(run, first, APPROVE).wait()
    elif between == "recover":
        stage.worker("recoverer", 1).recover(run).wait()
    stage.finish(stage.worker("client", 1), run, second.questions if second else ())


def parallel_questions(stage: Stage) -> None:
    run, parker = stage.new_run("close", pay=APPROVE, ship=REJECT), stage.worker("parker")
    questions = parker.start(run).state().questions
    if len(questions) != 2:
        raise InstrumentError(f"the workflow parked at {len(questions)} questions, not at two")
    racers = stage.racers(2)
    release_ns = stage.crew.next_instant(2)
    gather(
        racer.resume(run, question, answer, at_ns=release_ns)
        for racer, question, answer in zip(racers, questions, (APPROVE, REJECT), strict=True)
    )
    stage.finish(parker, run, rejected=questions[1:])


def fork(stage: Stage, resent: bool = False) -> None:
    run, parker = stage.new_run(pay=APPROVE), stage.worker("parker")
    stage.trial.expect(Due(run=run, branch=_FORK, step="pay", answers=(REJECT,)))
    question = parker.start(run).question()
    bookmark = parker.call("bookmark", run=run).value()
    stage.worker("approver").resume(run, question, APPROVE).wait()
    if resent:
        stage.worker("duplicate", 1).resume(run, question, APPROVE).wait()
    for host in range(1 + resent):
        forker = stage.worker("forker", 1 + host)
        forker.call("fork", run=run, bookmark=bookmark, answer=REJECT, branch=_FORK).wait()
    parker.inspect(run).wait()


def invalid_write(stage: Stage) -> None:
    run, auditor = stage.new_run("spoil"), stage.worker("auditor", 1)
    stage.worker("writer").start(run).wait()
    auditor.call("stored_notes", run=run).wait()
    auditor.inspect(run).wait()


@dataclass(frozen=True)
class Protocol:
    conduct: Callable[[Stage], None]
    workflow: str = "approval"
    needs: tuple[str, ...] = ()  # "fork", "question_ids"
    options: Mapping[str, Any] = field(default_factory=dict)
    outwaits_lease: bool = False


def _kill(point: str, options: Mapping[str, Any] | None = None, **keys: Any) -> Protocol:
    conduct = partial(crash, point=point, **(options or {}), **keys)
    return Protocol(conduct, options=options or {}, outwaits_lease=point != CONTROL)


def _fault(name: str) -> Protocol:
    return Protocol(lambda stage: stage.borrow(fault, FaultCell, fault=name), outwaits_lease=True)


_TASKS = {"api": "functional", "durability": "sync"}  # as in the paper's own SIGKILL probes
_IDS = ("question_ids",)
_duplicate = partial(two_questions, between="duplicate")

PROTOCOLS = {
    "cold-restart": _kill("parked"),
    "crash-prefix": _kill("before s2"),
    "interrupt": Protocol(answer_elsewhere),
    "code-above-question": Protocol(lambda stage: answer_elsewhere(stage, "ask"), "preamble"),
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
    "conflicting-answers": Protocol(partial(race, answers=(APPROVE, REJECT))),
    "late-duplicate": Protocol(_duplicate, "two_questions", _IDS),
    "late-duplicate-bare": Protocol(partial(_duplicate, by_id=False), "two_questions"),
    "late-duplicate-one-step": Protocol(_duplicate, "two_in_one_step", _IDS),
    "answer-then-continue": Protocol(
        partial(two_questions, between="recover", by_id=False), "two_in_one_step"
    ),
    "unknown-id": Protocol(unknown_id, needs=_IDS),
    "duplicate": Protocol(partial(answer_again, second=APPROVE)),
    "race": Protocol(race),
    "race-threads": Protocol(partial(race, answers=(APPROVE,) * 8, threads=True)),
    "race-async": Protocol(race, options={"saver": "async"}),
    "race-pool": Protocol(race, options={"pool_size": 2}),
    "race-breakpoint": Protocol(race, "breakpoint"),
    "race-recoveries": _kill("answer accepted", recoverers=4, node_ms=RACE_NODE_MS),
    "twin-recoveries": _kill("before s2", runs=_TWINS),
    "fork-resent": Protocol(partial(fork, resent=True), needs=("fork",)),
    "crash-finishes": _kill("before pay"),
    "node-error": _fault("raise_after_answer"),
    "status-read": Protocol(status_read),
    "two-questions": Protocol(two_questions, "two_questions"),
    "two-questions-one-step": Protocol(two_questions, "two_in_one_step"),
    "parallel-questions": Protocol(parallel_questions, "parallel_questions", _IDS),
}
