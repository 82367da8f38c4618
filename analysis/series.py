"""The index of a folder that holds several runs, one for each experiment of a command."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import ValidationError

from resumebench.analysis.history import Record
from resumebench.analysis.run import FORMAT, UnreadableRun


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
        path = cls.path(folder)
        try:
            index = cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise UnreadableRun(
                f"{folder} has no readable {path.name}: `{cls.command}` did not make it."
            ) from None
        if index.format > FORMAT:
            raise UnreadableRun(f"{folder} has format {index.format}. Upgrade resumebench.")
        return index
