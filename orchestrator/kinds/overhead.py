"""Kind `overhead`: what a gate adds to the time of parking and of resuming.

Every trial runs its cell's arm and a stock arm in turns, wave by wave, so that whatever the
machine is doing falls on both. With `gate = "none"` that is stock against stock: the noise.
"""

import math
import random
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.analysis.history import Role
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Cell, Crew, Trial, Worker
from resumebench.orchestrator.lab.cell import Milliseconds, Seconds
from resumebench.orchestrator.lab.lab import SharedStore
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.orchestrator.workflow.bundled import APPROVAL, APPROVE
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import APPROVED_STEP, Unsupported

STOPWATCH = "resumebench.scenarios.cost.stopwatch"
SQL_BACKENDS = ("sqlite", "postgres")

_WARMING_WAVES = 8  # for a new worker: first imports, prepared statements, copied pages
_COUNTED_RESUMES = 5
_LOSERS = 3
_REFUSE_NOBODY = ("none", "remit-unclaimed")  # a loser would only pay again
_LOSER_PATIENCE_S = 2
_FILL_S = 1800
_RUN_MS = 15  # a rough figure, used only to plan


class OverheadCell(Cell):
    lease_s: Seconds = 30  # as deployed: nothing is killed here
    concurrency: Annotated[int, Field(ge=1, le=512)] = 1
    runs: Annotated[int, Field(ge=1, le=10_000)] = 20
    stored_runs: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    saver: Literal["sync", "async"] = "sync"
    delay_ms: Milliseconds = 0

    def module(self) -> str:
        return STOPWATCH

    def options(self) -> dict[str, Any]:
        held = parse_subject(self.subject).entry.module
        return {**super().options(), "saver": self.saver, "subject_module": held}

    def unsupported(self) -> str | None:
        if self.stored_runs and self.backend not in SQL_BACKENDS:
            return "stored_runs copies rows, so it needs sqlite or postgres"
        return super().unsupported()

    def waves(self) -> int:
        return math.ceil(self.runs / self.concurrency)

    def busy_ms(self) -> float:
        return 2 * self.waves() * (self.concurrency * _RUN_MS + self.node_ms)


@dataclass
class Arm:
    """One process parks and another resumes, so that nothing is remembered in between."""

    store: SharedStore
    parker: Worker
    resumer: Worker
    park_us: list[list[int]] = field(default_factory=list)  # by wave
    resume_us: list[list[int]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)

    def new_run(self, trial: Trial) -> str:
        self.runs.append(run := trial.new_run())
        trial.expect(*APPROVAL.dues(run))
        return run

    def park(self, trial: Trial, count: int) -> dict[str, Any]:
        runs = [self.new_run(trial) for _ in range(count)]
        timed = self.parker.call("time_starts", runs=runs).value()
        if None in timed["questions"]:
            why = next(iter(timed["errors"]), "it asked no question")
            raise self.parker.process.failure(f"could not park a run: {why}")
        self.park_us.append(timed["us"])
        return {"runs": runs, "questions": timed["questions"]}

    def resume(self, parked: dict[str, Any]) -> None:
        timed = self.resumer.call("time_resumes", **parked, answer=APPROVE).value()
        self.resume_us.append(timed["us"])
        self.errors += timed["errors"]


def overhead(cell: OverheadCell, crew: Crew, trial: Trial) -> None:
    arm, stock = _open_arm(cell, crew, "arm", cell.gate), _open_arm(cell, crew, "stock", "none")
    arm.resumer.node_ms += cell.delay_ms
    for side in (arm, stock):
        if cell.stored_runs:
            crew.lab.once(("filled", side.store), partial(_fill, cell, trial, side))
        _warm(cell, trial, side)
    turns = random.Random(f"{trial.seed} {trial.rep}").sample([arm, stock], 2)
    for _ in range(cell.waves()):
        parked = [side.park(trial, cell.concurrency) for side in turns]
        for side, wave in zip(turns, parked, strict=True):
            side.resume(wave)
        turns.reverse()
    for name, side in (("arm", arm), ("stock", stock)):
        trial.measures[name] = {
            "park_us": side.park_us[-cell.waves() :],
            "resume_us": side.resume_us[-cell.waves() :],
            "failed_resumes": len(side.errors),
        }
    if cell.gate not in _REFUSE_NOBODY:
        for _ in range(_LOSERS):
            _lose_a_race(trial, arm)
    if trial.rep == 0 and cell.backend in SQL_BACKENDS:
        trial.measures["counts"] = _count(crew, trial, arm)
    for side in (arm, stock):
        for run in side.runs:
            Client(crew, APPROVAL, run).finish([side.parker])
    # Its record would repeat the samples, and the run ids that every other record has.
    trial.calls[:] = [c for c in trial.calls if "runs" not in c.args or c.value["errors"]]


def _open_arm(cell: OverheadCell, crew: Crew, side: str, gate: str) -> Arm:
    store = crew.lab.store_of(cell, gate, side, cell.stored_runs)
    parker, resumer = (
        crew.worker(f"{side} {part}", store=store, gate=gate, options={"part": part})
        for part in ("parker", "resumer")
    )
    return Arm(store, parker, resumer)


def _fill(cell: OverheadCell, trial: Trial, side: Arm) -> None:
    """Bring a new store up to `stored_runs`, with copies of one finished run."""
    side.resume(side.park(trial, 1))
    copying = side.parker.call("copy_run", source=side.runs[-1], copies=cell.stored_runs)
    if side.parker.inspect(copying.value(_FILL_S)).state().status != "finished":
        raise Unsupported("the subject does not take a copy of its rows for a finished run")


def _warm(cell: OverheadCell, trial: Trial, side: Arm) -> None:
    for _ in range(1 if side.parker.warmed and side.resumer.warmed else _WARMING_WAVES):
        side.resume(side.park(trial, min(cell.concurrency, 2)))
    side.parker.warmed = side.resumer.warmed = True


def _lose_a_race(trial: Trial, arm: Arm) -> None:
    """Answer from a second process while the winner stands just before its effect."""
    run = arm.new_run(trial)
    question = arm.parker.start(run).question()
    hold = arm.resumer.hold(f"before {APPROVED_STEP}")
    winner = arm.resumer.resume(run, question, APPROVE, role="winner")
    hold.reached()
    loser = arm.parker.resume(run, question, APPROVE, role=Role.LOSER)
    loser.ends_within(_LOSER_PATIENCE_S)  # a gate may make it wait for the winner
    hold.release()
    winner.wait()
    loser.wait()


def _count(crew: Crew, trial: Trial, arm: Arm) -> list[dict[str, int]]:
    counter = crew.worker("counter", store=arm.store, options={"counting": True})
    counter.retire()
    counts = []
    for _ in range(_COUNTED_RESUMES):
        run = arm.new_run(trial)
        question = arm.parker.start(run).question()
        counting = counter.call("count_resume", run=run, question=question, answer=APPROVE)
        counts.append(counting.value())
    return counts


KIND = Kind(OverheadCell, overhead)
