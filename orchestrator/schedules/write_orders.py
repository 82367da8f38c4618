"""Brings a request to a point with its writes in a chosen order."""

from resumebench.analysis.points import Point
from resumebench.analysis.schedule import Step
from resumebench.orchestrator.lab import Missed, Pause, Pending, Worker
from resumebench.orchestrator.workflow.client import Client, Request

_REACH_S = 10
_REST_S, _SHORT_REST_S = 1, 0.03


def force(client: Client, request: Request, worker: Worker, step: Step) -> Pause | None:
    """The worker is paused at every point that the cut has not passed. If the request has no
    writes to put in order, nothing is sent."""
    crew, point, exact = client.crew, step.at, client.workflow.has_exact_orders
    points = client.workflow.discover(crew.lab, crew.arm).requests[step.request]
    if not (step.order and (points.operations or exact)):
        return None
    cut = points.cut(point, step.order)
    closed = [p for p in points.points if p not in cut.passed and (exact or p in points.operations)]
    pause, others = Pause(point), [Pause(other) for other in closed if other != point]
    call, due = client.send(request, worker, pauses=[pause, *others]), cut.passed | cut.standing
    if exact:
        reach_s = _REACH_S + worker.node_ms / 1000
        call.unless_waiting(reach_s, lambda: due <= call.points or call.done)
    else:
        _give_way(call, pause, others, due)
    if missing := sorted((due if exact else {point}) - call.points):
        if call.done:
            call.wait()
        raise Missed(f'the order could not be forced: the worker never came to "{missing[0]}"')
    return pause


def _give_way(call: Pending, pause: Pause, others: list[Pause], due: frozenset[str]) -> None:
    """Whenever the worker comes to rest short of the point, let one paused operation through."""
    # Where like-named writes are paused, that is to be expected, and so is not waited for long.
    rest_s = _SHORT_REST_S if any(Point.parse(o.point).passage > 1 for o in others) else _REST_S
    while not (due <= call.points or call.done):
        passed = len(call.points)

        def moved(passed: int = passed) -> bool:
            return len(call.points) > passed or call.done

        if call.unless_waiting(rest_s, moved):
            continue
        if pause.stands:
            return
        if standing := next((other for other in others if other.stands), None):
            standing.release()
        else:
            call.until(moved)
