"""The workers of a trial whose subject is a service. Each is a client of one replica."""

from typing import Any

from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab.calls import Hold, Pending
from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.service.deployment import Deployment
from resumebench.orchestrator.lab.trial import Ledger, Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.secrets import redact

_REQUESTS = frozenset({"start", "resume", "recover", "inspect"})
QUIET_S = 0.2  # without an effect, before a trial ends


class Caller(Worker):
    """It has no process of its own: its calls are threads of the deployment's front."""

    def __init__(self, crew: "ServiceCrew", replica: int, ledger: Ledger) -> None:
        self.deployment, self.replica = crew.deployment, replica
        self.holds: list[Hold] = []
        self._crew = crew
        super().__init__(self.deployment.front.process, ledger, listens=False)

    def call(self, method: str, **how: Any) -> Pending:
        if method in _REQUESTS:
            self._crew.revive()
            how["replica"] = self.replica = self.deployment.reachable(self.replica)
            self.host = self.deployment.host_of(self.replica).host.name
        return super().call(method, **how)

    def hold(self, point: str, **how: Any) -> Hold:
        self.holds.append(hold := super().hold(point, **how))
        return hold


class ServiceCrew(Crew):
    def __init__(self, lab: Lab, cell: Cell, trial: Trial) -> None:
        super().__init__(lab, cell, trial)
        self.deployment = Deployment.of(lab, cell)
        self.exits: list[str] = []  # how replicas ended that nobody had killed
        self.others: list[str] = []  # requests to the receiver that are no effect
        self._callers: list[Caller] = []

    def workers(
        self, role: str, count: int, first_host: int = 0, *, fresh: bool = False, **changes: Any
    ) -> list[Worker]:
        """Dealt to the replicas in turn."""
        made = [Caller(self, first_host + n, self.lab.ledger) for n in range(count)]
        for caller in made:
            self._name(caller, role)
            self._workers[caller] = None
        self._callers += made
        self.deployment.callers += made
        return list(made)

    def revive(self) -> None:
        """A service may leave it to its supervisor to get over a fault."""
        for number in self.deployment.ended_unasked():
            self.exits.append(self.deployment.obituary(number))
            self.deployment.replicas[number].away = True
            self.deployment.ask("forget", replica=number)
            self.deployment.start([number])

    def control_failed_reads(self) -> None:
        """Ends a sound trial. A replica that exits with no fault to blame makes it void."""
        self.settle(QUIET_S)
        self.revive()
        if self.exits and not self.trial.faults:
            raise InstrumentError(f"{self.deployment.file}: with no fault, {self.exits[0]}")
        if self.exits:
            self.trial.measures["exits"] = len(self.exits)

    def settle(self, quiet_s: float) -> None:
        front = self.deployment.front
        seen = front.call("settle", quiet_s=quiet_s).value(front.timeout_s + quiet_s)
        clock, self.others = front.process.connection.clock, seen["others"]
        self.trial.measures.setdefault("requests", []).extend(
            [clock.from_host(at_ns) - self.trial.began_ns, run, redact(curl)]
            for at_ns, run, curl in seen["sent"]
        )

    def close(self, sound: bool) -> None:
        try:
            self.scope.close()
            for caller in self._callers:
                for hold in caller.holds:
                    hold.waive()
            if not sound and not self.deployment.front.process.ended:
                self.settle(QUIET_S)  # or what was held would count in the next trial
                for replica in self.deployment.replicas:
                    if replica.away:  # a fault was cut short; the next request revives it
                        replica.kill()
                        replica.away = False
        finally:
            for caller in self._callers:
                caller.abandon_calls("unanswered", "the trial ended first")
                caller.assign(None)
                self.deployment.callers.remove(caller)
