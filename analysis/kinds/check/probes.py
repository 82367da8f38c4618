"""The probes of a check. Histories and users know each by its text, such as "kill: after pay"."""

from enum import StrEnum
from typing import NamedTuple

from resumebench.analysis.kinds.fault.judge import DESCRIPTIONS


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
_INSIDE = "when an effect has happened and has not returned"
_STEPS = {
    "explore": "Put run after run through faults that are drawn at random, and that overlap.",
    "control": "Start a run, and answer each question once.",
    str(AS_SHOWN): "Answer each question, and compare it with what its node asks on resume.",
    str(NO_TO_ALL): "Start a run, and say no to every question.",
    "duplicate: late": "Answer, wait for the reply, and send the same answer again.",
    "duplicate: stray": "Call invoke(None) on the run between its answers.",
    "client: input after a crash": f"Kill the worker {_INSIDE}. Send the input again.",
    "client: input while running": f"Send the input again {_INSIDE}, and answer the new run.",
    "client: input after a cancel": f"Cancel the request {_INSIDE}. Send the input again.",
    "client: cancel": f"Cancel the request {_INSIDE}, and go on with the run.",
    "client: dropped stream": f"Stop reading the stream {_INSIDE}, and go on with the run.",
    "client: drain": f"Drain the worker with SIGTERM {_INSIDE}, and go on with the run.",
    "client: checkpoint_id": "Send each answer with the id of the run's latest checkpoint.",
    "client: subgraph replay": "At a subgraph's question, call invoke(None) with its checkpoint.",
}
_LOSES_REPLY = " loses its reply with "


def lost_reply(effect: str, error: str) -> Probe:
    """`error` is MODULE:CLASS."""
    name = error.removeprefix("builtins:").replace(":", ".")
    return Probe(Family.FAULT, f"{effect}{_LOSES_REPLY}{name}")


def steps_of(probe: Probe, racers: int) -> str:
    """What the probe does, as a user could do it."""
    family, case = probe
    effect, lost, error = case.partition(_LOSES_REPLY)
    if lost:
        return f"The call of {effect} has its effect, and then raises {error}."
    if family == Family.RACE:
        return f"Answer {case} from {racers} processes at once."
    if family == Family.KILL:
        return f'Kill the worker at "{case}", and go on with the run in another.'
    if family == Family.CONSENT and case.startswith("yes and no"):
        return f"Send {case}, the no when the yes has come as far as its effect."
    if family == Family.FAULT:
        name, _, route = case.partition(" at ")
        return DESCRIPTIONS[name].format(route=route)
    return _STEPS.get(str(probe), f"Say {case}, and yes to the others.")
