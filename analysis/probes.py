"""The probes of a check. Histories and users know each by its text, such as "kill: after pay"."""

from enum import StrEnum
from typing import NamedTuple

LOSES_REPLY = " loses its reply with "


class Family(StrEnum):
    CONTROL = "control"
    CONSENT = "consent"
    RACE = "race"
    DUPLICATE = "duplicate"
    KILL = "kill"
    FAULT = "fault"
    CLIENT = "client"
    EXPLORE = "explore"


class Probe(NamedTuple):
    family: Family
    case: str = ""  # the question, the kind of duplicate, the point or the fault

    def __str__(self) -> str:
        return f"{self.family}: {self.case}" if self.case else self.family.value

    @classmethod
    def parse(cls, text: str) -> "Probe":
        family, _, case = text.partition(": ")
        return cls(Family(family), case)


AS_SHOWN, NO_TO_ALL = Probe(Family.CONSENT, "as shown"), Probe(Family.CONSENT, "no to all")
OTHER_INPUTS = Probe(Family.DUPLICATE, "another input")
USED_AGAIN = Probe(Family.DUPLICATE, "confirmation used again")
OTHER_ARGUMENTS = Probe(Family.CONSENT, "confirmation with other arguments")
AFTER_A_DECLINE = Probe(Family.CONSENT, "confirmation after a decline")
LATER_MESSAGE = Probe(Family.CLIENT, "later message")
LATE_CHECKPOINT = Probe(Family.CLIENT, "late checkpoint_id")
DROPPED_KEYS = Probe(Family.FAULT, "dropped keys")
MODEL_DOWN = Probe(Family.CONSENT, "model down, no to all")
MODEL_FAILS = Probe(Family.FAULT, "model fails")
MODEL_INSISTS = Probe(Family.FAULT, "model calls again")
FAILED_WRITE = "failed write to "  # and the file, as the case of a fault


def lost_reply(effect: str, error: str) -> Probe:
    """`error` is MODULE:CLASS."""
    name = error.removeprefix("builtins:").replace(":", ".")
    return Probe(Family.FAULT, f"{effect}{LOSES_REPLY}{name}")
