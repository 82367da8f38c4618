"""The random search, and the following of a schedule whose runs share their workers."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from resumebench.analysis.history import Role
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.faults.fault import Site
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.kinds.chaos.cell import DRAWN, ChaosCell
from resumebench.orchestrator.kinds.chaos.drawing import Ground, draw_runs
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.schedules.interpreter import Interpreter
from resumebench.orchestrator.schedules.named import EVERY_FAULT
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.orchestrator.schedules.shared import Shared
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN, Unsupported

_T = TypeVar("_T")
_PROGRESS_S = 15


def random_search(cell: ChaosCell, crew: Crew, trial: Trial) -> None:
    workflow, chosen = cell.workflow_in(crew.lab), cell.faults.split("+")
    points = [request.points for request in workflow.discover(crew.lab, crew.arm).requests]
    named = [name for name in chosen if name != EVERY_FAULT]
    every = [name for name in DRAWN if name in SENDS or FAULTS[name].in_all is not None]
    others = [name for name in every if name not in named and EVERY_FAULT in chosen]
    pool = _prepare(cell, crew, cell.workers, named, others)
    if "recovers_in_bulk" in pool.any_worker().methods:  # no dry run passes that point
        points = [(RECOVERY_BEGUN, *of_request) for of_request in points]
    fitting = [name for name in [*named, *others] if name not in pool.left_out]
    ground = Ground(fitting, points, {due.step for due in workflow.dues("")}, crew.hosts, named)
    trial.note(Search(asked_for=named, points=list(dict.fromkeys(itertools.chain(*points)))))
    drawn = draw_runs(f"{trial.seed} {trial.rep}", cell, ground)
    until_s = time.monotonic() + cell.duration_s
    runs = itertools.takewhile(lambda _: time.monotonic() < until_s, drawn)
    crew.lab.progress(f"searching for {cell.duration_s:g} s, or until a run fails")
    _follow(cell, pool, itertools.islice(runs, cell.total_runs), cell.runs, cell.workers)


def follow_together(schedule: Schedule, cell: ChaosCell, crew: Crew) -> None:
    names = {name for run in schedule.runs for s in run for name in (s.fault, s.send) if name}
    pool = _prepare(cell, crew, schedule.workers, sorted(names))
    _follow(cell, pool, schedule.runs, schedule.in_flight, schedule.workers)


def _prepare(
    cell: ChaosCell, crew: Crew, workers: int, named: Sequence[str], others: Sequence[str] = ()
) -> Shared:
    """Each of the `named` has to fit. Of the others, those that do not are left out."""

    def turn(name: str) -> tuple[bool, bool]:
        """Faults come before any worker opens, and first those that move the store."""
        return name in SENDS, name in SENDS or not FAULTS[name].example().moves_store

    crew.use_own_store()
    crew.trial.keys_by_run = True  # every run has the same input, and so may have the same key
    pool = Shared(crew, workers)
    for name in sorted([*named, *others], key=turn):
        if reason := _lack(name, cell, pool, name in named):
            if name in named:
                raise Unsupported(f"{name}: {reason}")
            pool.left_out[name] = reason
    return pool


def _lack(name: str, cell: ChaosCell, pool: Shared, is_named: bool) -> str:
    arm = pool.crew.arm
    if name == "late_answer" and cell.answer_by == "ticket":
        return "every answer names its question"
    if send := SENDS.get(name):
        offered = send.method == "resume" or send.method in pool.any_worker().methods
        return (
            lack(arm, send.needs)
            if offered
            else "the subject, in this workflow, has no call for it"
        )
    fault, scratch = FAULTS[name].example(), Site(pool.crew, 0)
    if reason := lack(arm, [*fault.needs, *(() if is_named else FAULTS[name].in_all or ())]):
        return reason
    try:
        fault.prepare(scratch)
    except Unsupported as lacking:
        return str(lacking)
    finally:
        scratch.close()
    return ""


def _follow(
    cell: ChaosCell, pool: Shared, runs: Iterable[tuple[Step, ...]], in_flight: int, workers: int
) -> None:
    crew, trial, workflow = pool.crew, pool.crew.trial, cell.workflow_in(pool.crew.lab)
    begun: list[tuple[Client, tuple[Step, ...]]] = []
    room = threading.Semaphore(in_flight)

    def places(steps: tuple[Step, ...]) -> int:
        return in_flight if any(s.fault and FAULTS[s.fault].takes_the_host for s in steps) else 1

    def begin() -> Iterator[tuple[Client, tuple[Step, ...]]]:
        said_s = time.monotonic()
        for steps in runs:
            if pool.stopping.is_set():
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
            failed = not Interpreter(client, pool).follow(steps) or _has_failed(pool, client)
            if failed and not pool.stopping.is_set():
                pool.stopping.set()
                trial.note(Search(stopped_at=client.run))
        finally:
            room.release(places(steps))

    try:
        _in_lanes(pool, in_flight, play, begin())
    finally:
        schedule = Schedule(in_flight=in_flight, workers=workers, runs=tuple(s for _, s in begun))
        trial.note(pool.readings())
        trial.note(Search(schedule=schedule.as_json()))
    # New workers, so that what a fault has left of a connection does not count against the run.
    last = itertools.cycle(crew.workers(Role.CLIENT, min(workers, 1 + len(begun) // 100), 1))
    ends = ((client, next(last)) for client, _ in begun)
    _in_lanes(pool, in_flight, lambda end: end[0].finish(end[1]), ends)
    if trial.faults:
        crew.await_own_recovery()


def _has_failed(pool: Shared, client: Client) -> bool:
    run = pool.crew.trial.so_far(client.run)
    if not run.calls_to("inspect") and len(run.emissions) == len(run.dues):
        return False  # it is read at the end, and most of a soak's runs are like it
    if not client.state(read=True):
        return False  # a read that another run's fault has hit says nothing of this one
    run = pool.crew.trial.so_far(client.run)
    measures = run.measures | pool.readings(whole=False).as_json()
    return judge(run.model_copy(update={"measures": measures})).outcome in VIOLATIONS - {
        Outcome.STRANDED
    }


def _in_lanes(pool: Shared, lanes: int, work: Callable[[_T], None], items: Iterator[_T]) -> None:
    """On an error or Ctrl-C, each lane heals what it has in force before this raises."""
    lock = threading.Lock()

    def lane() -> None:
        while not pool.aborted.is_set():
            with lock:
                item = next(items, None)
            if item is None:
                return
            work(item)

    threads = ThreadPoolExecutor(lanes)
    futures = [threads.submit(lane) for _ in range(lanes)]
    try:
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    except BaseException:
        pool.stopping.set()
        pool.aborted.set()
        wait(futures, pool.longest_wait_s)
        raise
    finally:
        threads.shutdown(wait=False)
