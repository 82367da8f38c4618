"""What a fault can kill or freeze."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Missed
from resumebench.orchestrator.lab.worker import Worker
from resumebench.scenarios.subjects.interface import Unsupported

# Waits until what was ordered has happened, and says when. Raises Missed if it has not.
Proof = Callable[[], int]
# When SIGTERM was sent, and what waits for the end and says when SIGKILL was, if it took one.
Termination = tuple[int, Callable[[], int | None]]


class Target(Protocol):
    """Each method gives an order for now, or for an instant, and does not wait."""

    name: str

    def kill(self, at_ns: int | None) -> Proof: ...

    def freeze(self, at_ns: int | None) -> Proof: ...

    def thaw(self, at_ns: int | None) -> Proof: ...

    def terminate(self, grace_s: float) -> Termination: ...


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

    def freeze(self, at_ns: int | None) -> Proof:
        return self._signal("SIGSTOP", at_ns)

    def thaw(self, at_ns: int | None) -> Proof:
        return self._signal("SIGCONT", at_ns)

    def terminate(self, grace_s: float) -> Termination:
        for worker in self._workers:
            worker.retire()
        sent_ns = self._signal("SIGTERM", None)()
        killed_at = self._signal("SIGKILL", sent_ns + int(grace_s * 1e9))

        def await_end() -> int | None:
            statuses = [w.process.wait(grace_s + w.timeout_s) for w in self._workers]
            with contextlib.suppress(Missed):  # another fault's kill came first
                return killed_at() if -9 in statuses else None
            return None

        return sent_ns, await_end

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

    def freeze(self, at_ns: int | None) -> Proof:
        raise Unsupported("a frozen container would lose its agent")

    thaw = freeze

    def terminate(self, grace_s: float) -> Termination:
        raise Unsupported("a container is killed; its workers can be terminated")
