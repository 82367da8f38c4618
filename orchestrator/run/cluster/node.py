"""A node: the process beside a Dask worker that keeps a lab open, and runs trials in it.

It is not the worker's own process, so that Dask's threads delay no trial, and so that it is there
to clean up when the worker is killed.
"""

import contextlib
import os
import queue
import select
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from resumebench.analysis.history import TrialHistory
from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab.lab import Lab, open_lab
from resumebench.orchestrator.plan.scenario import Scenario
from resumebench.orchestrator.plan.slots import Slot
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.run.cluster.messages import Ended, Job, News, Request
from resumebench.orchestrator.run.cluster.relay import SILENCE_S
from resumebench.orchestrator.run.code import digests_of
from resumebench.orchestrator.run.folder import as_kept
from resumebench.orchestrator.run.here import Here
from resumebench.orchestrator.run.setting import Setting, setting_of
from resumebench.orchestrator.run.tally import Tally
from resumebench.secrets import redact


class _Outbox:
    """Stands for the run folder."""

    def __init__(self, path: Path, stream: IO[str]) -> None:
        self.path = path
        self.latest: dict[tuple[int, int], TrialHistory] = {}
        self._stream, self._writing = stream, threading.Lock()
        self._sent_bytes: Counter[Path] = Counter()

    def append(self, trial: TrialHistory) -> None:
        self.latest[trial.cell, trial.rep] = trial

    def note(self, setting: Setting) -> None:
        self.send(News(setting=setting, logs=self.new_logs()))

    def send(self, news: News) -> None:
        self.write(news.model_dump_json(exclude_defaults=True))

    def write(self, line: str) -> None:
        with self._writing:
            print(line, file=self._stream, flush=True)

    def new_logs(self) -> dict[str, str]:
        logs = {}
        for path in (folder := self.path / "logs").rglob("*.log"):
            with path.open("rb") as log:
                log.seek(self._sent_bytes[path])
                name = "-".join(path.relative_to(folder).parts)
                logs[name] = log.read().decode(errors="replace")
                self._sent_bytes[path] = log.tell()
        return logs


class _PairTally(Tally):
    """Hands in a pair when it is whole. Half of one would have to be completed elsewhere."""

    def __init__(
        self, pairs: Sequence[Sequence[tuple[int, int]]], outbox: _Outbox, lab: Lab
    ) -> None:
        super().__init__(lambda expected_ms: None)
        self._outbox, self._lab = outbox, lab
        self._pair_of = {trial: n for n, pair in enumerate(pairs) for trial in pair}
        self._left = [len(pair) for pair in pairs]
        self._ended: list[list[Ended]] = [[] for _ in pairs]

    def wanted(self, slot: Slot) -> bool:
        if not (wanted := super().wanted(slot)):
            self._count(slot)
        return wanted

    def add(self, slot: Slot, result: TrialResult) -> None:
        super().add(slot, result)
        history = self._outbox.latest.pop(trial := (slot.index, slot.rep))
        if not isinstance(result.failure, HostLost):
            failure = redact(result.failure.without_log()) if result.failure else None
            ended = Ended(history=as_kept(history, slot.cell.as_keys()), failure=failure)
            self._ended[self._pair_of[trial]].append(ended)
            self._count(slot)

    def _count(self, slot: Slot) -> None:
        self._left[pair := self._pair_of[slot.index, slot.rep]] -= 1
        if not self._left[pair]:
            trials, self._ended[pair] = self._ended[pair], []
            files = (self._outbox.path / f"shrunk-{t.history.id}.json" for t in trials)
            cases = {file.name: file.read_text() for file in files if file.exists()}
            # A stray casts doubt on these trials, and must not die with this node.
            setting = setting_of(self._lab) if self._lab.ledger.strays else None
            self._outbox.send(News(trials=trials, cases=cases, setting=setting))


def _serve(lines: Iterator[bytes], outbox: _Outbox) -> None:
    job = Job.model_validate_json(next(lines))
    with contextlib.suppress(OSError):  # a bundled subject needs no file of the user's
        os.chdir(job.directory)
    found = digests_of(map(Path, job.files))
    if other := [name for name, digest in job.files.items() if found.get(name) != digest]:
        raise BadInput(
            f"{other[0]} is not in {Path.cwd()} there, or is not the same as here. Put your files "
            f"in {job.directory} on every worker, or start the workers in a copy of that folder."
        )
    kind, cells = kind_named(job.kind), list[Cell]()
    scenario_cells = tuple(kind.cell(**keys) for keys in job.cells)
    scenario = Scenario(job.name, job.kind, job.reps, job.seed, scenario_cells)
    with open_lab(read_hosts(None, job.python), outbox.path / "logs", job.dsn) as lab:
        lab.allow_hosts = job.allow_hosts
        here = Here(scenario, lab, outbox, job.serial)
        for request in map(Request.model_validate_json, lines):
            if request.do == "expand":
                outbox.send(News(done=True, cells=[cell.as_keys() for cell in here.expand()]))
            elif request.do == "preflight":
                cells = [kind.cell(**keys) for keys in request.cells]
                unsupported, failed = here.preflight(cells)
                outbox.send(News(done=True, unsupported=unsupported, failed=failed))
            else:
                slots = [Slot(c, cells[c], rep) for pair in request.pairs for c, rep in pair]
                if stopped := here.run(slots, _PairTally(request.pairs, outbox, lab)):
                    raise HostLost(stopped)
                outbox.send(News(done=True))


def _listen(lines: "queue.SimpleQueue[bytes]", outbox: _Outbox) -> None:
    """An empty line, either way, shows that its sender is still there. Without any, a node ends."""
    rest = b""
    with contextlib.suppress(OSError):
        while select.select([0], [], [], SILENCE_S)[0] and (read := os.read(0, 1 << 20)):
            *whole, rest = (rest + read).split(b"\n")
            for line in filter(None, whole):
                lines.put(line)
            outbox.write("")
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _end(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would cut the cleaning short
    sys.exit(0)


def main() -> None:
    # A user's store runs in this process, and may print.
    stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, _end)
    lines = queue.SimpleQueue[bytes]()
    with tempfile.TemporaryDirectory(prefix=f"resumebench-{os.getpid()}-") as folder:
        outbox = _Outbox(Path(folder), stream)
        threading.Thread(target=_listen, args=(lines, outbox), daemon=True).start()
        try:
            _serve(iter(lines.get, b""), outbox)
        except BadInput as error:
            outbox.send(News(done=True, bad_input=redact(str(error)), logs=outbox.new_logs()))
        except InstrumentError as error:
            why, gone = redact(error.without_log()), isinstance(error, HostLost)
            outbox.send(News(done=True, broken=why, gone=gone, logs=outbox.new_logs()))


if __name__ == "__main__":
    main()
