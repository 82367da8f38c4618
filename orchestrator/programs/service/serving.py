"""Load on a user's service. The generators run beside the orchestrator, as its receiver does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.programs.service.crew import ServiceCrew
from resumebench.orchestrator.programs.serving import Servers
from resumebench.scenarios.service.description import PACKAGES


class Replicas(Servers):
    packages = (*PACKAGES, "geventhttpclient>=2.6.2")
    crew: ServiceCrew

    def __init__(self, crew: ServiceCrew) -> None:
        self.crew, self._deployment = crew, crew.deployment
        self.generate_on = [crew.lab.fleet.local_agent()]
        # The front is told of the node's time for each order.
        self._node_ms, crew.arm = crew.arm.node_ms, replace(crew.arm, node_ms=0)
        self.workers = crew.workers("client", crew.hosts)

    def expect(self, runs: list[str], among_others: bool) -> list[str]:
        told = self._deployment.ask(
            "expect", runs=runs, node_ms=self._node_ms, among_others=among_others
        )
        self.urls = told["urls"]
        return list(told["names"])

    def destination(self, generator: Connection) -> Message:
        service = self._deployment.service.model_dump(mode="json")
        folder = str(self._deployment.file.resolve().parent)
        arguments = [service, folder, self._deployment.shared.allow_hosts, self.urls]
        client = ["resumebench.scenarios.service.load_client:LoadClient", arguments]
        return {"client": client, "linger_s": self.crew.arm.timeout_s / 2}

    def replace(self, place: int) -> None:
        """The kill has started it again."""

    def drain(self, notes: Mapping[str, Any]) -> int:
        self._deployment.ask("learn", notes=notes)
        if self.crew.trial.faults:
            self.crew.await_own_recovery()
        self.crew.settle(self._deployment.service.settle_s)
        return int(self._deployment.ask("be_alone"))
