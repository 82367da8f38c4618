"""The results of a conformance run: each cell by its own probe, and then beside the paper."""

from collections.abc import Mapping, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.conformance.judging import without_repeats
from resumebench.analysis.kinds.conformance.probes import KNOWN_REPEATS, PROBES, Probe
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, spelled
from resumebench.analysis.kinds.crashes import RepeatsRow
from resumebench.analysis.labels import capital, counted
from resumebench.analysis.measures import Conformance
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict
from resumebench.analysis.results import Key, Summary, grouped, with_verdict
from resumebench.analysis.rules.rule import Judgement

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
    return PROBES[Conformance.of(trial).probe]


class ConformanceRow(RepeatsRow):
    property, probe = Key[str](), Key[str]()
    version: str | None  # of the framework that the workers really loaded
    paper_verdict: str | None
    paper_wording: str | None

    def add_figures(self) -> None:
        if self.evidence == _UNTESTED:
            self.evidence = PROBES[self.probe].needs.missing
        sources = list(map(self._documented, self.violating))
        self.documented = sources[0] if sources and all(sources) else None
        self.emissions = [len(trial.approved_emissions(*trial.runs[:1])) for trial in self.valid]
        self.count_repeats()

    def _documented(self, trial: TrialHistory) -> str | None:
        """Where the framework owns up to this violation, if that accounts for the whole of it."""
        probe = _probe_of(trial)
        if not probe.known_repeat or self.judged[trial.id][0].outcome != Outcome.DUPLICATED:
            return None
        rest, *_ = probe.judge(without_repeats(trial, KNOWN_REPEATS[probe.known_repeat]))
        source = Conformance.of(trial).documented.get(probe.known_repeat)
        return None if rest.outcome in VIOLATIONS else source

    def variant(self) -> str:
        return "" if (name := self.keys.get("variant", "usual")) == "usual" else str(name)

    def stands_for(self, cited: Mapping[str, str]) -> bool:
        """Whether the cell tests this row of the published verdicts."""
        setting, settings = self.variant() or self.backend, cited.get("settings", "").split()
        ours = (self.framework(), self.version, self.probe, self.gate)
        same = ours == (cited["subject"], cited["version"], cited["probe"], "none")
        return same and (setting in settings or not settings)


class ConformanceSummary(Summary[ConformanceRow]):
    row, untested = ConformanceRow, _UNTESTED
    columns = {"documented": lambda cell: "yes" if cell.documented else ""}

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        return _probe_of(trial).needs.found(trial)

    @classmethod
    def judgements(cls, trial: TrialHistory) -> list[Judgement]:
        return super().judgements(trial) if trial.void else _probe_of(trial).judge(trial)

    def add_figures(self) -> None:
        published = self.run.published.get("conformance", [])
        for cell in self.detailed:
            name = cell.framework()
            cell.version = self.run.manifest.version_of(cell.subject, _PACKAGES.get(name, name))
            cited = next(filter(cell.stands_for, published), dict[str, str]())
            cell.paper_verdict, cell.paper_wording = cited.get("verdict"), cited.get("wording")

    def arms(self) -> dict[str, list[ConformanceRow]]:
        """The cells by subject and version, gate, and whatever else varies."""
        others = self.axes_but("subject", "gate", "variant", "property", "probe")
        named: dict[str, list[ConformanceRow]] = {}
        for (subject,), cells in grouped(self.detailed, ["subject"]).items():
            name, (first, *companions) = cells[0].framework().rpartition("/")[2], subject.split()
            title = " ".join(filter(None, [name, cells[0].version, *companions]))
            title += " (latest)" if first.endswith("==latest") else ""
            if any(f"{label},".startswith((f"{title} +", f"{title},")) for label in named):
                title = subject
            varied = [key for key in others if len({cell.keys[key] for cell in cells}) > 1]
            keys = [key for key in ("gate", "variant", *varied) if key in cells[0].keys]
            for (gate, *_), arm in grouped(cells, keys).items():
                more = [f"{key} {arm[0].keys[key]}".removeprefix("backend ") for key in varied]
                more += filter(None, [arm[0].variant()])
                named[", ".join([title + ("" if gate == "none" else f" + {gate}"), *more])] = arm
        return named

    def sentences(self) -> list[str]:
        if not self.measured:
            return []
        alike = [cell.verdict == cell.paper_verdict for cell in self.detailed if cell.paper_verdict]
        published = counted(len(alike), "published verdict")
        compared = f"{sum(alike)} of {published} came out alike." if alike else ""
        if len(named := self.arms()) <= _MOST_ARMS_NAMED:
            return [*(_sentence(label, cells) for label, cells in named.items()), compared]
        gates = grouped(self.detailed, ["gate"]).values()
        return [compared, *(_sentence(f"{capital(g[0].guard)}, {_who(g)}", g) for g in gates)]


def _sentence(label: str, cells: Sequence[ConformanceRow]) -> str:
    ran = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]
    broken = with_verdict(ran, Verdict.VIOLATED)
    told = f"{label} held {len(with_verdict(ran, Verdict.HELD))} of {counted(len(ran), 'probe')}"
    if not broken:
        return f"{told}."
    if all(cell.documented for cell in broken):
        return f"{told}, with no violation but documented ones."
    failing = {cell.property for cell in broken if not cell.documented}
    names = "; ".join(spelled(name) for name in PROPERTIES if name in failing)
    return f"{told}, and violated {names}."


def _who(cells: Sequence[ConformanceRow]) -> str:
    ran = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED] or cells
    names = {cell.framework().rpartition("/")[2] for cell in ran}
    return names.pop() if len(names) == 1 else "the subjects"
