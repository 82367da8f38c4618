"""Reads a conformance run: each cell by its own probe's rule, and then beside the paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.conformance.probes import PROBES, Probe
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, spelled
from resumebench.analysis.kinds.conformance.rules import without_repeats
from resumebench.analysis.labels import counted, gate_phrase
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, Verdict
from resumebench.analysis.reading import Key, Reading, Row, Summary, grouped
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


@dataclass(frozen=True)
class ConformanceRow(Row):
    property, probe = Key[str](), Key[str]()
    documented: str | None  # where the framework describes this violation
    emissions: list[int]
    repeated_finished: int
    repeated_in_flight: int
    version: str | None = None
    paper_verdict: str | None = None
    paper_wording: str | None = None


def _probe_of(trial: TrialHistory) -> Probe:
    return PROBES[trial.measures["probe"]]


def judge(trial: TrialHistory) -> Judgement:
    return Judgement(Outcome.VOID, trial.void) if trial.void else _probe_of(trial).rule(trial)


def documented(trial: TrialHistory) -> str | None:
    """Where the framework owns up to this violation, if that accounts for the whole of it."""
    if not (known := _probe_of(trial).known_repeat) or judge(trial).outcome != Outcome.DUPLICATED:
        return None
    behaviour, steps = known
    if judge(without_repeats(trial, steps)).outcome in VIOLATIONS:
        return None
    source: str | None = trial.measures.get("documented", {}).get(behaviour)
    return source


def _row(cell: Row) -> ConformanceRow:
    sources = [documented(trial) for trial in cell.valid if judge(trial).outcome in VIOLATIONS]
    if cell.evidence == _UNTESTED:
        cell = replace(cell, evidence=PROBES[cell.keys["probe"]].needs.missing)
    return ConformanceRow(
        **vars(cell),
        documented=sources[0] if sources and all(sources) else None,
        emissions=[len(trial.approved_emissions(*trial.runs[:1])) for trial in cell.valid],
        repeated_finished=sum(bool(crashes.repeats(trial)[0]) for trial in cell.valid),
        repeated_in_flight=sum(bool(crashes.repeats(trial)[1]) for trial in cell.valid),
    )


def framework_of(subject: str) -> str:
    return subject.split()[0].partition("==")[0]


def version_of(run: Run, subject: str) -> str | None:
    """The version of the subject's framework that its workers really loaded."""
    name = framework_of(subject)
    for environment, versions in run.manifest.packages.items():
        if environment.rpartition(" on ")[0].partition(" + ")[0] == subject:
            return versions.get(_PACKAGES.get(name, name))
    return None


def stands_for(cell: ConformanceRow, cited: Mapping[str, str]) -> bool:
    """Whether the cell tests this row of the published verdicts."""
    setting, settings = _variant(cell) or cell.backend, cited.get("settings", "").split()
    ours = (framework_of(cell.subject), cell.version, cell.probe, cell.gate)
    same = ours == (cited["subject"], cited["version"], cited["probe"], "none")
    return same and (setting in settings or not settings)


def _variant(cell: ConformanceRow) -> str:
    return "" if (name := cell.keys.get("variant", "usual")) == "usual" else str(name)


def _across(summary: Summary[ConformanceRow]) -> Summary[ConformanceRow]:
    published = summary.run.published.get("conformance", [])

    def cited(cell: ConformanceRow) -> ConformanceRow:
        cell = replace(cell, version=version_of(summary.run, cell.subject))
        if row := next((row for row in published if stands_for(cell, row)), None):
            return replace(cell, paper_verdict=row["verdict"], paper_wording=row["wording"])
        return cell

    return summary.amended(map(cited, summary.detailed))


def arms(summary: Summary[ConformanceRow]) -> dict[str, list[ConformanceRow]]:
    """The cells by subject and version, gate, and whatever else varies."""
    others = summary.axes_but("subject", "gate", "variant", "property", "probe")
    named: dict[str, list[ConformanceRow]] = {}
    for (subject,), cells in grouped(summary.detailed, ["subject"]).items():
        name, version = framework_of(subject), cells[0].version
        title = " ".join([name.rpartition("/")[2], *filter(None, [version]), *subject.split()[1:]])
        title += " (latest)" if subject.split()[0].endswith("==latest") else ""
        if any(label == title or label.startswith((f"{title} +", f"{title},")) for label in named):
            title = subject
        varied = [key for key in others if len({cell.keys[key] for cell in cells}) > 1]
        keys = [key for key in ("gate", "variant", *varied) if key in cells[0].keys]
        for (gate, *_), arm in grouped(cells, keys).items():
            more = [f"{key} {arm[0].keys[key]}".removeprefix("backend ") for key in varied]
            more += filter(None, [_variant(arm[0])])
            named[", ".join([title + ("" if gate == "none" else f" + {gate}"), *more])] = arm
    return named


def representative(cells: Sequence[ConformanceRow]) -> ConformanceRow:
    """The cell that speaks for several: an undocumented violation before a documented one, and a
    probe that showed nothing before one that held."""
    return min(cells, key=lambda c: (list(Verdict).index(c.verdict), bool(c.documented)))


def compared(summary: Summary[ConformanceRow]) -> list[ConformanceRow]:
    return [cell for cell in summary.detailed if cell.paper_verdict]


def _sentence(label: str, cells: Sequence[ConformanceRow]) -> str:
    ran = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]
    broken = [cell for cell in ran if cell.verdict == Verdict.VIOLATED]
    held = sum(cell.verdict == Verdict.HELD for cell in ran)
    told = f"{label} held {held} of {counted(len(ran), 'probe')}"
    if not broken:
        return f"{told}."
    if all(cell.documented for cell in broken):
        return f"{told}, with no violation but documented ones."
    failing = {cell.property for cell in broken if not cell.documented}
    names = "; ".join(spelled(name) for name in PROPERTIES if name in failing)
    return f"{told}, and violated {names}."


def _who(cells: Sequence[ConformanceRow]) -> str:
    ran = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED] or cells
    names = {framework_of(cell.subject).rpartition("/")[2] for cell in ran}
    return names.pop() if len(names) == 1 else "the subjects"


def _conclusion(summary: Summary[ConformanceRow]) -> str:
    if not summary.measured:
        return ""
    named = arms(summary)
    if len(named) <= _MOST_ARMS_NAMED:
        sentences = [_sentence(label, cells) for label, cells in named.items()]
    else:
        sentences = [
            _sentence(f"{gate_phrase(gate).capitalize()}, {_who(cells)}", cells)
            for (gate,), cells in grouped(summary.detailed, ["gate"]).items()
        ]
    if claims := compared(summary):
        same = sum(cell.verdict == cell.paper_verdict for cell in claims)
        told = f"{same} of {counted(len(claims), 'published verdict')} came out alike."
        sentences.insert(len(sentences) if len(named) <= _MOST_ARMS_NAMED else 0, told)
    return " ".join(sentences)


READING = Reading[ConformanceRow, Summary[ConformanceRow]](
    tested=lambda trial: _probe_of(trial).needs.found(trial),
    untested=_UNTESTED,
    judge=judge,
    row=_row,
    across=_across,
    conclusion=_conclusion,
    columns={"documented": lambda cell: "yes" if cell.documented else ""},
)
