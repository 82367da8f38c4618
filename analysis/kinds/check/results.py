"""What a check comes to: a row for each probe, and the findings."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from resumebench.analysis.history import Record
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.analysis.reading import Key, Row, Summary


class Rule(StrEnum):
    REPLAYED = "replayed"
    RACED = "raced"
    RESENT = "resent"
    CRASHED = "crashed"
    MISANSWERED = "misanswered"
    LOST = "lost"
    STRANDED = "stranded"
    UNAPPROVED = "unapproved"
    CHANGED = "changed"


class Finding(Record):
    """Users get it as a dict, so no field ever goes."""

    rule: Rule
    message: str
    effect: str
    node: str
    source: str
    fired: int
    due: int
    gate: str
    backend: str
    cells: list[int]  # all that show it. The next three describe the first.
    probe: Annotated[Probe, BeforeValidator(lambda p: Probe.parse(str(p))), PlainSerializer(str)]
    trial: str
    steps: str
    remedies: list[str]
    lines: dict[str, str] = {}  # the code of the question and of the call, by FILE:LINE
    requests: list[str] = []  # to a service, as curl commands, with comments between them
    numbered: list[str] = []  # the steps that the search has shrunk it to
    file: str = ""  # in the run folder, by which `replay` takes those steps

    @property
    def is_of_a_service(self) -> bool:
        return self.source.lower().endswith(".toml")

    @property
    def headline(self) -> str:
        return self.message + ("" if self.gate == "none" else f", behind {self.gate}")


@dataclass(frozen=True)
class CheckRow(Row):
    target, racers = Key[str](), Key[int]()
    family: Family
    # By effect, the most in any trial.
    due: dict[str, int]
    applied: dict[str, int]
    attempts: dict[str, int]

    @property
    def probe(self) -> Probe:
        return Probe.parse(self.keys["probe"])


@dataclass(frozen=True)
class CheckSummary(Summary[CheckRow]):
    cells: Sequence[CheckRow]
    findings: list[Finding]
    notes: list[str]
    not_tested: list[str]

    @property
    def replay_options(self) -> str:
        used = (trial.measures.get("python") for cell in self.cells for trial in cell.recorded)
        return next((f" --python {shlex.quote(python)}" for python in used if python), "")
