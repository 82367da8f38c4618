"""One trial as it is being recorded, and the ledger that emissions reach it through."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from typing import Any, Generic, TypeVar

from resumebench.analysis.history import Call, Due, Emission, Fault, Mark, TrialHistory, trial_id
from resumebench.analysis.measures import Measures
from resumebench.analysis.sites import named_for_good
from resumebench.hosts.connection import Process
from resumebench.orchestrator.lab.stored_replies import StoredReplies

_R = TypeVar("_R", Call, Emission, Due)


class Missed(Exception):
    """A kill or a fault did not land. The trial is void, but the instrument is sound."""


class Ledger:
    """Finds the trial that an emission belongs to, whichever worker fired it."""

    def __init__(self) -> None:
        self.open_runs: dict[str, Trial] = {}
        self.strays: list[str] = []  # emissions that came after their trial was recorded
        self._serials = itertools.count()
        self._claims: dict[str, Process | None] = {}  # None for a name that is used up
        self._claiming = threading.Lock()

    def claim(self, name: str, process: Process) -> bool:
        with self._claiming:
            holder = self._claims.get(name)
            if free := name not in self._claims or bool(holder and holder.ended):
                self._claims[name] = process
            return free

    def let_go(self, name: str, for_good: bool) -> None:
        with self._claiming:
            self._claims.pop(name, None)
            if for_good:
                self._claims[name] = None

    def open_run(self, trial: "Trial") -> str:
        run = f"{trial.id}-{next(self._serials)}"
        self.open_runs[run] = trial
        return run


class _ByRun(Generic[_R]):
    """An index of a list that only grows, so that a trial may have thousands of runs."""

    def __init__(self, records: list[_R]) -> None:
        self._records: list[_R] = records
        self._index: defaultdict[str, list[_R]] = defaultdict(list)
        self._indexed = 0
        self._lock = threading.Lock()

    def __call__(self, run: str) -> list[_R]:
        with self._lock:
            for record in self._records[self._indexed :]:
                self._index[record.run].append(record)
                self._indexed += 1
            return list(self._index[run])


class Trial:
    def __init__(self, cell: int, rep: int, seed: int, ledger: Ledger) -> None:
        self.id = trial_id(cell, rep)
        self.cell = cell
        self.rep = rep
        self.seed = seed
        self.began_ns = time.monotonic_ns()
        self.calls: list[Call] = []
        self.emissions: list[Emission] = []
        self.marks: list[Mark] = []
        self.faults: list[Fault] = []
        self.names_calls = True  # of a user's code: after the dues that they fulfil or repeat
        self.idempotent = False  # whether the sink drops an effect whose key it has seen
        self.keys_by_run = False  # whether the sink takes each run's keys for new ones
        self.stored_replies = StoredReplies()
        self._measures: dict[str, Any] = {}
        self._ledger = ledger
        self._runs: list[str] = []
        self._dues: list[Due] = []
        self.calls_of, self.emissions_of = _ByRun(self.calls), _ByRun(self.emissions)
        self._dues_of = _ByRun(self._dues)
        self._keys: set[tuple[str, str]] = set()
        self._tallies: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def new_run(self) -> str:
        """An id that the store has never seen. The run must be inspected before the trial ends."""
        self._runs.append(run := self._ledger.open_run(self))
        return run

    def expect(self, *dues: Due) -> None:
        self._dues += dues

    def note(self, readings: Measures) -> None:
        self._measures |= readings.as_json()

    def fault(
        self,
        name: str,
        target: str = "",
        at_ns: int | None = None,
        planned_ns: int | None = None,
        **detail: Any,
    ) -> None:
        """Record a fault that was seen to land, at an instant of the orchestrator's clock."""
        self.faults.append(
            Fault(
                name=name,
                target=target,
                at_ns=(at_ns or time.monotonic_ns()) - self.began_ns,
                planned_ns=planned_ns and planned_ns - self.began_ns,
                detail=detail,
            )
        )

    def take_emission(self, at_ns: int, **fields: Any) -> str:
        """Returns the mishap that the receiver has stored for its key, or ""."""
        key = fields.get("key")
        key = None if key is None else (fields["run"] if self.keys_by_run else "", key)
        with self._lock:
            applied = not (self.idempotent and key in self._keys)
            if key is not None:
                self._keys.add(key)
            self.emissions.append(Emission(at_ns=at_ns - self.began_ns, applied=applied, **fields))
            return self.stored_replies.mishap_of(self.emissions[-1])

    def drop_keys(self) -> None:
        """As a receiver does after about a day."""
        with self._lock:
            self._keys.clear()
        self.fault("keys dropped", "receiver")

    def tally(self, run: str, name: str) -> int:
        """How often a subject has counted this before."""
        with self._lock:
            self._tallies[run, name] += 1
            return self._tallies[run, name] - 1

    def so_far(self, run: str) -> TrialHistory:
        """The history of one run, without its marks and faults."""
        return self._history([run], self.calls_of(run), self.emissions_of(run), self._dues_of(run))

    def close(self, **ending: Any) -> TrialHistory:
        for run in self._runs:
            del self._ledger.open_runs[run]
        ending |= {"marks": self.marks, "faults": self.faults}
        ending["duration_ns"] = time.monotonic_ns() - self.began_ns
        return self._history(self._runs, self.calls, self.emissions, self._dues, **ending)

    def _history(
        self,
        runs: list[str],
        calls: list[Call],
        emissions: list[Emission],
        dues: list[Due],
        **more: Any,
    ) -> TrialHistory:
        return TrialHistory(
            cell=self.cell,
            rep=self.rep,
            runs=tuple(runs),
            dues=tuple(dues),
            calls=tuple(sorted(calls, key=lambda call: call.id)),
            emissions=tuple(named_for_good(emissions, dues) if self.names_calls else emissions),
            measures=self._measures,
            **more,
        )
