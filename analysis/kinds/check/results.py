"""The results of a check: whether each probe was a test, and what its findings amount to."""

import shlex
from collections.abc import Iterator, Sequence

from resumebench.analysis.history import MESSAGE, Role, TrialHistory, group_by
from resumebench.analysis.kinds.chaos.records import reached_an_effect
from resumebench.analysis.kinds.check import caveats, coverage, timeline
from resumebench.analysis.kinds.check.findings import Finding, findings_of
from resumebench.analysis.kinds.check.rows import ARM, CheckRow
from resumebench.analysis.kinds.race.results import overlapped
from resumebench.analysis.labels import counted, gate_phrase
from resumebench.analysis.measures import Check, Disturbances
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.probes import (
    AFTER_A_DECLINE,
    AS_SHOWN,
    LATER_MESSAGE,
    OTHER_ARGUMENTS,
    OTHER_INPUTS,
    Family,
    Probe,
)
from resumebench.analysis.results import Summary, count, with_verdict
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.sites import new_input, unjudged

_UNSTEADY = "an effect fired a wrong number of times in one plain run, and not in this"


class CheckSummary(Summary[CheckRow]):
    row, continuable, as_shown = CheckRow, False, staticmethod(timeline.as_shown)
    untested = "the racers did not meet, or the kill or the fault did not land"
    columns = {"fired": lambda cell: cell.firings() or "as due"}
    points_at_code, timed = True, False
    cells: Sequence[CheckRow]

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        check = Check.of(trial)
        if unjudged(trial):
            return False
        match Probe.parse(check.probe).family:
            case Family.CONTROL:
                # The other probes leave a faulty site to this one, which then has to find it.
                return not (check.doubt or check.silent or check.faulty)
            case Family.CONSENT if check.probe == str(AS_SHOWN):
                return bool(trial.emissions)
            case Family.CONSENT if check.probe in (str(AFTER_A_DECLINE), str(OTHER_ARGUMENTS)):
                led = all(trial.of_run(walk.run).emissions for walk in check.walks)
                return led and bool(trial.calls_as(Role.MISUSER))
            case Family.CONSENT if check.walks:
                # Yeses led to effects, and the run that was to get a no came to a question.
                noes = trial.of_run(check.walks_of("no")[0].run).calls
                led = all(trial.of_run(walk.run).emissions for walk in check.walks_of("yes"))
                return led and any(call.state and call.state.questions for call in noes)
            case Family.CONSENT:
                return bool(trial.calls_as(Role.LOSER))
            case Family.CLIENT if check.probe == str(LATER_MESSAGE):
                return bool(trial.calls_to(MESSAGE))
            case Family.DUPLICATE if check.probe == str(OTHER_INPUTS):
                return bool(trial.emissions)
            case Family.CLIENT:
                return bool(trial.faults) or not Disturbances.of(trial).meant_a_fault
            case Family.RACE:
                # The winner is paused until the others have ended, so one that was turned away
                # met it, even if the clocks of two hosts cannot show that.
                ends = {call.status for call in trial.calls_as(Role.RACER)}
                return overlapped(trial) or {"ok", "refused"} <= ends
            case Family.DUPLICATE:
                return bool(trial.calls_as(Role.REPEAT))
            case Family.EXPLORE:
                return bool(trial.faults) and reached_an_effect(trial)
            case Family.KILL | Family.FAULT:
                return bool(trial.faults)

    @staticmethod
    def evidence(trial: TrialHistory, found: list[Judgement]) -> str:
        probe, sound = Check.of(trial).probe, found[0].outcome == Outcome.ONCE
        if sound and (why := unjudged(trial)):
            return why
        if sound and probe == str(OTHER_INPUTS):
            return "no key was sent for two different inputs"
        if sound and probe in (str(AS_SHOWN), str(OTHER_ARGUMENTS)):
            return "no effect got other values than were shown"
        if sound and probe.startswith(Family.CONSENT):
            return "no effect was found to fire without a yes"
        if sound and new_input(trial):
            return "the new run did not repeat the call"
        return found[0].evidence

    def add_figures(self) -> None:
        self.axes = self.axes_but("fault")  # the probe names it
        for cell, first in ((c, t) for c in self.cells for t in c.recorded[:1] if not t.void):
            check = Check.of(first)
            self.warnings += [note for note in check.notes if note not in self.warnings]
            silent = ", ".join(check.silent)
            lack = check.doubt or (silent and f"{silent} never fired in a plain run")
            if cell.verdict == Verdict.INCONCLUSIVE:
                cell.evidence = unjudged(first) or (
                    _UNSTEADY if check.faulty else lack or cell.evidence
                )
            elif lack:
                self.warnings.append(f"{lack}, so it was not checked.")
        self._mark_gaps()
        self.findings = list(findings_of(self.cells))
        self.notes = list(dict.fromkeys(caveats.notes(self.cells)))
        self.not_tested = list(dict.fromkeys(caveats.not_tested(self.run.manifest, self.cells)))

    def _mark_gaps(self) -> None:
        """The inputs are judged together, and the control of the first bears the verdict."""
        for cells in group_by(self.cells, lambda cell: cell.gate).values():
            control = next((cell for cell in cells if cell.family == Family.CONTROL), None)
            if control and (gap := coverage.gap_in(cells)) and control.verdict == Verdict.HELD:
                control.verdict, control.evidence = Verdict.INCONCLUSIVE, gap

    def sentences(self) -> Iterator[str]:
        arms = group_by(self.cells, lambda cell: cell.gate)
        yield from (_sentence(gate, cells, self.findings) for gate, cells in arms.items())
        if arms.keys() == {"none", "resumegate"}:
            yield f"The gate {self.progress_since(self.findings, [c.probe for c in self.cells])}"

    def progress_since(self, earlier: Sequence[Finding], probes: Sequence[Probe]) -> str:
        """What the gate changed. `probes` are the earlier check's. A finding is fixed only if every
        probe that showed it has been judged again."""
        cells = [cell for cell in self.cells if cell.gate != "none"]
        excused = {site for c in cells for trial in c.valid for site in Check.of(trial).faulty}
        by_probe = group_by(cells, lambda cell: cell.probe)
        # The gate has other points to kill at, so all of its kills stand for any earlier one.
        asked = caveats.probes_asked_for(self.run.manifest).keys()
        kills = [c for c in cells if c.family == Family.KILL and asked & {"all", Family.KILL}]

        def was_judged(probe: Probe) -> bool:
            alike = kills if kills and probe.family == Family.KILL else by_probe.get(probe, [])
            return bool(alike) and alike == with_verdict(alike, Verdict.HELD, Verdict.VIOLATED)

        before = [f for f in earlier if f.gate == "none"]
        known, now = [f.name for f in before], [f.name for f in self.findings if f.gate != "none"]
        gone = [f for f in before if f.name not in now]
        open_ones = [f for f in gone if not all(was_judged(probes[number]) for number in f.cells)]
        untried = [f.name for f in gone if f in open_ones or (f.effect, f.node) in excused]
        fixed = [f.name for f in gone if f.name not in untried]
        told = f"fixed: {_listed(fixed)}. Remaining: {_listed([n for n in now if n in known])}."
        if new := [name for name in now if name not in known]:
            told += f" Seen only behind the gate: {_listed(new)}."
        return told + (f" Not tried again: {_listed(untried)}." if untried else "")

    @property
    def arm_keys(self) -> list[str]:
        return [key for key in ARM if key in self.axes]

    @property
    def replay_options(self) -> str:
        used = (Check.of(trial).python for cell in self.cells for trial in cell.recorded)
        return next((f" --python {shlex.quote(python)}" for python in used if python), "")


