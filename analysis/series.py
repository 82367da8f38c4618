"""The index of a folder that holds several runs, one for each experiment of a command."""

from pathlib import Path
from typing import ClassVar, Self

from resumebench.analysis.history import Record
from resumebench.analysis.outputs import write_summary
from resumebench.analysis.report.pages import write_report
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import FORMAT, MANIFEST, read_record, read_run
from resumebench.analysis.summary import summarize


class SeriesIndex(Record):
    """What the command did, beside the run folders themselves."""

    command: ClassVar[str]

    format: int = FORMAT
    experiments: list[str]
    missing: dict[str, str] = {}  # why an experiment did not run, or not to its end
    took_s: dict[str, float] = {}

    @classmethod
    def path(cls, folder: Path) -> Path:
        return folder / f"{cls.command}.json"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return read_record(cls.path(folder), cls, f"was not made by `{cls.command}`")

    def derive_runs(self, folder: Path) -> dict[str, Summary[Row]]:
        """Judge each experiment that was begun, and write its summary and its report."""
        begun = [name for name in self.experiments if (folder / name / MANIFEST).exists()]
        summaries = {name: summarize(read_run(folder / name)) for name in begun}
        for name, summary in summaries.items():
            if summary.run.history:
                write_summary(folder / name, summary)
                write_report(folder / name, summary)
        return summaries
