"""The results of a conformance run: each cell by its own probe, and then beside the paper."""

from collections.abc import Iterator, Mapping, Sequence

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.conformance.judging import without_repeats
from resumebench.analysis.kinds.conformance.probes import KNOWN_REPEATS, PROBES, Probe
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, spelled
from resumebench.analysis.kinds.crashes import RepeatsRow
from resumebench.analysis.labels import capital, counted
from resumebench.analysis.measures import Conformance
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict
from resumebench.analysis.results import Key, Row, Summary, grouped, with_verdict
from resumebench.analysis.rules.rule import Judgement

_UNTESTED = "the probe did not put the subject to the test"
_MOST_ARMS_NAMED = 3
# The package that gives a subject its version, where their names differ.
_PACKAGES = {
    "crewai-checkpoint": "crewai",
    "llamaindex": "llama-index-workflows",
    "autogen": "autogen-agentchat",
    "temporal": "temporalio",
    "a2a": "a2a-sdk",
}


def _probe_of(trial: TrialHistory) -> Probe:
    return PROBES[Conformance.of(trial).probe]


class ConformanceRow(RepeatsRow):
    property, probe = Key[str](), Key[str]()
    version: str | None  # of the framework that the workers loaded, or failed to load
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

    def pinned_version(self) -> str | None:
        version = self.subject.split()[0].partition("==")[2]
        return None if version in ("", "latest") else version

    def release(self) -> str:
        """Such as "langgraph 1.2.9"."""
        name, (first, *companions) = self.framework().rpartition("/")[2], self.subject.split()
        title = " ".join(filter(None, [name, self.version or self.pinned_version(), *companions]))
        return title + " (latest)" * first.endswith("==latest")

    def stands_for(self, cited: Mapping[str, str]) -> bool:
        """Whether the cell tests this row of the published verdicts."""
        setting, settings = self.variant() or self.backend, cited.get("settings", "").split()
        ours = (self.framework(), self.version, self.probe, self.gate)
        same = ours == (cited["subject"], cited["version"], cited["probe"], "none")
        return same and (setting in settings or not settings)


class ConformanceSummary(Summary[ConformanceRow]):
    row, untested, timed = ConformanceRow, _UNTESTED, False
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
            # Only now, because a release that did not load says nothing of the paper's verdict.
            if cell.number in self.run.manifest.failed:
                cell.version = cell.version or cell.pinned_version()

    def arms(self) -> dict[str, list[ConformanceRow]]:
        """The cells by subject and version, gate, and whatever else varies."""
        others = self.axes_but("subject", "gate", "variant", "property", "probe")
        named: dict[str, list[ConformanceRow]] = {}
        for (subject,), cells in grouped(self.detailed, ["subject"]).items():
            title = cells[0].release()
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
            return [*(self._sentence(label, cells) for label, cells in named.items()), compared]
        gates = grouped(self.detailed, ["gate"]).values()
        return [compared, *(told for cells in gates for told in self._of_a_gate(cells))]

    def _of_a_gate(self, cells: Sequence[ConformanceRow]) -> Iterator[str]:
        """The releases of a framework are never pooled. Those that did alike share a sentence."""
        guard, single = capital(cells[0].guard), list[ConformanceRow]()
        for same in group_by(cells, Row.framework).values():
            releases = list(grouped(same, ["subject"]).values())
            if not releases[1:]:
                single += same
                continue
            for alike in group_by(releases, self._result).values():
                names = ", ".join(release[0].release() for release in alike)
                yield self._sentence(f"{guard}, {'each of ' * bool(alike[1:])}{names}", alike[0])
        if single:
            yield self._sentence(f"{guard}, {_who(single, len(single) < len(cells))}", single)

    def _result(self, cells: Sequence[ConformanceRow]) -> object:
        return self._sentence("", cells), tuple((cell.probe, cell.verdict) for cell in cells)

    def _sentence(self, label: str, cells: Sequence[ConformanceRow]) -> str:
        failed = self.run.manifest.failed
        if any(cell.number in failed for cell in cells) and not any(cell.trials for cell in cells):
            return f"{label} could not be set up."
        return _sentence(label, cells)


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


def _who(cells: Sequence[ConformanceRow], among_others: bool) -> str:
    ran = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED] or cells
    names = {cell.framework().rpartition("/")[2] for cell in ran}
    return names.pop() if len(names) == 1 else f"the {'other ' * among_others}subjects"
