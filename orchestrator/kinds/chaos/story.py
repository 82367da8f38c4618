"""Takes the steps of one run: sends its requests, and strikes and heals faults on the way."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from resumebench.analysis.kinds.chaos.records import Step
from resumebench.errors import CallFailed
from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.faults.fault import Aim
from resumebench.orchestrator.faults.targets import target_of
from resumebench.orchestrator.kinds.chaos.customer import Customer
from resumebench.orchestrator.kinds.chaos.misbehaviour import MISBEHAVIOURS
from resumebench.orchestrator.kinds.chaos.seats import Request, Seat
from resumebench.orchestrator.kinds.chaos.stage import Stage
from resumebench.orchestrator.kinds.chaos.table import FAULTS, hits_every_run
from resumebench.orchestrator.lab import Missed
from resumebench.orchestrator.lab.calls import Pending
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import Unsupported

_PAST_A_LEASE = 1.1
_MOST_WAITS = 10  # for a run that the faults of other runs keep from its end


class Story:
    def __init__(self, stage: Stage, client: Client) -> None:
        self._stage, self._customer = stage, Customer(stage, client)
        self._in_force: list[tuple[int, contextlib.ExitStack]] = []  # each until after that step
        self._struck_s = 0.0
        self._held_up = False  # by a fault in force, so that it would be in vain to try again

    def play(self, steps: Sequence[Step]) -> bool:
        """Says whether the run came to rest: finished, or in doubt with no operator to be had."""
        customer = self._customer
        try:
            for number, step in enumerate(steps):
                if self._stage.stopping.is_set():
                    break
                self._take(number, step)
                self._heal(number)
                if customer.blocked:
                    self._heal(None)
                    customer.wait_for_all()
            if self._in_force and not self._held_up:
                customer.go_on()
        finally:
            self._heal(None)
        for _ in range(_MOST_WAITS):
            customer.wait_for_all()
            if customer.waits_in_vain():
                break
            customer.go_on()
            if not customer.blocked and customer.is_at_rest():
                return True
            if not (customer.blocked or customer.was_disturbed()):
                break
        customer.wait_for_all()
        return False

    def _heal(self, after_step: int | None) -> None:
        with contextlib.ExitStack() as due:  # so that an error in one leaves none in force
            for entry in [e for e in self._in_force if after_step is None or e[0] <= after_step]:
                self._in_force.remove(entry)
                self._held_up = False
                due.enter_context(entry[1])

    def _take(self, number: int, step: Step) -> None:
        customer, stage = self._customer, self._stage
        if customer.position < step.request and not self._held_up:
            customer.go_on(step.request)
            self._held_up = bool(self._in_force) and customer.position < step.request
        if step.after_lease:
            over_s = self._struck_s + _PAST_A_LEASE * stage.crew.cell.lease_s
            stage.aborted.wait(over_s - time.monotonic())
        if not step.fault:
            self._misbehave(number, step)
            return
        drawn = FAULTS[step.fault]
        if drawn.takes_the_host:
            self._heal(None)
        with contextlib.ExitStack() as scope:
            taken = scope.enter_context(self._logged(number, step.fault, step.at))
            call = scope.enter_context(self._struck(number, step, taken))
            if not drawn.lasts:
                customer.reply(call)
            elif not step.lasts:
                customer.go_on()
            else:
                self._in_force.append((number + step.lasts, scope.pop_all()))

    def _misbehave(self, number: int, step: Step) -> None:
        customer = self._customer
        if not step.send:
            customer.go_on(customer.position + 1)
            return
        how = MISBEHAVIOURS[step.send]
        with self._logged(number, step.send) as taken:
            request = how.request(customer)
            rig = step.send if how.own_worker else ""
            with self._seated(self._stage.seats.take(step.host, rig, **how.options)) as seat:
                call = customer.send(request, seat)
            self._sent(step.send, call, taken)
            replies = [customer.reply(call)]
            if replies[0] and (sequel := how.then(customer)):
                replies.append(customer.ask(sequel, seat if how.own_worker else None))
            if all(reply and reply.status == "refused" for reply in replies):
                taken["refused"] = True

    def _sent(self, name: str, call: Pending, taken: dict[str, Any]) -> None:
        """The proof of a misbehaviour is that a worker has the request."""
        taken["worker"] = call.worker.name
        self._stage.crew.trial.fault(name, call.worker.name, call.began_ns, run=taken["run"])

    @contextlib.contextmanager
    def _logged(self, number: int, name: str, at: str = "") -> Iterator[dict[str, Any]]:
        """A step that does not land spoils nothing: the run goes on with its next."""
        stage, drawn = self._stage, FAULTS.get(name)
        ends_leases = bool(drawn and drawn.ends_leases)
        run, missed = self._customer.run, "the trial ended first"
        taken = stage.log(run=run, step=number, name=name, at=at, ends_leases=ends_leases)
        try:
            yield taken
            missed = ""
        except Unsupported as lack:
            missed = stage.left_out[name] = str(lack)
        except Missed as miss:
            missed = str(miss)
        finally:
            stage.close(taken, missed)

    @contextlib.contextmanager
    def _seated(self, seat: Seat) -> Iterator[Seat]:
        try:
            yield seat
        except CallFailed as error:
            if seat.worker:
                raise
            seat.spoilt = True
            raise Missed(f"its worker could not open: {error.raised}") from None
        finally:
            seat.taken = False

    @contextlib.contextmanager
    def _struck(self, number: int, step: Step, taken: dict[str, Any]) -> Iterator[Pending]:
        stage, customer, drawn = self._stage, self._customer, FAULTS[step.fault]
        fault = drawn.make(**step.settings)
        with contextlib.ExitStack() as scope:
            seat = scope.enter_context(self._seated(stage.seats.take(step.host, drawn.rig, fault)))
            call = self._stand(number, step, seat)
            scope.callback(customer.reply, call)
            scope.callback(seat.site.release)
            if call.method == "release" and not drawn.hits_operators:
                raise Missed("the request was an operator's")
            if drawn.stands and "lock" in BACKENDS[stage.crew.cell.backend][1]:
                # Stopped in the middle of another run's write, it would stop every run.
                for other in list(call.worker.pending.values()):
                    other.ends_within(0 if other is call else stage.patience_s)
            if hits_every_run(fault):
                scope.enter_context(stage.whole_store())
                customer.has_the_store = True
                scope.callback(setattr, customer, "has_the_store", False)
            taken |= {"worker": call.worker.name, "from_ns": stage.now_ns()}
            taken |= {"in_recovery": True} if call.method in ("recover", "release") else {}
            detail = {"run": customer.run, "point": step.at}
            aim = Aim(seat.site, target_of(call.worker), step.fault, None, detail)
            try:
                with fault.strike(aim):
                    self._struck_s = time.monotonic()
                    if not drawn.stands:
                        seat.site.release()
                    yield call
            except Missed:
                if seat.rig and seat.site.hold is None and not call.ends_within(stage.patience_s):
                    seat.close()  # what the fault left in force ends with its saboteur
                seat.spoilt = bool(seat.rig)
                raise

    def _stand(self, number: int, step: Step, seat: Seat) -> Pending:
        """Send the step's request until it stands at its point, or has got past it."""
        customer = self._customer
        requests: Iterable[Request] = customer.requests()
        if step.send:
            requests = [MISBEHAVIOURS[step.send].request(customer)]
        for request in requests:
            call = customer.send(request, seat, step.at)
            if step.send:
                with self._logged(number, step.send) as taken:
                    self._sent(step.send, call, taken)
            hold = call.holds[step.at]
            call.within(lambda: call.stands or call.done, self._stage.patience_s)  # noqa: B023
            if call.stands and not call.done:
                seat.site.hold = hold
                return call
            hold.waive()
            if not (reply := customer.reply(call)) or reply.status != "refused":
                break
        raise Missed("no request came to the point")
