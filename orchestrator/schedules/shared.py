"""The workers of a search. They serve many runs at once, and are replaced as faults spoil them."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.measures import Taken
from resumebench.analysis.schedule import Step
from resumebench.errors import CallFailed, WorkerDied
from resumebench.orchestrator.faults.fault import Site
from resumebench.orchestrator.faults.table import FAULTS, fault_of
from resumebench.orchestrator.lab import Crew, Missed, Pending, Worker
from resumebench.orchestrator.schedules.pool import Pool
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.orchestrator.workflow.client import Client, Senders
from resumebench.scenarios.subjects.interface import Unsupported

_REOPEN_S, _TURN_S = 0.25, 0.01
_NEVER_NS = 2**62
_MOST_WAITS = 10  # for a run that the faults of other runs keep from its end


class _Shared(Site):
    def __init__(self, crew: Crew, host: int, rig: str = "") -> None:
        super().__init__(crew, host, "worker")
        self.rig = rig
        self.taken = False  # by a step, so that no other run sends it anything new
        self.spoilt = False
        self._opening = threading.Lock()

    def usable(self) -> bool:
        gone = self.is_open and (self.worker.retired or self.worker.process.ended)
        return not (self.spoilt or gone)

    def idle(self) -> bool:
        return not (self._opening.locked() or any(worker.pending for worker in self.opened()))

    def open(self) -> Worker:
        deadline_s = time.monotonic() + self.crew.arm.timeout_s
        with self._opening:
            while True:
                try:
                    self.worker.role = Role.CLIENT
                    return self.worker
                except CallFailed:  # a fault may have taken the store away for a while
                    if self.rig or time.monotonic() > deadline_s:
                        raise
                    time.sleep(_REOPEN_S)


class _Senders(Senders):
    def __init__(self, pool: "Shared", client: Client) -> None:
        self._pool, self._client = pool, client

    def next(self) -> Sequence[Worker]:
        return [self._pool.any_worker()]

    def stopped(self) -> bool:
        return self._pool.aborted.is_set()

    def wait(self, call: Pending, happened: Callable[[], bool]) -> bool:
        return call.within(happened, self._pool.longest_wait_s)

    def excuses(self, call: Pending) -> bool:
        return self._pool.replace_if_failed(self._client, call)


class Shared(Pool):
    serves_one_run = False

    def __init__(self, crew: Crew, workers: int) -> None:
        super().__init__(crew)
        # For a call that may be waiting for a worker that a fault holds up.
        self.longest_wait_s = 2 * crew.arm.lease_s + 2 + crew.arm.node_ms / 1000
        self.aborted = threading.Event()  # no more steps, and no more requests either
        self.left_out: dict[str, str] = {}  # the faults that do not fit, with the reason
        self._taken: list[dict[str, Any]] = []  # each becomes a `Taken`
        self._ending_leases: list[dict[str, Any]] = []  # those of them that do
        self._raised: dict[str, int] = {}  # errors, by run
        self._workers = workers
        self._sites: list[_Shared] = []
        self._turns = itertools.count()
        self._lock, self._preparing, self._store = (threading.Lock() for _ in range(3))
        self._has_the_store: Client | None = None  # whose fault hits every run
        self._store_healed_ns = -1

    def readings(self, whole: bool = True) -> Search:
        """Unless `whole`, only what the rules need in order to judge a run."""
        taken = [Taken(**one) for one in list(self._taken if whole else self._ending_leases)]
        catches = "description" in self.crew.arm.abilities  # a user's code may catch an error
        raised = dict(self._raised) if catches else None
        lease_s = self.crew.arm.lease_s
        return Search(taken=taken, lease_s=lease_s, left_out=self.left_out, may_catch=raised)

    def admit(self, client: Client) -> None:
        client.senders = _Senders(self, client)

    def any_worker(self) -> Worker:
        """Each in turn of those that no step has taken."""
        with self._lock:
            free, turn = self._free(""), next(self._turns)
            if len(free) < self._workers:
                self._sites.append(site := _Shared(self.crew, turn))
            else:
                site = free[turn % len(free)]
        return site.open()

    @contextlib.contextmanager
    def take(self, client: Client, step: Step) -> Iterator[Site]:
        """Requests of other runs that the worker has under way will meet the step's fault too."""
        rig = FAULTS[step.fault].rig if step.fault else ""
        rig = step.send if step.send and SENDS[step.send].own_worker else rig
        alone = bool(rig or step.fault)
        with self._lock:
            free = [site for site in self._free(rig) if site.host == step.host % self.crew.hosts]
            site = (
                free[next(self._turns) % len(free)] if free else _Shared(self.crew, step.host, rig)
            )
            site.taken = alone
            self._sites += [] if free else [site]
        try:
            if rig and not free:
                self._rig(site, step)
            if step.fault or step.send:
                site.open()
            yield site
        except CallFailed as error:
            if site.is_open:
                raise
            raise Missed(f"its worker could not open: {error.raised}") from None
        finally:
            site.spoilt |= bool(rig) and not site.is_open
            site.taken &= not alone

    @contextlib.contextmanager
    def striking(
        self, client: Client, step: Step, site: Site, call: Pending | None
    ) -> Iterator[None]:
        listed, fault = FAULTS[step.fault], fault_of(step)
        assert isinstance(site, _Shared)
        if call and call.method == "release" and not listed.hits_operators:
            raise Missed("the request was an operator's")
        if listed.stands and "lock" in self.crew.arm.abilities:
            # Stopped in the middle of another run's write, it would stop every run.
            for other in list(site.worker.pending.values()):
                other.ends_within(0 if other is call else self.longest_wait_s)
        hits_every_run = fault.alone or "lock" in fault.needs
        with self._whole_store(client) if hits_every_run else contextlib.nullcontext():
            try:
                yield
            except Missed:
                if site.rig and not (
                    site.pause or not call or call.ends_within(self.longest_wait_s)
                ):
                    site.close()  # what the fault left in force ends with its saboteur
                site.spoilt = bool(site.rig)
                raise

    def recover(self, client: Client) -> bool:
        for _ in range(_MOST_WAITS):
            client.await_calls()
            if self._waits_in_vain(client):
                break
            began_ns = self.now_ns()
            client.go_on()
            if not client.blocked and (state := client.state()) and not client.next_request(state):
                return True
            if not (client.blocked or self._store.locked() or self._store_healed_ns >= began_ns):
                break
        client.await_calls()
        # Where no run can be read, one whose answer is refused for good has come to rest in doubt.
        is_refused = any(call.status == "refused" for call in client.calls_to("resume")[-1:])
        return is_refused and "only replies" in self.crew.arm.abilities

    @contextlib.contextmanager
    def noting(
        self, client: Client, number: int, name: str, at: str = ""
    ) -> Iterator[dict[str, Any]]:
        """A step that does not land spoils nothing: the run goes on with its next."""
        if name not in FAULTS and name not in SENDS:
            yield {}
            return
        notes: dict[str, Any] = {"run": client.run, "step": number, "name": name, "at": at}
        notes |= {"from_ns": self.now_ns(), "until_ns": _NEVER_NS}
        notes["ends_leases"] = name in FAULTS and FAULTS[name].ends_leases
        self._taken.append(notes)
        self._ending_leases += [notes] if notes["ends_leases"] else []
        missed = "the trial ended first"
        try:
            yield notes
            missed = ""
        except Unsupported as lack:
            missed = self.left_out[name] = str(lack)
        except Missed as miss:
            missed = str(miss)
        finally:
            notes |= {"until_ns": self.now_ns(), "missed": missed}
        if not missed and name in SENDS:  # its proof is that a worker has had the request
            at_ns = self.crew.trial.began_ns + notes["from_ns"]
            self.crew.trial.fault(name, notes.get("worker", ""), at_ns, run=client.run)
        if not missed and name.startswith(("raise", "receiver_")):
            self._raised[client.run] = self._raised.get(client.run, 0) + 1

    def replace_if_failed(self, client: Client, call: Pending) -> bool:
        """As the worker's supervisor would, since it may have lost its connections for good."""
        try:
            record = call.wait()
        except WorkerDied:
            if not self._taken:
                raise
            # A framework may leave it to its supervisor to get over a fault.
            call.worker.retired = True
            record = call.wait()
        if (failed := record.status in ("failed", "died")) and "injected at" not in record.error:
            for site in list(self._sites):
                site.spoilt |= call.worker in site.opened()
            # Trying again while the store is away would only use up workers.
            if self._has_the_store is not client and self._store.acquire(
                timeout=self.longest_wait_s
            ):
                self._store.release()
        return failed

    def now_ns(self) -> int:
        return time.monotonic_ns() - self.crew.trial.began_ns

    def _rig(self, site: Site, step: Step) -> None:
        site.options |= SENDS[step.send].options if step.send else {}
        if step.fault:
            with self._preparing:
                fault_of(step).prepare(site)

    def _free(self, rig: str) -> list[_Shared]:
        for site in [s for s in self._sites if not (s.usable() or s.taken) and s.idle()]:
            self._sites.remove(site)
            site.close()
        usable = (site for site in self._sites if site.rig == rig and site.usable())
        return [site for site in usable if not site.taken and (site.idle() or not rig)]

    @contextlib.contextmanager
    def _whole_store(self, client: Client) -> Iterator[None]:
        if not self._store.acquire(timeout=_TURN_S):
            raise Missed("another fault had the whole store")
        self._has_the_store = client
        try:
            yield
        finally:
            self._has_the_store, self._store_healed_ns = None, self.now_ns()
            self._store.release()

    def _waits_in_vain(self, client: Client) -> bool:
        """Whether the last two recoveries each waited long for the run, and left it as it was."""
        calls = [c for c in self.crew.trial.calls_of(client.run) if c.method != "inspect"]
        states = [call.state for call in calls[-2:] if call.took_ms > 1000 * self.longest_wait_s]
        first = states[0] if len(states) == 2 else None
        return first is not None and first.status == "running" and first == states[1]
