"""The random search, and the following of a schedule: many runs at once, then all is healed."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds.chaos.records import Schedule, Step
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.rules.table import judge
from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.faults.fault import Site
from resumebench.orchestrator.faults.named import EVERY_FAULT
from resumebench.orchestrator.kinds.chaos.cell import SearchKeys
from resumebench.orchestrator.kinds.chaos.drawing import Ground, draw_runs
from resumebench.orchestrator.kinds.chaos.misbehaviour import MISBEHAVIOURS
from resumebench.orchestrator.kinds.chaos.seats import Seat
from resumebench.orchestrator.kinds.chaos.stage import Stage
from resumebench.orchestrator.kinds.chaos.story import Story
from resumebench.orchestrator.kinds.chaos.table import FAULTS
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN, Unsupported

_T = TypeVar("_T")
_PROGRESS_S = 15


def random_search(cell: SearchKeys, crew: Crew, trial: Trial) -> None:
    workflow = cell.workflow_in(crew.lab)
    points = [request.points for request in workflow.discover(crew.lab, cell).requests]
    cell.prepare(crew)
    stage = Stage(crew, cell.workers)
    if "recovers_in_bulk" in stage.methods:  # no dry run passes that point
        points = [(RECOVERY_BEGUN, *of_request) for of_request in points]
    effects = {due.step for due in workflow.dues("")}
    named = [name for name in cell.faults.split("+") if name != EVERY_FAULT]
    every = [*(name for name, drawn in FAULTS.items() if drawn.in_all), *MISBEHAVIOURS]
    others = [name for name in every if name not in named and EVERY_FAULT in cell.faults.split("+")]
    ground = Ground(_prepare(cell, stage, named, others), points, effects, stage.seats.hosts, named)
    trial.measures["asked_for"] = named
    trial.measures["points"] = list(dict.fromkeys(itertools.chain(*points)))
    drawn = draw_runs(f"{trial.seed} {trial.rep}", cell, ground)
    until_s = time.monotonic() + cell.duration_s
    runs = itertools.takewhile(lambda _: time.monotonic() < until_s, drawn)
    crew.lab.progress(f"searching for {cell.duration_s:g} s, or until a run fails")
    _follow(cell, stage, workflow, itertools.islice(runs, cell.total_runs), cell.runs, cell.workers)


def follow(schedule: Schedule, cell: SearchKeys, crew: Crew) -> None:
    workflow = cell.workflow_in(crew.lab)
    cell.prepare(crew)
    stage = Stage(crew, schedule.workers)
    names = {name for run in schedule.runs for s in run for name in (s.fault, s.send) if name}
    _prepare(cell, stage, sorted(names))
    _follow(cell, stage, workflow, schedule.runs, schedule.in_flight, schedule.workers)


def _prepare(
    cell: SearchKeys, stage: Stage, named: Sequence[str], others: Sequence[str] = ()
) -> list[str]:
    """Those that fit, which each of the `named` has to."""

    def turn(name: str) -> tuple[bool, bool]:
        return name not in FAULTS, not (name in FAULTS and FAULTS[name].example(cell).moves_store)

    names = [*named, *others]
    for name in sorted(names, key=turn):
        if lack := _lack(name, cell, stage):
            if name in named:
                raise Unsupported(f"{name}: {lack}")
            stage.left_out[name] = lack
    stage.learn_methods()
    return [name for name in names if name not in stage.left_out]


def _lack(name: str, cell: SearchKeys, stage: Stage) -> str:
    if unfit := cell.lack_for(name):
        return unfit
    if name in MISBEHAVIOURS:
        needs = MISBEHAVIOURS[name].needs
        offered = needs in ("start", "resume") or needs in stage.learn_methods()
        return "" if offered else "the subject, in this workflow, has no call for it"
    drawn = FAULTS[name]
    fault = drawn.example(cell)
    if fault.needs and fault.needs not in BACKENDS[cell.backend][1]:
        backends = [backend for backend, (_, has) in BACKENDS.items() if fault.needs in has]
        return f"it needs the backend {' or '.join(backends)}"
    if not drawn.fits(cell):
        return "it does not fit this subject"
    scratch = Seat(Site(stage.crew), "", {})
    try:
        stage.seats.prepare(fault, scratch.site)
    except Unsupported as lack:
        return str(lack)
    finally:
        scratch.close()
    return ""


def _follow(
    cell: SearchKeys,
    stage: Stage,
    workflow: Workflow,
    runs: Iterable[tuple[Step, ...]],
    in_flight: int,
    workers: int,
) -> None:
    crew, trial = stage.crew, stage.crew.trial
    begun: list[tuple[Client, tuple[Step, ...]]] = []
    room = threading.Semaphore(in_flight)

    def places(steps: tuple[Step, ...]) -> int:
        return in_flight if any(s.fault and FAULTS[s.fault].takes_the_host for s in steps) else 1

    def begin() -> Iterator[tuple[Client, tuple[Step, ...]]]:
        said_s = time.monotonic()
        for steps in runs:
            if stage.stopping.is_set():
                return
            if time.monotonic() > said_s + _PROGRESS_S:
                said_s = time.monotonic()
                crew.lab.progress(f"searching: {len(begun):,} runs, {len(trial.faults):,} faults")
            for _ in range(places(steps)):
                room.acquire()  # every run ends in a bounded time, and gives back its own
            begun.append((Client.begin(crew, workflow), steps))
            yield begun[-1]

    def play(run: tuple[Client, tuple[Step, ...]]) -> None:
        client, steps = run
        try:
            if not Story(stage, client).play(steps) or _has_failed(cell, stage, client):
                trial.measures.setdefault("stopped_at", client.run)
                stage.stopping.set()
        finally:
            room.release(places(steps))

    try:
        _in_lanes(stage, in_flight, play, begin())
    finally:
        drawn = tuple(steps for _, steps in begun)
        schedule = Schedule(in_flight=in_flight, workers=workers, runs=drawn)
        trial.measures |= {"schedule": schedule.as_json(), "left_out": stage.left_out}
    # New workers, so that what a fault has left of a connection is not held against the run.
    last = itertools.cycle(crew.workers(Role.CLIENT, min(workers, 1 + len(begun) // 100), 1))
    ends = ((client, next(last)) for client, _ in begun)
    _in_lanes(stage, in_flight, lambda end: end[0].finish([end[1]]), ends)


def _has_failed(cell: SearchKeys, stage: Stage, client: Client) -> bool:
    trial, run = stage.crew.trial, client.run
    disturbed = any(call.method == "inspect" for call in trial.calls_of(run))
    if not disturbed and len(trial.emissions_of(run)) == len(trial.dues_of(run)):
        return False  # it is read at the end, and most of a soak's runs are like it
    look = stage.seats.shared().send(lambda worker: worker.inspect(run, role=Role.CLIENT))
    if not look.ends_within(stage.patience_s):
        return False
    measures = {**trial.measures, "taken": list(stage.ending_leases)}
    calls, emissions = trial.calls_of(run), trial.emissions_of(run)
    own = {"runs": [run], "calls": calls, "emissions": emissions, "dues": trial.dues_of(run)}
    found = judge(TrialHistory.model_validate({"cell": 0, "rep": 0, "measures": measures, **own}))
    # A read that another run's fault has hit says nothing of this one.
    return found.outcome in VIOLATIONS - {Outcome.STRANDED}


def _in_lanes(stage: Stage, lanes: int, work: Callable[[_T], None], items: Iterator[_T]) -> None:
    """On an error or Ctrl-C, each lane heals what it has in force before this raises."""
    lock = threading.Lock()

    def lane() -> None:
        while not stage.aborted.is_set():
            with lock:
                item = next(items, None)
            if item is None:
                return
            work(item)

    pool = ThreadPoolExecutor(lanes)
    futures = [pool.submit(lane) for _ in range(lanes)]
    try:
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    except BaseException:
        stage.stopping.set()
        stage.aborted.set()
        wait(futures, stage.patience_s)
        raise
    finally:
        pool.shutdown(wait=False)
