"""Kind `overhead`: what a gate adds to the time of parking and of resuming.

Every trial runs its cell's arm and a stock arm in turns, wave by wave, so that whatever the
machine is doing falls on both. With `gate = "none"` that is stock against stock: the noise.
"""

import math
import random
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from resumebench.analysis.history import Role
from resumebench.analysis.measures import Overhead, Timed
from resumebench.analysis.schedule import Moment
from resumebench.hosts.backends import backend_named
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Pause, Trial, Worker
from resumebench.orchestrator.programs.cell import Durability, Milliseconds, SaverKeys, Seconds
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import Unsupported

STOPWATCH = "resumebench.scenarios.cost.stopwatch"

_WARMING_WAVES = 8  # for a new worker: first imports, prepared statements, copied pages
_COUNTED_RESUMES = 5
_LOSERS = 3
_LOSER_WAIT_S = 2
_FILL_S = 1800
_RUN_MS = 15  # a rough figure, used only to plan


def speaks_sql(backend: str) -> bool:
    return backend_named(backend).speaks in ("sqlite", "postgres")


class OverheadCell(SaverKeys):
    needs = ("workers", "own stores")

    lease_s: Seconds = 30  # as deployed: nothing is killed here
    concurrency: Annotated[int, Field(ge=1, le=512)] = 1
    runs: Annotated[int, Field(ge=1, le=10_000)] = 20
    stored_runs: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    delay_ms: Milliseconds = 0
    durability: Durability = "default"  # of both arms
    through_once: bool = False  # behind resumegate, as in the kills

    def module(self) -> str:
        return STOPWATCH

    def options(self) -> dict[str, Any]:
        chosen = self.model_dump(include={"durability", "through_once"}, exclude_defaults=True)
        return {**super().options(), **chosen, "subject_module": self.program.entry.module}

    def unsupported(self) -> str | None:
        if self.stored_runs and not speaks_sql(self.backend):
            return "stored_runs copies rows, so it needs sqlite or postgres"
        return super().unsupported()

    def waves(self) -> int:
        return math.ceil(self.runs / self.concurrency)

    def busy_ms(self) -> float:
        return 2 * self.waves() * (self.concurrency * _RUN_MS + self.node_ms)


class Side:
    """One process parks and another resumes, so that nothing is remembered in between. The resume
    that is timed is the first that an effect follows."""

    def __init__(self, cell: OverheadCell, crew: Crew, workflow: Workflow, name: str, gate: str):
        self.crew, self.workflow = crew, workflow
        self.arm = workflow.timed(replace(crew.arm, gate=gate))
        self.store = self.arm.store_in(crew.lab, name, cell.stored_runs)
        self.parker, self.resumer = (
            crew.worker(f"{name} {part}", arm=self.arm.told(part=part), store=self.store)
            for part in ("parker", "resumer")
        )
        self.park_us: list[list[int]] = []  # by wave
        self.resume_us: list[list[int]] = []
        self.errors: list[str] = []
        self.clients: list[Client] = []
        number = workflow.approved_request()
        *self._earlier, self.answer = workflow.answers[:number]
        self._later = workflow.answers[number:]

    def park(self, count: int) -> dict[str, Any]:
        self.clients += (clients := [Client.begin(self.crew, self.workflow) for _ in range(count)])
        runs = [client.run for client in clients]
        timed = self.parker.call("time_starts", runs=runs).value()
        self.park_us.append(timed["us"])
        for answer in self._earlier:
            timed = self._answer(self.parker, runs, timed["questions"], answer)
        if None in timed["questions"]:
            why = next(iter(timed["errors"]), "it asked no question")
            raise self.parker.process.failure(f"could not park a run: {why}")
        return {"runs": runs, "questions": timed["questions"]}

    def resume(self, parked: dict[str, Any]) -> None:
        timed = self._answer(self.resumer, **parked, answer=self.answer)
        self.resume_us.append(timed["us"])
        self.errors += timed["errors"]
        for answer in self._later if not timed["errors"] else ():
            timed = self._answer(self.parker, parked["runs"], timed["questions"], answer)

    def park_one(self) -> dict[str, Any]:
        """The arguments of its resume. It is no part of any wave."""
        self.clients.append(client := Client.begin(self.crew, self.workflow))
        question = client.park(self.parker, len(self._earlier) + 1).questions[0]
        return {"run": client.run, "question": question, "answer": self.answer}

    def readings(self, waves: int) -> Timed:
        park_us, resume_us = self.park_us[-waves:], self.resume_us[-waves:]
        return Timed(park_us=park_us, resume_us=resume_us, failed_resumes=len(self.errors))

    def _answer(self, worker: Worker, runs: list[str], questions: list[str], answer: Any) -> Any:
        return worker.call("time_resumes", runs=runs, questions=questions, answer=answer).value()


