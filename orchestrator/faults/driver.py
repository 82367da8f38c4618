"""Follows a schedule: drives the client of one run, and strikes and heals faults on the way."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.points import Point
from resumebench.orchestrator.faults import schedule as steps
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.targets import target_of
from resumebench.orchestrator.lab import Crew, Missed, Worker
from resumebench.orchestrator.lab.calls import Hold, Pending
from resumebench.orchestrator.workflow.answers import Racer, answer_at_once
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import RequestPoints, WriteOrder
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN, Unsupported

_LEAD_NS = 2_000_000
_LOOK_S = 0.005
_REACH_S = 10
_REST_S, _SHORT_REST_S = 1, 0.03


def follow(schedule: steps.Schedule, crew: Crew, workflow: Workflow, name: str = "") -> None:
    """`name` is what the history calls the faults, instead of by their classes."""
    crew.trial.measures["schedule"] = list(map(steps.as_data, schedule))
    driver = _Driver(schedule, crew, workflow, name)
    with driver.in_force:
        for step in schedule:
            driver.take(step)


class _Driver:
    def __init__(self, schedule: steps.Schedule, crew: Crew, workflow: Workflow, name: str):
        self.crew, self.name, self.site = crew, name, Site(crew)
        self.client = Client.begin(crew, workflow)
        self.in_force = contextlib.ExitStack()
        # How long to wait for a call that may be waiting for the worker that a fault holds up.
        self.patience_s = 3 * crew.cell.lease_s + 3 + crew.cell.node_ms / 1000
        self.detail: dict[str, Any] = {}  # where the owner stands, for the history
        self.start_ns: int | None = None
        self.rival: Hold | None = None  # of the racer that did not become the owner
        self.takeover: Future[None] | None = None
        self._owner: Worker | None = None
        strikes = [step for step in schedule if isinstance(step, steps.Strike)]
        self.timed = any(strike.at_ms is not None for strike in strikes)
        for strike in sorted(strikes, key=lambda strike: not strike.fault.moves_store):
            strike.fault.prepare(self.site)
        # It opens first, because a fault may keep it from opening later.
        self.successors = self._successors(steps.Recover()) if steps.TakeOver() in schedule else []

    @property
    def owner(self) -> Worker:
        if self._owner is None:
            way = {"address": self.site.address} if self.site.address else {}
            # The victims of timed faults are all new, so that they run at one pace.
            self._owner = self.crew.worker(Role.OWNER, self.site.host, fresh=self.timed, **way)
            self._owner.traced = True
        return self._owner

    def take(self, step: steps.Step) -> None:
        match step:
            case steps.Send():
                self._send(step)
            case steps.StopAt(moment, raced, effect):
                point = f"{moment} {effect}" if effect else self.client.workflow.point_at(moment)
                self.detail = {"point": point}
                self.site.hold = self._race_to(point) if raced else self._stop_at(point)
            case steps.RunTo():
                self._run_to(step)
            case steps.RecoverTo(moment):
                self._recover_to([RECOVERY_BEGUN, self.client.workflow.point_at(moment)])
            case steps.Strike():
                self._strike(step)
            case steps.GoOn(at_most_s):
                self.site.release()
                limit_s = self.patience_s if at_most_s is None else at_most_s
                self._call().ends_within(min(limit_s, self.crew.cell.timeout_s))
            case steps.TakeOver():
                self._take_over()
            case steps.SendInput():
                sender = self.crew.worker(Role.CLIENT, self.site.host + 1)
                if sender.start(self.client.run).wait().status == "ok":
                    self.client.finish([sender], operator=False)
            case steps.Heal():
                self.in_force.close()
            case steps.Recover():
                self._recover(step)

    def _call(self) -> Pending:
        assert self.client.latest, "the schedule has sent no request yet"
        return self.client.latest

    def _send(self, step: steps.Send) -> None:
        if step.new_owner:
            self._owner = None
        left = step.count
        if self.start_ns and not self.client.latest:
            self.client.proceed(self.owner, at_ns=self.start_ns)
            left = left and left - 1
        list(self.client.walk(self.owner, left))
        self._call().wait()

    def _stop_at(self, point: str) -> Hold:
        while not (hold := self.client.proceed_to(self.owner, point)):
            if not self._call().state().questions:
                raise Unsupported(f'the workflow never passes the point "{point}"')
        return hold

    def _race_to(self, point: str) -> Hold:
        workers = self.crew.workers(Role.RACER, 2, self.site.host)
        state = next(self.client.walk(workers[0])).state()
        while state.questions:
            holds = [worker.hold(point) for worker in workers]
            calls = answer_at_once(self.client, state, [Racer(worker) for worker in workers])
            if (first := _first_to_stand(holds, calls)) is not None:
                self._owner, self.client.latest = workers[first], calls[first]
                self.rival = holds[1 - first]
                return holds[first]
            if not any(call.wait().status == "ok" for call in calls):
                break
            state = workers[0].inspect(self.client.run).state()
        raise Missed(f'no racer came to "{point}"')

    def _run_to(self, step: steps.RunTo) -> None:
        found = self.client.workflow.discover(self.crew.lab, self.crew.cell)
        if (place := found.places.get(step.place)) is None:
            raise Unsupported(f'this arm has no point "{step.place}"')
        self.detail = {"point": step.place}
        for request in self.client.walk(self.owner, place.request + (place.point is None)):
            request.value()
        if place.point and step.order:
            self._force(found.requests[place.request], place.point, step.order, step.exact)
        elif place.point:
            self.site.hold = self.client.proceed_to(self.owner, place.point, expected=True)
            if not self.site.hold:
                raise Missed(f'the worker never passed "{place.point}"')

    def _recover_to(self, points: list[str]) -> None:
        client = self.client
        self._call().wait()
        self._owner = None
        for _ in client.attempts():
            if not (state := client.look(self.owner)) or state.status in ("finished", "in_doubt"):
                break
            holds = [self.owner.hold(point, settle=True) for point in points]
            if state.questions:
                client.latest = client.answer(self.owner, state)
            else:
                client.latest = self.owner.recover(client.run)
            if (first := _first_to_stand(holds, [client.latest])) is not None:
                self.site.hold, self.detail = holds.pop(first), {"point": points[first]}
                for hold in holds:
                    hold.waive()
                return
        raise Missed(f'no recovery came to "{points[-1]}"')

    def _force(self, points: RequestPoints, point: str, order: WriteOrder, exact: bool) -> None:
        cut = points.cut(point, order)
        held = [
            p for p in points.points if p not in cut.passed and (exact or p in points.operations)
        ]
        hold, others = self.owner.hold(point), [self.owner.hold(p) for p in held if p != point]
        if not (request := self.client.proceed(self.owner)):
            raise Missed(f'the run ended before "{point}"')
        due = cut.passed | cut.standing
        if exact:
            limit_s = _REACH_S + self.crew.cell.node_ms / 1000
            request.unless_waiting(limit_s, lambda: due <= request.points or request.done)
        else:
            due = _give_way(request, hold, others, due)
        if missing := sorted(due - request.points):
            if request.done:
                request.wait()
            raise Missed(f'the order could not be forced: the worker never came to "{missing[0]}"')
        self.site.hold, self.site.held_back = hold, others

    def _strike(self, step: steps.Strike) -> None:
        target, at_ns, detail = target_of(self.owner), None, self.detail
        if step.at_ms is not None:
            self.start_ns = self.start_ns or self.crew.next_instant(2) + _LEAD_NS
            at_ns, detail = self.start_ns + int(step.at_ms * 1e6), {"at_ms": step.at_ms}
        name = self.name or type(step.fault).__name__
        aim = Aim(self.site, target, name, at_ns, detail)
        self.in_force.enter_context(step.fault.strike(aim))

    def _take_over(self) -> None:
        until_s, pool = time.monotonic() + self.crew.cell.lease_s, ThreadPoolExecutor(1)
        self.takeover = pool.submit(
            self.client.finish, self.successors, operator=False, first_look=Role.WITNESS
        )
        pool.shutdown(wait=False)
        if wait([self.takeover], self.patience_s).not_done:
            self.successors[0].await_rest()
        time.sleep(max(0, until_s - time.monotonic()))

    def _recover(self, step: steps.Recover) -> None:
        client = self.client
        self.site.release()
        self.in_force.close()
        self._call().wait()  # an operator may step in only after that
        # A racer that lost may be refused, run the step too, or wait for whoever finishes the run.
        waiting = None
        if self.rival and self.rival.call:
            self.rival.waive()
            waiting = None if self.rival.call.ends_within(self.patience_s) else self.rival.call
        if self.takeover:
            self.takeover.result()
        time.sleep(step.after_s)
        workers = self.successors or self._successors(step)
        if step.resubmit:
            client.look(workers[0], Role.WITNESS)
            client.resubmit(workers)
        looked = self.takeover or step.resubmit
        client.finish(workers, first_look=Role.CLIENT if looked else Role.WITNESS)
        if step.always and not any(call.role == Role.CLIENT for call in self.crew.trial.calls):
            workers[0].recover(client.run, role=Role.CLIENT).wait()
            client.look(workers[0])
        if waiting:
            waiting.ends_within(self.patience_s)
            client.look(workers[0])

    def _successors(self, step: steps.Recover) -> list[Worker]:
        workers = self.crew.workers(step.role, step.workers, self.site.host + 1, fresh=True)
        # One stays warm in place of an owner that is gone, so that a trial costs one fork.
        replaces = bool(self._owner and self._owner.retired and not self.timed)
        for spare in workers[replaces:]:
            self.crew.scope.callback(spare.retire)
        return workers


def _give_way(
    request: Pending, hold: Hold, others: list[Hold], due: frozenset[str]
) -> frozenset[str]:
    """Whenever the worker comes to rest short of the point, let one held operation through."""
    # Where like-named writes are held, that is to be expected, and so is not waited for long.
    rest_s = _SHORT_REST_S if any(Point.parse(o.point).passage > 1 for o in others) else _REST_S
    while not (due <= request.points or request.done):
        passed = len(request.points)

        def moved(passed: int = passed) -> bool:
            return len(request.points) > passed or request.done

        if request.unless_waiting(rest_s, moved):
            continue
        if hold.ack is not None:
            break
        if standing := next((other for other in others if other.ack is not None), None):
            others.remove(standing)
            standing.release()
        else:
            request.until(moved)
    return frozenset([hold.point])


def _first_to_stand(holds: list[Hold], calls: list[Pending]) -> int | None:
    def standing() -> list[int]:
        return [place for place, hold in enumerate(holds) if hold.ack is not None]

    deadline_s = time.monotonic() + calls[0].worker.timeout_s
    while not standing() and (open_calls := [call for call in calls if not call.done]):
        if time.monotonic() > deadline_s:
            open_calls[0].wait(_LOOK_S)
        open_calls[0].within(lambda: bool(standing()), _LOOK_S)
    return next(iter(standing()), None)
