"""The probes of a check. Histories and users know each by its text, such as "kill: after pay"."""

from enum import StrEnum
from typing import NamedTuple


class Family(StrEnum):
    CONTROL = "control"
    RACE = "race"
    DUPLICATE = "duplicate"
    KILL = "kill"
    FAULT = "fault"


class Probe(NamedTuple):
    family: Family
    case: str = ""  # the question, the kind of duplicate, the point or the fault

    def __str__(self) -> str:
        return f"{self.family}: {self.case}" if self.case else self.family.value

    @classmethod
    def parse(cls, text: str) -> "Probe":
        family, _, case = text.partition(": ")
        return cls(Family(family), case)
