"""Tells the user how a load is going, while it goes."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from resumebench.analysis.history import Due
from resumebench.analysis.labels import counted
from resumebench.analysis.stats.latency import show_ms
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab import Crew

_EVERY_S = 0.5


class Live:
    """Its counts are of the trial so far. They are a first look: only the rules judge."""

    def __init__(self, crew: Crew, dues: Sequence[Due]) -> None:
        """`dues` are those of any one run."""
        self._trial, self._show = crew.trial, crew.lab.live
        self._due = Counter(due.step for due in dues)
        self._fired: Counter[tuple[str, str]] = Counter()
        self._emissions_seen = self._repeats = 0

    @contextlib.contextmanager
    def watching(
        self, ticks: dict[int, Message], start_ns: int, duration_s: float
    ) -> Iterator[None]:
        """`ticks` is kept up to date with the latest of each generator. A thread of its own reads
        it, since the protocol's waits for its kills."""

        def watch() -> None:
            while not over.wait(_EVERY_S):
                if latest := list(ticks.values()):
                    self._show(
                        self.lines(latest, (time.monotonic_ns() - start_ns) / 1e9, duration_s)
                    )

        over, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join(_EVERY_S)

    def lines(self, ticks: Sequence[Message], at_s: float, duration_s: float) -> list[str]:
        def total(name: str) -> int:
            return round(sum(tick[name] for tick in ticks))

        took_us = [us for tick in ticks for us in tick["took_us"]]
        p99 = f"{show_ms(float(np.percentile(took_us, 99)) / 1000)} ms" if took_us else "unknown"
        when = f"{at_s:.0f} of {duration_s:g} s" if at_s <= duration_s else "ending"
        return [
            f"{when}: {total('due_per_s'):,}/s offered, "
            f"{total('answered_per_s'):,}/s answered, p99 {p99}",
            f"{total('open'):,} open, {counted(total('errors'), 'error')}, {self.damage()}",
        ]

    def damage(self) -> str:
        for emission in self._trial.emissions[self._emissions_seen :]:
            self._emissions_seen += 1
            self._fired[effect := (emission.run, emission.step)] += emission.applied
            self._repeats += emission.applied and self._fired[effect] > (self._due[effect[1]] or 1)
        kills = sum(fault.name == "SIGKILL" for fault in self._trial.faults)
        return f"{counted(self._repeats, 'repeat')}, {counted(kills, 'kill')}"