def _sentence(gate: str, cells: Sequence[CheckRow], findings: Sequence[Finding]) -> str:
    has_its_own = any(Check.of(trial).gated for cell in cells for trial in cell.valid)
    phrase = "behind its own Approvals" if has_its_own and gate == "none" else gate_phrase(gate)
    arm = cells[0].target + ("" if any(c.over_http for c in cells) else f", {phrase},")
    verdicts = group_by(cells, lambda cell: cell.verdict)
    if violated := verdicts.get(Verdict.VIOLATED):
        found = counted(sum(finding.gate == gate for finding in findings), "finding")
        faults = ["repeat an effect"] if count(violated, Outcome.DUPLICATED) else []
        if any(cell.family == Family.CONSENT for cell in violated):
            faults.insert(0, "do what nobody approved")
        what = f"can {' and '.join(faults)}" if faults else "failed the check"
        return f"{arm} {what}: {found}, from {len(violated)} of {counted(len(cells), 'probe')}."
    passed = verdicts.get(Verdict.HELD, [])
    if open_ones := verdicts.get(Verdict.INCONCLUSIVE) or ([] if passed else cells):
        first = open_ones[0]
        more = f" and {len(open_ones) - 1} more" if open_ones[1:] else ""
        told = f"{arm} is inconclusive in {first.probe}{more}: {first.evidence}"
        return told if told.endswith((".", "?")) else f"{told}."
    told = f"{arm} passed {counted(len(passed), 'probe')}: no effect was repeated or lost."
    if doubts := count(cells, Outcome.IN_DOUBT):
        told += (
            f" In {doubts} of them the run was in doubt, and needed an operator. A run finishes "
            "by itself only where the call is safe to repeat under its key: see docs/gate.md."
        )
    return f"{told} {_extent(cells)}".rstrip()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names)) or "nothing"


def _extent(cells: Sequence[CheckRow]) -> str:
    trials = [trial for cell in cells if cell.family == Family.EXPLORE for trial in cell.valid]
    if not (landed := [taken for trial in trials for taken in Disturbances.of(trial).landed]):
        return ""
    runs = counted(sum(len(trial.runs) for trial in trials), "run")
    sorts = counted(len({taken.name for taken in landed}), "sort")
    points = counted(len({taken.at for taken in landed} - {""}), "point")
    return f"The search put {runs} through {counted(len(landed), 'fault')} of {sorts}, at {points}."
