"""Dry runs, which find the points of a workflow and which of them race each other."""

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from weakref import WeakKeyDictionary

from resumebench.analysis.history import TrialHistory
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.run_trial import conduct
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.workflow.bundled import CrashCell
from resumebench.orchestrator.workflow.cuts import Leg, learn
from resumebench.scenarios.subjects.interface import Unsupported

_PLAIN_RUNS = 3


@dataclass(frozen=True)
class Place:
    leg: int  # the request, counted from 0
    point: str | None  # as the probe names it; None is after the reply


@dataclass(frozen=True)
class Chart:
    legs: tuple[Leg, ...]
    places: Mapping[str, Place]  # by the name that users see, in the order of the run
    span_ms: float


_charts: WeakKeyDictionary[Lab, dict[CrashCell, Chart | Exception]] = WeakKeyDictionary()
_charting = threading.Lock()


def chart_of(lab: Lab, cell: CrashCell) -> Chart:
    """Made once for each cell, so pass one that stands for its whole arm."""
    with _charting:
        known = _charts.setdefault(lab, {})
        if cell not in known:
            lab.progress(f"finding the points of {cell.subject} on {cell.backend}, {cell.gate}")
            try:
                known[cell] = _chart(lab, cell)
            except (Unsupported, InstrumentError) as problem:
                known[cell] = problem
    if isinstance(found := known[cell], Exception):
        raise found
    return found


def _chart(lab: Lab, cell: CrashCell) -> Chart:
    plain = [_dry_run(lab, cell) for _ in range(_PLAIN_RUNS)]
    steps = {emission.step for emission in plain[-1].emissions}
    legs = []
    for number, traces in enumerate(zip(*map(_traces, plain), strict=False)):
        points = set(traces[0]).intersection(*traces)
        # Holding the beginning of an operation holds back its end too.
        ends = {point.replace("before ", "after ", 1) for point in points if "before " in point}
        held = [_traces(_dry_run(lab, cell, Place(number, p)))[-1] for p in sorted(points - ends)]
        legs.append(learn(points, [*traces, *held], steps))
    span_ns = median(run.calls[-1].ended_ns - run.calls[0].began_ns for run in plain)
    return Chart(tuple(legs), _named(legs), span_ns / 1e6)


def _dry_run(lab: Lab, cell: CrashCell, held: Place | None = None) -> TrialHistory:
    def protocol(cell: CrashCell, crew: Crew, trial: Trial) -> None:
        worker = crew.worker("owner", fresh=not held)  # as slow as the victim of a timed kill
        worker.traced = True
        requests = cell.new_client(trial).walk(worker)
        for request in itertools.islice(requests, held.leg if held else None):
            request.value()
        if held and held.point:
            hold = worker.hold(held.point, settle=True)
            request = next(requests)
            if hold.stands():
                hold.release()
            request.value()

    conducted = conduct(lab, protocol, cell)
    if conducted.failure:
        raise conducted.failure
    if conducted.history.unsupported:
        raise Unsupported(conducted.history.unsupported)
    return conducted.history


def _traces(run: TrialHistory) -> list[list[str]]:
    """The points of each request, in the order passed."""
    marks = sorted(run.marks, key=lambda mark: mark.at_ns)
    return [
        [mark.name for mark in marks if mark.call == call.id and mark.at_ns <= call.ended_ns]
        for call in run.calls
    ]


def _named(legs: Sequence[Leg]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for number, leg in enumerate(legs):
        for point in leg.points:
            again = " in resume" + (f" {number}" if number > 1 else "")
            places[point + again if point in places else point] = Place(number, point)
        rest = "parked" + (f" #{number + 1}" if number else "")
        places["finished" if leg is legs[-1] else rest] = Place(number, None)
    return places
