"""Dry runs, which find the points of a workflow and which of them race each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.points import Point
from resumebench.orchestrator.lab import Arm, Crew, Lab, Pause
from resumebench.orchestrator.lab.calls import threads
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import RequestPoints, learn
from resumebench.orchestrator.workflow.interface import Place, Workflow, WorkflowMap

_PLAIN_RUNS = 3


def discover(
    lab: Lab, arm: Arm, workflow: Workflow, name: Callable[[Place], str], lanes: int = 1
) -> WorkflowMap:
    """`name` is asked for the places between requests, and for a point that comes up again."""
    arm = replace(arm, node_ms=0, isolation="warm")
    return lab.once(("map", arm), lambda: _map(lab, arm, workflow, name, lanes))


def _map(
    lab: Lab, arm: Arm, workflow: Workflow, name: Callable[[Place], str], lanes: int
) -> WorkflowMap:
    lab.progress(f"finding the points of {arm.program} on {arm.backend}, {arm.gate}")

    def dry_runs(pauses: Sequence[Place | None]) -> list[TrialHistory]:
        with threads(lanes) as pool:
            return list(pool.map(partial(_dry_run, lab, arm, workflow), pauses))

    plain = dry_runs([None] * _PLAIN_RUNS)
    steps = {emission.step for emission in plain[-1].emissions}
    by_request = list(zip(*map(traces_of, plain), strict=False))
    requests, places = [], dict[str, Place]()
    for number, traces in enumerate(by_request):
        points = set(traces[0]).intersection(*traces)
        # Pausing at the beginning of an operation delays its end too.
        ends = {
            str(p._replace(side="after")) for p in map(Point.parse, points) if p.side == "before"
        }
        paused = dry_runs([Place(number, p) for p in sorted(points - ends)])
        requests.append(learn(points, [*traces, *(traces_of(run)[-1] for run in paused)], steps))
        for point in requests[-1].points:
            places[name(Place(number, point)) if point in places else point] = Place(number, point)
        rest = Place(number, None)
        places["finished" if number + 1 == len(by_request) else name(rest)] = rest
    return WorkflowMap(requests, places, span_ms(plain))


def map_as_passed(runs: Sequence[TrialHistory], is_a_write: Callable[[str], bool]) -> WorkflowMap:
    """For a program that cannot be paused at each write: the points that every run has passed."""
    requests, places = [], dict[str, Place]()
    by_request = list(zip(*map(traces_of, runs), strict=False))
    for number, (first, *others) in enumerate(by_request):
        points = [point for point in first if all(point in trace for trace in others)]
        # The order of the writes is not forced, so each point needs those before it.
        needs = {point: frozenset(points[:place]) for place, point in enumerate(points)}
        requests.append(RequestPoints(tuple(points), needs, frozenset()))
        for point in points:
            when = f"on answer {number}" if number else "on start"
            name = f"{point} {when}" if is_a_write(point) or point in places else point
            places[name] = Place(number, point)
        last = number + 1 == len(by_request)
        places["finished" if last else f"parked at question {number + 1}"] = Place(number, None)
    return WorkflowMap(requests, places, span_ms(runs))


def _dry_run(lab: Lab, arm: Arm, workflow: Workflow, pause_at: Place | None) -> TrialHistory:
    def protocol(crew: Crew) -> None:
        worker = crew.worker(Role.OWNER, fresh=not pause_at)  # as slow as a timed kill's victim
        worker.traced = True
        client = Client.begin(crew, workflow)
        for number, request in enumerate(client.plain_requests()):
            if pause_at and pause_at.point and number == pause_at.request:
                call = client.send(request, worker, pauses=[Pause(pause_at.point, settle=True)])
                call.until(call.stands_or_ended)
                call.waive_all()
                call.value()
                return
            client.send(request, worker).value()

    return dry_run(lab, arm, protocol)[0]


def span_ms(runs: Sequence[TrialHistory]) -> float:
    return median(run.calls[-1].ended_ns - run.calls[0].began_ns for run in runs) / 1e6


def traces_of(run: TrialHistory) -> list[list[str]]:
    """The points of each request, in the order passed."""
    marks = sorted(run.marks, key=lambda mark: mark.at_ns)
    return [
        [mark.name for mark in marks if mark.call == call.id and mark.at_ns <= call.ended_ns]
        for call in run.calls_to("start", "resume")
    ]
