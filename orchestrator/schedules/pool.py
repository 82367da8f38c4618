"""Where the workers come from that take the steps of a schedule."""

import threading
from contextlib import AbstractContextManager
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.schedule import Step
from resumebench.orchestrator.faults.fault import Site
from resumebench.orchestrator.lab import Crew, Pending, Worker
from resumebench.orchestrator.workflow.client import Client

Noting = AbstractContextManager[dict[str, Any]]


class Pool:
    serves_one_run: bool  # so that a worker's other threads can be waited for

    def __init__(self, crew: Crew) -> None:
        self.crew = crew
        self.stopping = threading.Event()  # no more steps, but the runs under way are finished
        self._racers: list[Worker] = []

    def admit(self, client: Client) -> None:
        """Give a new run's client its senders."""
        raise NotImplementedError

    def take(self, client: Client, step: Step) -> AbstractContextManager[Site]:
        """A worker on the step's host, which is prepared for its fault or its requests."""
        raise NotImplementedError

    def striking(
        self, client: Client, step: Step, site: Site, call: Pending | None
    ) -> AbstractContextManager[None]:
        """Around the time for which the step's fault is in force."""
        raise NotImplementedError

    def hand_over(self, client: Client) -> None:
        """From now on the run's requests come from the workers that will recover it."""

    def recover(self, client: Client) -> bool:
        """All is healed. Says whether the run came to rest: finished, or in doubt for good."""
        raise NotImplementedError

    def noting(self, client: Client, number: int, name: str, at: str = "") -> Noting:
        """Around a step, which raises Missed if it does not land. Gives a place for notes on it."""
        raise NotImplementedError

    def racers(self, count: int, first_host: int) -> list[Worker]:
        self._racers = self._racers[:count]
        if lacking := count - len(self._racers):
            self._racers += self.crew.workers(Role.RACER, lacking, first_host + len(self._racers))
        return self._racers
