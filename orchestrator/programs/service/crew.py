"""The workers of a trial whose program is a service. Each is a client of one replica."""

import contextlib
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from resumebench.analysis.measures import Check, Requests
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.probes import Family
from resumebench.analysis.rules.table import judgements
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab import Arm, Crew, Lab, Missed, Pause, Pending, Trial, Worker
from resumebench.orchestrator.lab.targets import Proof, Target, Termination
from resumebench.orchestrator.programs.service.pool import Pool
from resumebench.orchestrator.programs.service.replicas import Replica
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_REQUESTS = frozenset({"start", "resume", "recover", "inspect", "message"})
QUIET_S = 0.2  # without an effect, before a trial ends
_WITHOUT_RECOVERY = (Family.RACE, Family.DUPLICATE, Family.CONSENT)


class Caller(Worker):
    """It has no process of its own: its calls are threads of the deployment's front."""

    def __init__(self, crew: "ServiceCrew", replica: int) -> None:
        self.deployment, self.replica = crew.deployment, replica
        self._crew = crew
        super().__init__(self.deployment.front.process, crew.lab.ledger, listens=False)

    def call(self, method: str, **how: Any) -> Pending:
        if method in _REQUESTS:
            self._crew.revive()
            how["replica"] = self.replica = self.deployment.reachable(self.replica)
            self.host = self.deployment.host_of(self.replica).host.name
        return super().call(method, **how)

    def has_made(self, call: int | None) -> bool:
        return call in self.sent or call in self.pending

    def standing(self) -> list[Pause]:
        return [pause for call in list(self.pending.values()) if (pause := call.paused_at)]


class ServiceCrew(Crew):
    def __init__(self, pool: Pool, lab: Lab, arm: Arm, trial: Trial) -> None:
        super().__init__(lab, replace(arm, own_store=False), trial)
        self._pool, self.deployment = pool, pool.take()
        self._has_deployment = True
        trial.began_ns = time.monotonic_ns()  # its wait in the queue is no part of it
        self.use_own_store(self.deployment.store)
        self.exits: list[str] = []  # how replicas ended that nobody had killed
        self.others: list[str] = []  # requests to the receiver that are no effect
        self.quiet_s = QUIET_S  # before it concludes
        self._callers: list[Caller] = []
        self._requests: list[tuple[int, str, str]] = []
        self._watched_since_ns = 0  # when it last began to wait for the service's own recovery

    @property
    def folder(self) -> str:
        return self.deployment.folder

    @property
    def hosts(self) -> int:
        return self.deployment.service.replicas

    def workers(self, role: str, count: int, first_host: int = 0, **how: Any) -> list[Worker]:
        """Dealt to the replicas in turn."""
        shared = self._pool.shared
        self.deployment.tune(
            mood=self.arm.options.get("model_mood", ""),
            linger_s=shared.linger_s,
            slowest_s=shared.slowest_s,
            sticks=shared.sticks,
            questions=shared.questions,
        )
        made = [Caller(self, first_host + n) for n in range(count)]
        for caller in made:
            self._name(caller, role)
            self._workers[caller] = None
        self._callers += made
        self.deployment.callers += made
        return list(made)

    def target(self, worker: Worker) -> Target:
        assert isinstance(worker, Caller)
        return _ReplicaOf(worker)

    def dismiss(self, worker: Worker) -> None:
        """Callers share one process."""

    def revive(self) -> None:
        """A service may leave it to its supervisor to get over a fault."""
        for number in self.deployment.ended_unasked():
            self.exits.append(self.deployment.obituary(number))
            self.deployment.replicas[number].away = True
            self.deployment.restart(number)

    def await_own_recovery(self, has_had_a_lease: bool = False) -> None:
        service = self.deployment.service
        longest_s = service.settle_s if has_had_a_lease else service.recover_s
        self._watched_since_ns = time.monotonic_ns()
        time.sleep(min(service.recover_s, longest_s))
        self.deployment.front.await_rest()

    def settle(self, quiet_s: float = QUIET_S) -> None:
        front = self.deployment.front
        clock, since_ns = front.process.connection.clock, self._quiet_since_ns()
        settling = front.call(
            "settle", quiet_s=quiet_s, since_ns=since_ns and clock.to_host(since_ns)
        )
        seen = settling.value(front.timeout_s + quiet_s)
        self.others = seen["others"]
        for at_ns, run, curl in seen["sent"]:
            self._requests.append((clock.from_host(at_ns) - self.trial.began_ns, run, redact(curl)))
        self.trial.note(Requests(requests=self._requests))

    def conclude(self) -> None:
        """A replica that exits with no fault to blame makes the trial void."""
        self.settle(self.quiet_s)
        self.revive()
        self._excuse_late_work()
        if self.exits and not self.trial.faults:
            raise InstrumentError(f"{self.deployment.file}: with no fault, {self.exits[0]}")
        if self.exits:
            self.trial.note(Requests(exits=len(self.exits)))
        if self._probe().startswith(_WITHOUT_RECOVERY):
            self._await_afterthoughts()

    def await_overdue(self, runs: Collection[str]) -> None:
        """Watch these runs for longer than `recover_s`. If the service goes on with one after all,
        the trial cannot be judged."""
        trial, deployment = self.trial, self.deployment
        events = [fault.at_ns for fault in trial.faults] or [call.ended_ns for call in trial.calls]
        fired = len(trial.emissions)
        last = {call.run: call.state for call in trial.calls if call.run in runs and call.state}

        def has_moved() -> bool:
            for run, before in last.items():
                read = deployment.front.call("glance", name=run, replica=deployment.reachable(0))
                now = read.wait().state
                if now and (now.status, now.questions) != (before.status, before.questions):
                    return True
            return len(trial.emissions) > fired

        struck_ns = trial.began_ns + min(events)
        healed_ns = max(trial.began_ns + max(events), self._watched_since_ns)
        if why := self._pool.shared.overdue.watch(struck_ns / 1e9, healed_ns / 1e9, has_moved):
            trial.note(Check(unjudged=why))
            self.settle()

    def _await_afterthoughts(self) -> None:
        """A timer may pay for a no or a second answer. The trial stays open for `recover_s` to
        count that, while the next one has the replicas: these probes come last, and kill none."""
        trial = self.trial
        if self._pool.shared.linger_s or any(caller.pending for caller in self._callers):
            return  # each request has waited as long, or close() has one to end
        self._give_back()
        last_ns = trial.began_ns + max((call.ended_ns for call in trial.calls), default=0)
        time.sleep(max(0, last_ns / 1e9 + self.deployment.service.recover_s - time.monotonic()))

    def _give_back(self) -> None:
        if self._has_deployment:
            self._has_deployment = False
            self._pool.give_back(self.deployment)

    def _probe(self) -> str:
        return Check.of(self.trial.so_far("")).probe

    def _excuse_late_work(self) -> None:
        """A queue or a lease may be slower than the file says, which is no fault of the service."""
        trial, overdue = self.trial, self._pool.shared.overdue
        if not (trial.faults and overdue.limit_s) or self._probe() in ("", Family.EXPLORE):
            return
        runs = {call.run for call in trial.calls if call.run}
        whole = (trial.so_far(run).model_copy(update={"faults": trial.faults}) for run in runs)
        found = [judgement for history in whole for judgement in judgements(history)]
        # A mere refusal may come from a lock, which will expire and let the answer in again.
        doubts = [Outcome.IN_DOUBT] * ("only replies" in self.arm.abilities)
        stuck = {j.run for j in found if j.outcome in (Outcome.LOST, Outcome.STRANDED, *doubts)}
        if stuck:
            self.await_overdue(stuck)

    def _quiet_since_ns(self) -> int | None:
        """The wait for its own recovery counts as quiet, if only reads have been sent since."""
        trial = self.trial
        stirs = [call.ended_ns for call in trial.calls if call.method != "inspect"]
        stirs += [fault.at_ns for fault in trial.faults]
        since_ns = self._watched_since_ns
        return since_ns if since_ns > trial.began_ns + max(stirs, default=0) else None

    def close(self, sound: bool) -> None:
        try:
            self.scope.close()
            for caller in self._callers:
                for call in list(caller.pending.values()):
                    call.waive_all()
            if not sound and self._has_deployment and not self.deployment.front.process.ended:
                self.settle()  # or what was paused would count in the next trial
                for replica in self.deployment.replicas:
                    if replica.away:  # a fault was cut short; the next request revives it
                        replica.kill()
                        replica.away = False
        finally:
            for caller in self._callers:
                caller.abandon_calls("unanswered", "the trial ended first")
                caller.assign(None)
                self.deployment.callers.remove(caller)
            self._give_back()


