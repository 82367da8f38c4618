"""What a fault can kill or pause."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab import Lab, Missed, Worker
from resumebench.orchestrator.lab.service.crew import Caller
from resumebench.orchestrator.lab.service.replicas import Replica
from resumebench.scenarios.subjects.interface import Unsupported

# Waits until what was ordered has happened, and says when. Raises Missed if it has not.
Proof = Callable[[], int]
# When SIGTERM was sent, and what waits for the end and says when SIGKILL was, if it took one.
Termination = tuple[int, Callable[[], int | None]]


class Target(Protocol):
    """Each method gives an order for now, or for an instant, and does not wait."""

    name: str

    def kill(self, at_ns: int | None) -> Proof: ...

    def pause(self, at_ns: int | None) -> Proof: ...

    def unpause(self, at_ns: int | None) -> Proof: ...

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

    def pause(self, at_ns: int | None) -> Proof:
        return self._signal("SIGSTOP", at_ns)

    def unpause(self, at_ns: int | None) -> Proof:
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

    def pause(self, at_ns: int | None) -> Proof:
        raise Unsupported("a paused container would lose its agent")

    unpause = pause

    def terminate(self, grace_s: float) -> Termination:
        raise Unsupported("a container is killed; its workers can be terminated")


class ServiceReplica:
    """The replica that has come to the point where a caller's request is held, or else the one that
    the caller talks to. Once it is seen to be dead, it is started again."""

    def __init__(self, caller: Caller) -> None:
        self._deployment, self._number = caller.deployment, caller.replica
        self._holds = [h for h in caller.holds if h.ack is not None and not h.waived]
        for hold in self._holds[-1:]:
            where = {"point": hold.point, "replica": caller.replica}
            self._number = self._deployment.ask("standing_at", **where)
        self.name = f"replica {self._number + 1}"

    def kill(self, at_ns: int | None) -> Proof:
        killed_ns = self._prove(self._take_away(at_ns).kill(), "kill")
        self._deployment.ask("forget", replica=self._number)
        for hold in self._holds:
            hold.release(fail=True)  # what the receiver or the relay held back never arrives

        def proof() -> int:
            self._deployment.start([self._number])
            return killed_ns

        return proof

    def pause(self, at_ns: int | None) -> Proof:
        stopped = self._take_away(at_ns).pause(lambda p: self._deployment.ask("await_stop", pid=p))
        paused_ns = self._prove(stopped, "freeze")
        return lambda: paused_ns

    def unpause(self, at_ns: int | None) -> Proof:
        replica = self._take_away(at_ns)
        thawed_ns, replica.away = self._prove(replica.unpause(), "thaw"), False
        return lambda: thawed_ns

    def terminate(self, grace_s: float) -> Termination:
        sent_ns = self._prove(self._take_away(None).signal("SIGTERM"), "SIGTERM")
        self._deployment.front.let_notice()
        return sent_ns, lambda: self._replace_after(grace_s)

    def _replace_after(self, grace_s: float) -> None:
        replica = self._take_away(None)
        assert replica.process
        with contextlib.suppress(InstrumentError):
            replica.process.wait(grace_s)
        replica.kill()
        self._deployment.ask("forget", replica=self._number)
        self._deployment.start([self._number])

    def _take_away(self, at_ns: int | None) -> Replica:
        if at_ns or not self._deployment.replicas:
            raise Unsupported("only a replica that was started for the run can be hit, at a point")
        replica = self._deployment.replicas[self._number]
        replica.away = True
        return replica

    def _prove(self, landed: bool, what: str) -> int:
        if not landed:
            raise Missed(f"the {what} of {self.name} did not land")
        return time.monotonic_ns()


def target_of(worker: Worker) -> Target:
    return ServiceReplica(worker) if isinstance(worker, Caller) else Workers(worker)
