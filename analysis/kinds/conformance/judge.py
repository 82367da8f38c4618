"""Reads a conformance run: each cell by its own probe's rule, and then beside the paper."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.conformance.probes import PROBES, PROPERTIES, Probe
from resumebench.analysis.kinds.conformance.rules import without_repeats
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, Verdict
from resumebench.analysis.reading import (
    Column,
    Reading,
    Row,
    Summary,
    gate_phrase,
    grouped,
    measured,
)
from resumebench.analysis.run import Run

_UNTESTED = "the probe did not put the subject to the test"
_MOST_ARMS_NAMED = 3
# The package that gives a subject its version, where their names differ.
_PACKAGES = {
    "crewai-checkpoint": "crewai",
    "llamaindex": "llama-index-workflows",
    "autogen": "autogen-agentchat",
    "temporal": "temporalio",
}


def _probe_of(trial: TrialHistory) -> Probe:
    return PROBES[trial.measures["probe"]]


def judge(trial: TrialHistory) -> Judgement:
    return Judgement(Outcome.VOID, trial.void) if trial.void else _probe_of(trial).rule(trial)


def tested(trial: TrialHistory) -> bool:
    return _probe_of(trial).evidence.found(trial)


def documented(trial: TrialHistory) -> str | None:
    """Where the framework owns up to this violation, if that accounts for the whole of it."""
    if not (excuse := _probe_of(trial).excuse) or judge(trial).outcome != Outcome.DUPLICATED:
        return None
    behaviour, steps = excuse
    if judge(without_repeats(trial, steps)).outcome in VIOLATIONS:
        return None
    source: str | None = trial.measures.get("documented", {}).get(behaviour)
    return source


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    sources = [documented(trial) for trial in trials if judge(trial).outcome in VIOLATIONS]
    return {
        "documented": sources[0] if sources and all(sources) else None,
        "emissions": [len(trial.approved_emissions(trial.runs[0])) for trial in trials],
        "repeated_finished": sum(bool(crashes.repeats(trial)[0]) for trial in trials),
        "repeated_in_flight": sum(bool(crashes.repeats(trial)[1]) for trial in trials),
    }


def framework_of(subject: str) -> str:
    return subject.split()[0].partition("==")[0]


def version_of(run: Run, subject: str) -> str | None:
    """The version of the subject's framework that its workers really loaded."""
    name = framework_of(subject)
    for environment, versions in run.manifest.packages.items():
        if environment.rpartition(" on ")[0].partition(" + ")[0] == subject:
            return versions.get(_PACKAGES.get(name, name))
    return None


def _across(run: Run, summary: Summary) -> None:
    claims = {
        (claim["subject"], claim["version"], claim["probe"]): claim
        for claim in run.published.get("conformance", [])
    }
    for cell in summary["cells"]:
        if cell["evidence"] == _UNTESTED:
            cell["evidence"] = PROBES[cell["probe"]].evidence.missing
        cell["version"] = version_of(run, cell["subject"])
        claim = claims.get((framework_of(cell["subject"]), cell["version"], cell["probe"]))
        claim = claim if cell["gate"] == "none" else None
        cell["paper_verdict"] = claim and claim["verdict"]
        cell["paper_wording"] = claim and claim["wording"]


def arms(summary: Summary) -> dict[str, list[Row]]:
    """The cells by subject and version, gate, and whatever else varies."""
    others = [k for k in summary["axes"] if k not in ("subject", "gate", "property", "probe")]
    by_subject = grouped(summary["cells"], ["subject"])
    named: dict[str, list[Row]] = {}
    for (subject,), cells in by_subject.items():
        name, version = framework_of(subject), cells[0]["version"]
        title = " ".join([name.rpartition("/")[2], *filter(None, [version]), *subject.split()[1:]])
        title += " (latest)" if subject.split()[0].endswith("==latest") else ""
        if any(label == title or label.startswith((f"{title} +", f"{title},")) for label in named):
            title = subject
        varied = [key for key in others if len({cell[key] for cell in cells}) > 1]
        for (gate, *values), arm in grouped(cells, ["gate", *varied]).items():
            more = [
                v if k == "backend" else f"{k} {v}" for k, v in zip(varied, values, strict=True)
            ]
            named[", ".join([title + ("" if gate == "none" else f" + {gate}"), *more])] = arm
    return named


def standing(cells: Sequence[Row]) -> Row:
    """The cell that speaks for several: an undocumented violation before a documented one, and a
    probe that showed nothing before one that held."""
    order = [Verdict.VIOLATED, Verdict.INCONCLUSIVE, Verdict.HELD, Verdict.UNSUPPORTED]
    return min(cells, key=lambda cell: (order.index(cell["verdict"]), bool(cell["documented"])))


def compared(summary: Summary) -> list[Row]:
    return [cell for cell in summary["cells"] if cell["paper_verdict"]]


def _sentence(label: str, cells: Sequence[Row]) -> str:
    ran = [cell for cell in cells if cell["verdict"] != Verdict.UNSUPPORTED]
    broken = [cell for cell in ran if cell["verdict"] == Verdict.VIOLATED]
    held = sum(cell["verdict"] == Verdict.HELD for cell in ran)
    told = f"{label} held {held} of {counted(len(ran), 'probe')}"
    if not broken:
        return f"{told}."
    if all(cell["documented"] for cell in broken):
        return f"{told}, with no violation but documented ones."
    failing = {cell["property"] for cell in broken if not cell["documented"]}
    return f"{told}, and violated {', '.join(name for name in PROPERTIES if name in failing)}."


def _who(cells: Sequence[Row]) -> str:
    ran = [cell for cell in cells if cell["verdict"] != Verdict.UNSUPPORTED] or cells
    names = {framework_of(cell["subject"]).rpartition("/")[2] for cell in ran}
    return names.pop() if len(names) == 1 else "the subjects"


def _finding(summary: Summary) -> str:
    if not measured(summary):
        return ""
    named = arms(summary)
    if len(named) <= _MOST_ARMS_NAMED:
        sentences = [_sentence(label, cells) for label, cells in named.items()]
    else:
        sentences = [
            _sentence(f"{gate_phrase(gate).capitalize()}, {_who(cells)}", cells)
            for (gate,), cells in grouped(summary["cells"], ["gate"]).items()
        ]
    if claims := compared(summary):
        same = sum(cell["verdict"] == cell["paper_verdict"] for cell in claims)
        told = f"{same} of {counted(len(claims), 'published verdict')} came out alike."
        sentences.insert(len(sentences) if len(named) <= _MOST_ARMS_NAMED else 0, told)
    return " ".join(sentences)


READING = Reading(
    tested=tested,
    untested=_UNTESTED,
    judge=judge,
    fields=_fields,
    across=_across,
    finding=_finding,
    columns=(Column("documented", lambda cell: "yes" if cell["documented"] else ""),),
)
