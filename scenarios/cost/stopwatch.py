"""Times a subject's calls inside its worker, with the trip to the ledger left out.

That trip would add the same time to every arm and so shrink their ratio. Emissions of a call that
is being timed therefore wait in memory until the clock has stopped. Nothing is killed here, so
none can be lost.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from resumebench.scenarios.cost import statements, tables
from resumebench.scenarios.cost.wrapper import Wrapper
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Unsupported

WRAPS_SUBJECT = True

_MOST_THREADS = 512
_MEETING_S = 30


class DeferringProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._timed: frozenset[str] = frozenset()
        self._deferred: list[Callable[[], None]] = []
        # Bound here, so that the busiest calls do not pay for __getattr__.
        self.point, self.tracing, self.work = probe.point, probe.tracing, probe.work

    def __getattr__(self, name: str) -> Any:
        return getattr(self._probe, name)

    def emit(self, run: str, *args: Any, **kwargs: Any) -> None:
        if run in self._timed:
            self._deferred.append(partial(self._probe.emit, run, *args, **kwargs))
        else:
            self._probe.emit(run, *args, **kwargs)

    def defer(self, runs: Sequence[str]) -> None:
        self._timed = frozenset(runs)

    def flush(self) -> None:
        self._timed = frozenset()
        while self._deferred:
            self._deferred.pop(0)()


class Stopwatch(Wrapper):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._setup = setup
        self._probe = DeferringProbe(probe)
        self._counter = statements.watch(setup) if setup.options.get("counting") else None
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        super().__init__(setup, cast(Probe, self._probe))

    def time_starts(self, runs: list[str]) -> dict[str, Any]:
        return self._at_once(runs, [partial(self._subject.start, run) for run in runs])

    def time_resumes(self, runs: list[str], questions: list[str], answer: Any) -> dict[str, Any]:
        asked = zip(runs, questions, strict=True)
        return self._at_once(runs, [partial(self._subject.resume, *a, answer) for a in asked])

    def count_resume(self, run: str, question: str, answer: Any) -> dict[str, int]:
        assert self._counter
        return self._counter.count(partial(self._subject.resume, run, question, answer))

    def copy_run(self, source: str, copies: int) -> str:
        """Store that many copies of a run, and name one of them."""
        return tables.copy_run(self._setup, source, copies)

    def weigh(self) -> dict[str, Any]:
        return tables.weigh(self._setup)

    def _at_once(self, runs: list[str], calls: list[Callable[[], State]]) -> dict[str, Any]:
        meeting = threading.Barrier(len(calls))

        def timed(call: Callable[[], State]) -> tuple[int, int, State | Exception]:
            meeting.wait(_MEETING_S)
            result: State | Exception
            began_ns = time.perf_counter_ns()
            try:
                result = call()
            except Unsupported:
                raise
            except Exception as error:
                result = error
            return began_ns, time.perf_counter_ns(), result

        self._probe.defer(runs)
        try:
            timings = list(self._threads.map(timed, calls) if calls[1:] else map(timed, calls))
        finally:
            self._probe.flush()
        # Calls count from their common release: a thread that waits for the GIL is being slow.
        released_ns = min(began_ns for began_ns, _, _ in timings)
        results = [result for _, _, result in timings]
        return {
            "us": [(ended_ns - released_ns) // 1000 for _, ended_ns, _ in timings],
            "questions": [
                r.questions[0] if isinstance(r, State) and r.questions else None for r in results
            ],
            "errors": [f"{type(r).__name__}: {r}" for r in results if isinstance(r, Exception)],
        }


def open(setup: Setup, probe: Probe) -> Stopwatch:
    return Stopwatch(setup, probe)