def overhead(cell: OverheadCell, crew: Crew, trial: Trial) -> None:
    workflow = cell.workflow_in(crew.lab)
    if workflow.fit(replace(crew.arm, gate="none")).gate != "none":
        raise Unsupported("the program gates itself, so it has no stock arm. Name it ungated")
    if cell.concurrency > 1 and workflow.why_not_at_once:
        raise Unsupported(workflow.why_not_at_once)
    arm = Side(cell, crew, workflow, "arm", cell.gate)
    stock = Side(cell, crew, workflow, "stock", "none")
    arm.resumer.node_ms += cell.delay_ms
    for side in (arm, stock):
        if cell.stored_runs:
            crew.lab.once(("filled", side.store), partial(_fill, cell, side))
        for _ in range(1 if side.parker.warmed and side.resumer.warmed else _WARMING_WAVES):
            side.resume(side.park(min(cell.concurrency, 2)))
        side.parker.warmed = side.resumer.warmed = True
    turns = random.Random(f"{trial.seed} {trial.rep}").sample([arm, stock], 2)
    for _ in range(cell.waves()):
        parked = [side.park(cell.concurrency) for side in turns]
        for side, wave in zip(turns, parked, strict=True):
            side.resume(wave)
        turns.reverse()
    for _ in range(_LOSERS * arm.arm.gate_entry.refuses):  # or a loser would only pay again
        _lose_a_race(arm)
    counts = _count(arm) if trial.rep == 0 and speaks_sql(cell.backend) else []
    trial.note(
        Overhead(arm=arm.readings(cell.waves()), stock=stock.readings(cell.waves()), counts=counts)
    )
    for side in (arm, stock):
        for client in side.clients:
            client.finish(side.parker)
    # Its record would repeat the samples, and the run ids that every other record has.
    trial.calls[:] = [c for c in trial.calls if "runs" not in c.args or c.value["errors"]]


def _fill(cell: OverheadCell, side: Side) -> None:
    """Bring a new store up to `stored_runs`, with copies of one finished run."""
    side.resume(side.park(1))
    copying = side.parker.call("copy_run", source=side.clients[-1].run, copies=cell.stored_runs)
    if side.parker.inspect(copying.value(_FILL_S)).state().status != "finished":
        raise Unsupported("the subject does not take a copy of its rows for a finished run")


def _lose_a_race(side: Side) -> None:
    """Answer from a second process while the winner stands just before its effect."""
    resume, pause = side.park_one(), Pause(str(side.workflow.place_of(Moment.BEFORE).point))
    winner = side.resumer.call("resume", **resume, role="winner", pauses=[pause])
    pause.reached()
    loser = side.parker.call("resume", **resume, role=Role.LOSER)
    loser.ends_within(_LOSER_WAIT_S)  # a gate may make it wait for the winner
    pause.release()
    winner.wait()
    loser.wait()


def _count(side: Side) -> list[Any]:
    counter = side.crew.worker("counter", arm=side.arm.told(counting=True), store=side.store)
    counter.retire()
    return [
        counter.call("count_resume", **side.park_one()).value() for _ in range(_COUNTED_RESUMES)
    ]


KIND = Kind(OverheadCell, overhead)
