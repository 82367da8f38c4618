"""Takes the steps of one run: sends its requests, and strikes and heals faults on the way."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence

from resumebench.analysis.history import Role
from resumebench.analysis.measures import Disturbances
from resumebench.analysis.schedule import ANSWERING, END, REPLIED, Moment, Schedule, Step
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.table import FAULTS, fault_of
from resumebench.orchestrator.lab import Crew, Missed, Pause, Pending, Worker, gather
from resumebench.orchestrator.schedules.dedicated import Dedicated
from resumebench.orchestrator.schedules.pool import Pool
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.orchestrator.schedules.write_orders import force
from resumebench.orchestrator.workflow.client import Client, Request, Senders
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN, Unsupported

_PAST_A_LEASE = 1.1
_LEAD_NS = 2_000_000
_MEETING_S = 5  # a racer that is at rest by then, and has not come, is waiting for another's lock
_LOOK_S = 0.005


def follow(schedule: Schedule, crew: Crew, workflow: Workflow, name: str = "") -> None:
    """Each run in turn, with workers of its own. The history calls their faults `name`."""
    crew.trial.note(Disturbances(schedule=schedule.as_json()))
    for steps in schedule.runs:
        pool = Dedicated(crew, schedule, steps)
        client = Client.begin(crew, workflow, expect=schedule.finish != "never")
        Interpreter(client, pool, name).follow(steps)


class Interpreter:
    def __init__(self, client: Client, pool: Pool, name: str = "") -> None:
        self._client, self._pool, self._crew, self._name = client, pool, pool.crew, name
        self._in_force: list[tuple[int, contextlib.ExitStack]] = []  # each until after that step
        self._struck_s = 0.0
        self._kept_back = False  # by a fault in force, so that it would be in vain to try again
        self._losers: list[Pending] = []  # racers that met a fault's victim, and have not ended
        pool.admit(client)

    def follow(self, steps: Sequence[Step]) -> bool:
        """Says whether the run came to rest."""
        client = self._client
        try:
            for number, step in enumerate(steps):
                if self._pool.stopping.is_set():
                    break
                later = (s.request for s in steps[number + 1 :] if s.request > step.request)
                self._take(number, step, until=next(later, END))
                self._heal(number)
                if client.blocked:
                    self._heal()
                    client.await_calls()
            if self._in_force and not self._kept_back:
                self._let_others_try()
        finally:
            self._heal()
        # A racer that lost may be refused, run the step too, or wait for whoever finishes the run.
        waiting = [call for call in self._losers if not call.unless_waiting(_MEETING_S)]
        at_rest = self._pool.recover(client)
        for call in waiting:
            call.unless_waiting(_MEETING_S)
            client.look(client.senders.next()[0])
        return at_rest

    def _heal(self, after_step: float = END) -> None:
        with contextlib.ExitStack() as due:  # so that an error in one leaves none in force
            for entry in [entry for entry in self._in_force if min(entry[0], END) <= after_step]:
                self._in_force.remove(entry)
                self._kept_back = False
                due.enter_context(entry[1])

    def _take(self, number: int, step: Step, until: int) -> None:
        client, points = self._client, [step.at] if step.at else []
        if step.at in list(Moment):
            request, point = client.workflow.place_of(Moment(step.at))
            points = [RECOVERY_BEGUN] * (step.at == Moment.RECOVERY) + [str(point)]
            step = step.model_copy(update={"request": request})
        if client.position < step.request and not self._kept_back:
            client.go_on(step.request)
            self._kept_back = bool(self._in_force) and client.position < step.request
        if step.after_lease:
            over_s = self._struck_s + _PAST_A_LEASE * self._crew.arm.lease_s
            self._pool.stopping.wait(over_s - time.monotonic())
        if step.fault and FAULTS[step.fault].takes_the_host:
            self._heal()
        noting = self._pool.noting(client, number, step.fault or step.send, step.at)
        with contextlib.ExitStack() as scope:
            notes = scope.enter_context(noting)
            client.by_ticket = not step.bare
            if step.fault:
                self._strike(number, step, points, until, scope, notes)
            elif step.send:
                self._send(step, scope, notes)
            elif step.racers:
                self._race(step, points, scope.enter_context(self._pool.take(client, step)))
            else:
                scope.enter_context(self._pool.take(client, step))
                client.go_on(client.position + 1)
        client.by_ticket = True

    def _send(self, step: Step, scope: contextlib.ExitStack, notes: dict[str, object]) -> None:
        client, send = self._client, SENDS[step.send]
        workers: list[Worker] = []
        if send.by_successors:
            self._pool.hand_over(client)
        for request in send.requests(client, **step.settings):
            if not (workers or send.by_successors):
                workers = [scope.enter_context(self._pool.take(client, step)).worker]
            reply = client.ask(request, workers)
            client.forget()  # the reply to such a request need not tell the run's state
            refused = reply is not None and reply.status == "refused"
            notes["worker"] = workers[0].name if workers else ""
            notes["refused"] = refused and notes.get("refused", True)
            if not reply:
                break

    def _strike(
        self,
        number: int,
        step: Step,
        points: list[str],
        until: int,
        scope: contextlib.ExitStack,
        notes: dict[str, object],
    ) -> None:
        """The fault is in force until `scope` ends."""
        client, crew, listed = self._client, self._crew, FAULTS[step.fault]
        site = scope.enter_context(self._pool.take(client, step))
        victim, call, start_ns, at_ns = site.worker, None, None, None
        detail: dict[str, object] = {} if self._pool.serves_one_run else {"run": client.run}
        if step.at == REPLIED:
            client.go_on(step.request + 1)
            detail["point"] = "finished" if client.position > END else "parked"
        elif step.at:
            victim, site.pause = self._stand(number, step, points, site, scope)
            call, detail["point"] = site.pause.call, site.pause.point
            assert call
            scope.callback(client.reply, call)
            scope.callback(site.release)
        elif step.at_ms is not None:
            start_ns = crew.next_instant(2) + _LEAD_NS
            at_ns, detail["at_ms"] = start_ns + int(step.at_ms * 1e6), step.at_ms
        scope.enter_context(self._pool.striking(client, step, site, call))
        notes |= {"worker": victim.name, "from_ns": time.monotonic_ns() - crew.trial.began_ns}
        notes["in_recovery"] = call is not None and call.method in ("recover", "release")
        aim = Aim(site, crew.target(victim), self._name or step.fault, at_ns, detail)
        scope.enter_context(fault_of(step).strike(aim))
        self._struck_s, stands = time.monotonic(), listed.stands or step.stays
        if not stands:
            site.release()
        if not step.at:
            requests = client.plain_requests()
            for request in itertools.takewhile(lambda _: client.position < until, requests):
                client.send(request, victim, at_ns=start_ns).wait()
                start_ns = None
        elif listed.lasts and step.lasts:
            self._in_force.append((number + step.lasts, scope.pop_all()))
        elif listed.lasts and step.for_s != 0:
            self._let_others_try()
        elif call and step.for_s is not None:
            call.ends_within(min(step.for_s, crew.arm.timeout_s))
        elif call and not stands:
            client.reply(call)

    def _let_others_try(self) -> None:
        """For longer than a lease, since a program may take the run up by itself."""
        self._client.by_ticket = True
        self._client.go_on()
        # After the wait, a search could not tell a worker that was displaced from a lease's end.
        if self._pool.serves_one_run or self._client.position <= END:
            self._pool.stopping.wait(self._struck_s + self._crew.arm.lease_s - time.monotonic())

    def _stand(
        self, number: int, step: Step, points: list[str], site: Site, scope: contextlib.ExitStack
    ) -> tuple[Worker, Pause]:
        """Send the step's request until it stands at one of the points, or has got past them."""
        client, alone = self._client, self._pool.serves_one_run
        if site.pause and site.pause.point in points:  # an earlier fault keeps it there
            return site.worker, site.pause
        if step.racers:
            return self._first_racer(step, points[-1], site, scope)
        requests = SENDS[step.send].requests(client) if step.send else client.requests()
        for request in itertools.islice(requests, 1 if step.send else None):
            if step.order and (pause := force(client, request, site.worker, step)):
                return site.worker, pause
            pauses = [Pause(p, settle=alone, expected=alone and p == points[-1]) for p in points]
            call = client.send(request, site.worker, pauses=pauses)
            if step.send:
                with self._pool.noting(client, number, step.send) as notes:
                    notes["worker"] = site.worker.name
            client.senders.wait(call, call.stands_or_ended)
            if (pause := call.paused_at) and not call.done:
                return site.worker, pause
            call.waive_all()
            reply = client.reply(call)
            if step.at in list(Moment) and not self._struck_s and reply and reply.status == "ok":
                raise Unsupported(f'the workflow never passes the point "{points[-1]}"')
            if not reply or (reply.status != "refused" and step.at != Moment.RECOVERY):
                break
        raise Missed(f'no request came to "{points[-1]}"')

    def _release_racers(
        self, step: Step, point: str, site: Site
    ) -> Iterator[tuple[Worker, Pending]]:
        """The worker that parked the run never races, so racers know of it only by the store."""
        client = self._client
        if not ((asked := client.state()) and asked.questions):
            raise Missed(f"the run never came to question {step.request}")
        workers = self._pool.racers(1 if step.threads else len(step.racers), site.host)
        request = client.answering(asked)
        how = {"meet": True} if point == ANSWERING else {}
        release_ns = self._crew.next_instant(len(step.racers))
        for worker, racer in zip(itertools.cycle(workers), step.racers):
            opposed = {"answer": not request.args["answer"]} if racer.opposes else {}
            answer = Request("resume", {**request.args, **how, **opposed}, Role.RACER)
            at_ns, pauses = release_ns + int(racer.after_ms * 1e6), [Pause(point)] if point else []
            yield worker, client.send(answer, worker, at_ns=at_ns, pauses=pauses)

    def _race(self, step: Step, points: list[str], site: Site) -> None:
        """At the step's point each racer waits for the others, so that no verdict rests on luck."""
        racers, calls = zip(*self._release_racers(step, "".join(points[-1:]), site), strict=True)
        for call in calls if points else ():
            call.unless_waiting(_MEETING_S, call.stands_or_ended)
        for call in calls if points else ():
            call.waive_all()
        gather(calls)
        self._client.forget(*calls)
        self._client.look(site.worker)
        self._client.senders = Senders(racers[0])

    def _first_racer(
        self, step: Step, point: str, site: Site, scope: contextlib.ExitStack
    ) -> tuple[Worker, Pause]:
        racers = list(self._release_racers(step, point, site))
        deadline_s = time.monotonic() + site.worker.timeout_s
        while not (standing := [(w, pause) for w, call in racers if (pause := call.paused_at)]):
            if not (running := [call for _, call in racers if not call.done]):
                raise Missed(f'no racer came to "{point}"')
            if time.monotonic() > deadline_s:
                running[0].wait(_LOOK_S)
            running[0].within(lambda: bool(running[0].paused_at), _LOOK_S)
        self._losers = [call for _, call in racers if call is not standing[0][1].call]
        self._client.forget(*self._losers)
        for call in self._losers:
            scope.callback(call.waive_all)
        return standing[0]
