"""The search that `--explore` adds to a check, in the check's own words."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos import checker as chaos
from resumebench.analysis.kinds.chaos.records import shrunk_of, taken_in
from resumebench.analysis.kinds.chaos.shown import smallest, worst_run
from resumebench.analysis.kinds.check import checker, services
from resumebench.analysis.kinds.check.calls import Made, Site, made, site_of
from resumebench.analysis.kinds.check.probes import Family
from resumebench.analysis.kinds.check.remedies import Cause, Code, remedies
from resumebench.analysis.kinds.check.results import CheckRow, Finding, Rule
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS, Outcome

_ANSWERS = {"duplicate_answer", "late_answer"}


def findings_of(cells: Sequence[CheckRow]) -> Iterator[Finding]:
    for cell in (cell for cell in cells if cell.family == Family.EXPLORE):
        failed = {chaos.judge(t).outcome: t for t in sorted(cell.valid, key=_is_shrunk)}
        yield from (_finding(cell, t) for outcome, t in failed.items() if outcome in VIOLATIONS)


def extent(cells: Sequence[CheckRow]) -> str:
    """Such as "The search ran 41 runs under 87 faults of 9 sorts." """
    trials = [t for cell in cells if cell.family == Family.EXPLORE for t in cell.valid]
    landed = [taken for trial in trials for taken in taken_in(trial) if not taken.missed]
    if not landed:
        return ""
    runs = counted(sum(len(trial.runs) for trial in trials), "run")
    sorts = counted(len({taken.name for taken in landed}), "sort")
    points = counted(len({taken.at for taken in landed} - {""}), "point")
    return f"The search put {runs} through {counted(len(landed), 'fault')} of {sorts}, at {points}."


def _is_shrunk(trial: TrialHistory) -> bool:
    return "shrunk" in trial.measures


def _finding(cell: CheckRow, trial: TrialHistory) -> Finding:
    run, shrunk = worst_run(smallest(trial)), shrunk_of(trial)
    found = chaos.judge_run(run)
    names = {t.name for t in taken_in(smallest(trial)) if t.run in run.runs and not t.missed}
    applied, due = checker.applied_per_site(run), checker.due_per_site(run)
    site, cause, rule, message = Site("", ""), Cause.STRANDED, Rule.STRANDED, found.evidence
    if found.outcome == Outcome.DUPLICATED:
        counts = run.applied_per_effect()
        site = next(site_of(e) for e in run.emissions if counts[e.effect] > 1)
        resent = bool(names) and names <= _ANSWERS
        cause, rule = (Cause.RESENT, Rule.RESENT) if resent else (Cause.CRASHED, Rule.CRASHED)
        should = {0: "never", 1: "once"}.get(due[site], due[site])
        message = f"{_named(site)} fires {applied[site]} times instead of {should}"
    elif found.outcome == Outcome.LOST:
        cause, rule = Cause.LOST, Rule.LOST
        if "finished" in found.evidence and (missing := due - applied):
            site = next(iter(missing))
            times = f"{applied[site]} of {due[site]} times"
            message = f"{_named(site)} fires {times}, yet the run finishes"
    elif found.outcome != Outcome.STRANDED:
        cause, rule = Cause.OTHER_REQUEST, Rule.MISANSWERED
    emission = next((e for e in (*run.emissions, *trial.emissions) if site_of(e) == site), None)
    call, service = made(emission) if emission else Made(), services.is_service(cell)
    code = Code(site.step, call, None, cell.gate != "none", bool(emission and emission.key))
    steps = f"The search failed in run {run.runs[0]}, and was stopped before it had shrunk that."
    if shrunk:
        steps = f"Take these steps. The search saw them fail{shrunk.how_often.lstrip(',')}."
    return Finding(
        rule=rule,
        message=f"{message}, in the search",
        effect=site.step,
        node=site.node,
        source=cell.target if service else call.source or cell.target.rpartition(":")[0],
        fired=applied[site],
        due=due[site],
        gate=cell.gate,
        backend=cell.backend,
        cells=[cell.number],
        probe=cell.probe,
        trial=trial.id,
        steps=steps,
        remedies=services.remedies(cause) if service else remedies(cause, code),
        lines={call.source: call.code} if call.code else {},
        numbered=list(shrunk.sentences) if shrunk else [],
        file=shrunk.file if shrunk else "",
    )


def _named(site: Site) -> str:
    return site.step + (f' in node "{site.node}"' if site.node else "")
