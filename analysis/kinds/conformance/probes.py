"""The probes of the resume contract, which probes.csv lists."""

import csv
from dataclasses import dataclass
from pathlib import Path

from resumebench.analysis.kinds.conformance import evidence, judging

# The steps that a behaviour may repeat, if the framework documents it.
KNOWN_REPEATS = {
    "reruns_above_question": ("ask",),
    "repeats_step_in_flight": ("pay",),
    "restarts_from_the_top": ("s1", "s2"),
    "input_starts_new_run": ("s1", "s2", "pay"),
    "restores_repeatedly": ("pay",),
}


@dataclass(frozen=True)
class Probe:
    name: str
    property: str
    circumstance: str  # its column in the matrix, if subjects fare differently in several
    group: str  # "standard", "paper" for the paper's own protocols, or none
    needs: evidence.Proof  # to count as `held`
    judge: judging.Judge
    known_repeat: str  # the behaviour that would account for a repeat
    case: str


def _probe(needs: str, judge: str, **texts: str) -> Probe:
    how = getattr(judging, judge) if judge else judging.every_effect_once
    return Probe(needs=getattr(evidence, needs), judge=how, **texts)


_ROWS = csv.DictReader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines())
PROBES = {row["name"]: _probe(**row) for row in _ROWS}
