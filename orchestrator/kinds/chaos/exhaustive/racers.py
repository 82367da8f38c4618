"""Two real racers at one question of one run, moved a step at a time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.kinds.chaos.exhaustive import FREEZE, KILL, RUN_ON, SEND
from resumebench.analysis.points import Point
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.exhaustive.moves import Move, Passed, Stance, Touch
from resumebench.orchestrator.lab import Crew, Missed, Pause, Pending, Worker
from resumebench.orchestrator.lab.targets import Target
from resumebench.orchestrator.workflow.client import PAST_A_LEASE, Client

# No lease runs out by itself, and none is renewed: each end of one is a move of the search.
_ENDLESS_LEASE_S = 3600
_BLOCKED_S = 2  # an operation that takes longer is waiting for the other racer
_LOOK_S = 0.002
_EFFECTS = Touch("wrote", frozenset(["the effects"]))


@dataclass
class Habits:
    """What the orders of one search have shown of its subject."""

    parker_races: bool = False  # for it goes on with the run itself, whoever gets the answer
    # By the steps that a racer has taken: how it stood then, after a long look.
    stances: dict[frozenset[str], set[Stance]] = field(default_factory=dict)


@dataclass
class _Racer:
    worker: Worker
    call: Pending | None = None
    taken: set[str] = field(default_factory=set)
    frozen: Target | None = None
    killed: bool = False
    has_written: bool = False  # it takes a write to get a lease

    def pauses(self) -> dict[str, Pause]:
        pauses = list(self.call.pauses.items()) if self.call else []
        return {point: pause for point, pause in pauses if not pause.waived}

    def stance(self) -> Stance:
        if not self.call:
            return Stance(frozenset([SEND]))
        if self.killed or self.call.done:
            return Stance(ended=True)
        return Stance(frozenset(self.pauses()))


class Racers:
    def __init__(
        self, crew: Crew, cell: ChaosCell, question: int, habits: Habits, fresh: bool = False
    ) -> None:
        """Takes a new run as far as that question, which is counted from 0."""
        self._crew, self._habits = crew, habits
        self._in_workers = "workers" in crew.arm.abilities
        if crew.arm.gate == "resumegate":
            crew.arm = crew.arm.told(stepwise=True, lease_s=_ENDLESS_LEASE_S)
        crew.trial.keys_by_run = True
        self._client = Client.begin(crew, cell.workflow_in(crew.lab))
        self._parker = crew.worker("parker", fresh=fresh)
        self._asked = self._client.park(self._parker, question + 1)
        self._fired_before = len(crew.trial.emissions)
        workers = crew.workers(Role.RACER, 2, fresh=fresh)
        if habits.parker_races:
            workers[0], self._parker = self._parker, workers[0]
            workers[0].name, self._parker.name = self._parker.name, workers[0].name
        self._racers = [_Racer(worker) for worker in workers]
        crew.scope.callback(self._let_go)
        self.leases: str | None = None
        if "lease_table" in self._parker.methods:
            key = ("leases", cell.subject)
            self.leases = crew.lab.once(key, lambda: self._parker.call("lease_table").value())
        self.lease_s = crew.arm.lease_s
        # How long a racer that is asleep is given to come to a point by itself.
        self.wake_s = self.lease_s / 4 + crew.arm.node_ms / 1000

    @property
    def parker_acted(self) -> bool:
        fired = list(self._crew.trial.emissions)[self._fired_before :]
        return any(emission.worker == self._parker.name for emission in fired)

    def take(self, move: Move, expected: Sequence[Stance | None]) -> Passed:
        racer, emissions = self._racers[move.racer], self._crew.trial.emissions
        before, touches = len(emissions), list[Any]()
        if move.step == KILL:
            self._kill(racer)
        elif move.step == FREEZE:
            self._freeze(racer)
        elif move.step == RUN_ON:
            self._run_on()
        else:
            self._step(racer, move.step)
        # Behind the gate a racer can notice the other only in a step of its own.
        for place in [move.racer] if self.leases else [move.racer, 1 - move.racer]:
            touches += self._await_rest(self._racers[place], expected[place])
        if all(not r.stance().standing for r in self._racers):
            touches += self._await_anyone()
        fired = len(emissions) > before
        known = self._as_touches(move, touches, fired)
        for one in self._racers if known is None else [racer]:
            one.has_written |= known is None or any(touch.how == "wrote" for touch in known)
        return Passed([one.stance() for one in self._racers], known, fired)

    def send_unpaused(self) -> None:
        """One racer alone gets the answer."""
        self._client.answer(self._racers[1].worker, self._asked).wait()

    def finish(self) -> None:
        """A careful client brings the run to its end."""
        self._let_go()
        struck = any(racer.killed for racer in self._racers)
        self._run_on()
        if struck:
            self._crew.await_own_recovery()
        self._client.finish(self._parker, first_look=Role.WITNESS)

    def _step(self, racer: _Racer, step: str) -> None:
        self._thaw(racer)
        racer.taken.add(step)
        if step == SEND:
            request = self._client.answering(self._asked, role=Role.RACER)
            racer.call = self._client.send(
                request, racer.worker, stepwise="before " if self.leases else ""
            )
            return
        racer.pauses()[step].waive()
        if not self.leases and (point := Point.parse(step)).side == "before":
            call, end = racer.call, str(point._replace(side="after"))
            assert call
            call.within(lambda: end in call.points or call.done, _BLOCKED_S)

    def _await_rest(self, racer: _Racer, expected: Stance | None) -> list[Any]:
        """Until no thread of it is at work. The first time that a racer stands so, it is watched
        for longer, since a thread that is asleep may be about to wake."""
        call, touches = racer.call, []
        if not call or racer.killed or racer.frozen:
            return []
        if expected:

            def as_expected() -> bool:
                return call.done or (
                    not expected.ended and expected.standing <= set(racer.pauses())
                )

            call.within(as_expected, 4 * self.wake_s + _BLOCKED_S)
        seen = self._habits.stances.setdefault(frozenset(racer.taken), set())
        while True:
            if self._in_workers:
                touches += _rest(racer.worker)
            stance = racer.stance()
            whole = not any(stance.standing < other.standing for other in seen)
            if stance.ended or stance == expected or (stance.standing and stance in seen and whole):
                break
            if not call.within(lambda: racer.stance() != stance, self.wake_s):  # noqa: B023
                seen.add(stance)
                break
        if stance.ended:
            call.wait()
            call.waive_all()
        return touches

    def _await_anyone(self) -> list[Any]:
        """Nothing is paused, so whoever is waiting is waiting for time to pass."""
        waiting = [racer for racer in self._racers if not racer.stance().ended]
        if not waiting or not self._within(lambda: any(r.stance() != Stance() for r in waiting)):
            return []
        return [touch for racer in waiting for touch in self._await_rest(racer, None)]

    def _as_touches(self, move: Move, told: list[Any], fired: bool) -> tuple[Touch, ...] | None:
        if not self.leases or move.step == RUN_ON or any(how == "unknown" for how, _ in told):
            return None
        return (*(Touch(how, frozenset(tables)) for how, tables in told), *[_EFFECTS] * fired)

    def _kill(self, racer: _Racer) -> None:
        self._thaw(racer)
        target = self._crew.target(racer.worker)
        racer.killed = True
        self._note("SIGKILL", racer, target.kill(None)())
        if self.leases and racer.has_written:
            self._parker.call("end_lease", run=self._client.run).value()

    def _freeze(self, racer: _Racer) -> None:
        if self.leases:
            self._parker.call("end_lease", run=self._client.run).value()
            self._note("lease ran out", racer, time.monotonic_ns())
            return
        racer.frozen = self._crew.target(racer.worker)
        self._note("SIGSTOP", racer, racer.frozen.freeze(None)())
        time.sleep(PAST_A_LEASE * self.lease_s)

    def _thaw(self, racer: _Racer) -> None:
        if target := racer.frozen:
            racer.frozen = None
            self._crew.trial.fault("SIGCONT", racer.worker.name, target.thaw(None)())

    def _note(self, fault: str, racer: _Racer, at_ns: int) -> None:
        point = min(racer.pauses(), default="")
        self._crew.trial.fault(fault, racer.worker.name, at_ns, point=point)

    def _let_go(self) -> None:
        for racer in self._racers:
            self._thaw(racer)
            if racer.call and not racer.killed:
                racer.call.waive_all()

    def _run_on(self) -> None:
        """A racer that never replies is ended, as by a client that gives up."""
        self._let_go()
        sent = [racer for racer in self._racers if racer.call]
        self._within(lambda: all(racer.stance().ended for racer in sent))
        for racer in sent:
            if not racer.stance().ended:
                if not self._in_workers:
                    raise Missed(f"{racer.worker.name} got no reply, with nothing paused")
                self._kill(racer)

    def _within(self, happened: Callable[[], bool]) -> bool:
        until_s = time.monotonic() + 3 * self.lease_s + 3 + self.wake_s
        while not happened() and time.monotonic() < until_s:
            time.sleep(_LOOK_S)
        return happened()


def _rest(worker: Worker) -> list[Any]:
    """What the worker has touched since it was last at rest."""
    found = worker.rest(worker.timeout_s).value(2 * worker.timeout_s)
    if not found["at_rest"]:
        raise Missed(f"{worker.name} was still at work after {worker.timeout_s:g} s (timeout_s)")
    return list(found["touches"])