class _ReplicaOf:
    """The replica that has come to the point where a caller's request is paused, or else the one
    that the caller talks to. Once it is seen to be dead, it is started again."""

    def __init__(self, caller: Caller) -> None:
        self._deployment = deployment = caller.deployment
        self._number = caller.replica % deployment.service.replicas
        self._pauses = caller.standing()
        for pause in self._pauses[-1:]:
            self._number = deployment.ask("standing_at", point=pause.point, replica=self._number)
        self.name = f"replica {self._number + 1}"

    def kill(self, at_ns: int | None) -> Proof:
        def kill() -> int:
            time.sleep(max(0, (at_ns or 0) - time.monotonic_ns()) / 1e9)
            killed_ns = self._prove(self._take_away().kill(), "kill")
            self._deployment.ask("forget", replica=self._number)
            for pause in self._pauses:
                pause.release(fail=True)  # what the receiver or the relay kept back never arrives
            return killed_ns

        timer = ThreadPoolExecutor(1)
        killing = timer.submit(kill)
        timer.shutdown(wait=not at_ns)

        def proof() -> int:
            killed_ns = killing.result()
            self._deployment.start([self._number])
            return killed_ns

        return proof

    def freeze(self, at_ns: int | None) -> Proof:
        stopped = self._take_away().freeze(lambda pid: self._deployment.ask("await_stop", pid=pid))
        frozen_ns = self._prove(stopped, "freeze")
        return lambda: frozen_ns

    def thaw(self, at_ns: int | None) -> Proof:
        replica = self._take_away()
        thawed_ns, replica.away = self._prove(replica.thaw(), "thaw"), False
        return lambda: thawed_ns

    def terminate(self, grace_s: float) -> Termination:
        replica = self._take_away()
        sent_ns = self._prove(replica.signal("SIGTERM"), "SIGTERM")
        self._deployment.front.let_notice()

        def replace_it() -> None:
            assert replica.process
            with contextlib.suppress(InstrumentError):
                replica.process.wait(grace_s)
            replica.kill()
            self._deployment.restart(self._number)

        return sent_ns, replace_it

    def _take_away(self) -> Replica:
        if not self._deployment.replicas:
            raise Unsupported("replicas that were already running are left alone")
        replica = self._deployment.replicas[self._number]
        replica.away = True
        return replica

    def _prove(self, landed: bool, what: str) -> int:
        if not landed:
            raise Missed(f"the {what} of {self.name} did not land")
        return time.monotonic_ns()
