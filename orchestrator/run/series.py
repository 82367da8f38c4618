"""Runs a command's experiments in turn, into one folder. One that cannot run stops no other."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Generic, TypeVar

from resumebench.analysis.outputs import replace_file
from resumebench.analysis.series import SeriesIndex
from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.run.folder import RESULTS, is_used, writing
from resumebench.orchestrator.run.runner import Watcher
from resumebench.secrets import redact

Index = TypeVar("Index", bound=SeriesIndex)
Watch = Callable[[str], AbstractContextManager[Watcher]]


def default_folder(command: str, continuing: bool) -> Path:
    if not continuing:
        return RESULTS / f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    if earlier := sorted(RESULTS.glob(f"{command}-*")):
        return earlier[-1]
    raise BadInput(f"--continue: {RESULTS}/ has no run of `{command}`. Name one with --out.")


class Series(Generic[Index]):
    def __init__(self, out: Path, fresh: Index, continuing: bool) -> None:
        """`fresh` is the index of a new folder. One that is continued keeps its own."""
        self.out = out
        with writing(out):
            self.is_new = not is_used(out, continuing)
            out.mkdir(parents=True, exist_ok=True)
            self.index = fresh if self.is_new else fresh.read(out)

    def amend(self, **changes: object) -> None:
        self.index = self.index.model_copy(update=changes)
        with writing(self.out):
            replace_file(self.index.path(self.out), self.index.model_dump_json(indent=1) + "\n")

    def run(
        self, names: Sequence[str], record: Callable[[str, Watcher], Sequence[str]], watch: Watch
    ) -> list[str]:
        """`record` runs one experiment. Both return how the instrument failed in mid-run."""
        missing, took_s, failures = dict(self.index.missing), dict(self.index.took_s), []
        for place, name in enumerate(names, 1):
            missing[name], began_s = "it was interrupted", time.monotonic()
            self.amend(missing=missing)
            try:
                with watch(f"{name} ({place} of {len(names)})") as watcher:
                    if failed := record(name, watcher):
                        failures += [f"{name}: {failure}" for failure in failed]
                        raise InstrumentError(failed[0])
                del missing[name]
            except InstrumentError as error:
                missing[name] = redact(error.without_log())
            except BadInput as error:
                missing[name] = redact(str(error))
            took_s[name] = round(took_s.get(name, 0) + time.monotonic() - began_s, 1)
            self.amend(missing=missing, took_s=took_s)
        return failures
