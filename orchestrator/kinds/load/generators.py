"""The Locust processes of a run: one alone, or a master and its workers across the hosts."""

import queue
import time
from collections.abc import Sequence

from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.environments import Environment, interpreter
from resumebench.hosts.host import Endpoint
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab import Lab

# A range, because the newest no longer runs on Python 3.10, which a host may have.
LOCUST = "locust>=2.40,<2.49"

START_S = 120
_LOOK_FOR_DEATHS_S = 0.5


class Generators:
    """Kept from trial to trial, since Locust is slow to start. They end with the agents."""

    def __init__(self, lab: Lab, places: Sequence[Connection], packages: Sequence[str]) -> None:
        environment = Environment((LOCUST, *packages), apart=True)
        self.places = places  # where each generator runs
        self._processes: list[Process] = []
        self.ticks: dict[int, Message] = {}  # the latest word of each on the load under way
        self.pythons = {}
        for connection in dict.fromkeys(places):
            lab.progress(f"preparing Locust on {connection.host.name}")
            self.pythons[connection] = interpreter(connection, environment).python

    def start(self, lab: Lab) -> None:
        """Unless all are running."""
        if self._processes and not any(process.ended for process in self._processes):
            return
        self.stop()
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        try:
            self._leader = self._assemble(lab)
            self.version: str = self._next("assembled", time.monotonic() + START_S)["version"]
        except BaseException:
            self.stop()
            raise

    def send(self, plans: Sequence[Message]) -> None:
        """Give each generator its plan."""
        self.ticks.clear()
        for number, plan in enumerate(plans):
            self._leader.send({"number": number, "plan": plan})

    def reports(self, timeout_s: float) -> list[Message]:
        deadline_s = time.monotonic() + timeout_s
        reports = [self._next("report", deadline_s) for _ in self.places]
        for report in reports:
            if "failure" in report:
                raise self._leader.failure(f"could not send its plan: {report['failure']}")
        return sorted(reports, key=lambda report: report["number"])

    def stop(self) -> None:
        while self._processes:
            self._processes.pop().discard()

    def _assemble(self, lab: Lab) -> Process:
        first = self.places[0]
        if len(self.places) == 1:
            return self._spawn(first, "local")
        address = first.host.private_address
        master = self._spawn(first, "master", address, len(self.places))
        listening = Endpoint(address, master.wait_until_ready(START_S)["port"])
        for number, place in enumerate(self.places):
            self._spawn(place, "worker", number, *lab.fleet.route(place, listening, at=first))
        return master

    def _spawn(self, place: Connection, role: str, *arguments: object) -> Process:
        command = ["resumebench.hosts.locust.node", role, *map(str, arguments)]
        python, leads = self.pythons[place], role != "worker"
        process = place.spawn_module(f"locust {role}", *command, python=python, channel=leads)
        process.on_event = self._hear
        self._processes.append(process)
        return process

    def _hear(self, event: Message) -> None:
        if event["event"] == "tick":
            self.ticks[event["number"]] = event
        else:
            self._events.put(event)

    def _next(self, wanted: str, deadline_s: float) -> Message:
        while time.monotonic() < deadline_s:
            for process in self._processes:
                if process.ended:
                    raise process.failure(process.how_it_ended())
            try:
                event = self._events.get(timeout=_LOOK_FOR_DEATHS_S)
            except queue.Empty:
                continue
            if event["event"] == wanted:
                return event
        raise self._processes[0].failure(f'did not send "{wanted}" in time')
