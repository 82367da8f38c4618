"""Dry runs, which find the points of a workflow and which of them race each other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.points import Point
from resumebench.orchestrator.lab import Cell, Crew, Lab, Trial
from resumebench.orchestrator.lab.run_trial import run_or_raise
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import learn
from resumebench.orchestrator.workflow.interface import Place, Workflow, WorkflowMap

_PLAIN_RUNS = 3


def discover(
    lab: Lab, arm: Cell, workflow: Workflow, name: Callable[[Place], str], lanes: int = 1
) -> WorkflowMap:
    """`name` is asked for the places between requests, and for a point that comes up again."""
    return lab.once(("map", arm), lambda: _map(lab, arm, workflow, name, lanes))


def _map(
    lab: Lab, arm: Cell, workflow: Workflow, name: Callable[[Place], str], lanes: int
) -> WorkflowMap:
    lab.progress(f"finding the points of {arm.subject} on {arm.backend}, {arm.gate}")

    def dry_runs(holds: Sequence[Place | None]) -> list[TrialHistory]:
        pool = ThreadPoolExecutor(lanes)
        try:
            return list(pool.map(partial(_dry_run, lab, arm, workflow), holds))
        finally:
            pool.shutdown(wait=False)  # after Ctrl-C, they end when the lab closes

    plain = dry_runs([None] * _PLAIN_RUNS)
    steps = {emission.step for emission in plain[-1].emissions}
    by_request = list(zip(*map(_traces, plain), strict=False))
    requests, places = [], dict[str, Place]()
    for number, traces in enumerate(by_request):
        points = set(traces[0]).intersection(*traces)
        # Holding the beginning of an operation holds back its end too.
        ends = {
            str(p._replace(side="after")) for p in map(Point.parse, points) if p.side == "before"
        }
        held = dry_runs([Place(number, p) for p in sorted(points - ends)])
        requests.append(learn(points, [*traces, *(_traces(run)[-1] for run in held)], steps))
        for point in requests[-1].points:
            places[name(Place(number, point)) if point in places else point] = Place(number, point)
        rest = Place(number, None)
        places["finished" if number + 1 == len(by_request) else name(rest)] = rest
    span_ns = median(run.calls[-1].ended_ns - run.calls[0].began_ns for run in plain)
    return WorkflowMap(requests, places, span_ns / 1e6)


def _dry_run(lab: Lab, arm: Cell, workflow: Workflow, held: Place | None = None) -> TrialHistory:
    def protocol(cell: Cell, crew: Crew, trial: Trial) -> None:
        worker = crew.worker(Role.OWNER, fresh=not held)  # as slow as the victim of a timed kill
        worker.traced = True
        client = Client.begin(crew, workflow)
        for request in client.walk(worker, held.request if held else None):
            request.value()
        if held and held.point and (hold := client.proceed_to(worker, held.point)):
            hold.release()
        assert client.latest
        client.latest.value()

    return run_or_raise(lab, protocol, arm)


def _traces(run: TrialHistory) -> list[list[str]]:
    """The points of each request, in the order passed."""
    marks = sorted(run.marks, key=lambda mark: mark.at_ns)
    return [
        [mark.name for mark in marks if mark.call == call.id and mark.at_ns <= call.ended_ns]
        for call in run.calls
    ]
