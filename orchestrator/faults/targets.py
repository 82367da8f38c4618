"""What a fault can kill or pause."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from resumebench.orchestrator.lab import Lab, Missed, Worker
from resumebench.scenarios.subjects.interface import Unsupported

# Waits until what was ordered has happened, and says when. Raises Missed if it has not.
Proof = Callable[[], int]


class Target(Protocol):
    """Each method gives an order for now, or for an instant, and does not wait."""

    name: str

    def kill(self, at_ns: int | None) -> Proof: ...

    def pause(self, at_ns: int | None) -> Proof: ...

    def unpause(self, at_ns: int | None) -> Proof: ...


class Workers:
    """Processes, which their agents signal by their own clocks."""

    def __init__(self, *workers: Worker, name: str = "") -> None:
        self.name = name or workers[0].name
        self._workers: Sequence[Worker] = workers

    def kill(self, at_ns: int | None) -> Proof:
        for worker in self._workers:
            worker.retire()
        sent = self._signal("SIGKILL", at_ns)

        def proof() -> int:
            sent_ns = sent()
            for worker in self._workers:
                status = worker.process.wait(worker.timeout_s)
                worker.process.connection.raise_if_lost()
                if status != -9:
                    raise Missed(f"{worker.name} {worker.process.how_it_ended()} before the kill")
                for pending in list(worker.pending.values()):
                    pending.wait()
            return sent_ns

        return proof

    def pause(self, at_ns: int | None) -> Proof:
        return self._signal("SIGSTOP", at_ns)

    def unpause(self, at_ns: int | None) -> Proof:
        return self._signal("SIGCONT", at_ns)

    def _signal(self, signal_name: str, at_ns: int | None) -> Proof:
        orders = {
            w: w.process.connection.submit(
                "signal", at_ns, name=w.process.name, signal_name=signal_name
            )
            for w in self._workers
        }

        def sent(worker: Worker) -> int:
            connection = worker.process.connection
            if (sent_ns := connection.reply_to(orders[worker], at_ns)) is None:
                raise Missed(f"{worker.name} had ended before the {signal_name}")
            return connection.clock.from_host(sent_ns)

        return lambda: max(map(sent, self._workers))


class Container:
    """A Docker host with all that is in it. Once it is seen to be dead, it is replaced."""

    def __init__(self, lab: Lab, host: int) -> None:
        self._fleet = lab.fleet
        self._connection = lab.fleet.connections[host]
        self.name = self._connection.host.name

    def kill(self, at_ns: int | None) -> Proof:
        if at_ns:
            raise Unsupported("a container cannot be killed at a set instant")
        self._fleet.kill(self._connection)
        killed_ns = time.monotonic_ns()
        self._fleet.reconnect(self._connection)
        return lambda: killed_ns

    def pause(self, at_ns: int | None) -> Proof:
        raise Unsupported("a paused container would lose its agent")

    unpause = pause
