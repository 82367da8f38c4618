"""Turns a check's violations into findings: what fired, where, how to see it, and the remedy."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.check import checker, explored, services
from resumebench.analysis.kinds.check.calls import Made, made
from resumebench.analysis.kinds.check.causes import Breach, breaches
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.analysis.kinds.check.remedies import Cause, Code, remedies
from resumebench.analysis.kinds.check.results import CheckRow, Finding, Rule
from resumebench.analysis.labels import counted
from resumebench.analysis.points import Point
from resumebench.analysis.reading import grouped

ARM = ("subject", "backend", "gate", "durability", "sink", "answer_by", "racers", "saver")
_PLAINLY = "in a plain run, with no race and no crash"
_TOO_OFTEN = "{effect} fires {times} instead of {due}"
_ASKED = "{effect} gets what the question did not show: on resume, "
# Gravest first, with what each says.
_FINDINGS = {
    Cause.BEFORE_ANSWER: (Rule.UNAPPROVED, "{effect} fires before anyone has answered"),
    Cause.AFTER_NO: (Rule.UNAPPROVED, "{effect} fires after a no, just as it does after a yes"),
    Cause.CHANGED: (Rule.CHANGED, _ASKED + "the node asks something else and takes the answer"),
    Cause.OTHER_QUESTION: (Rule.MISANSWERED, _ASKED + "another interrupt() takes the answer"),
    Cause.ABOVE_QUESTION: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.LATER_QUESTION: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.SIBLING_ASKS: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.NOTHING_STORED: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.RUNS_AGAIN: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.SURPLUS: (Rule.REPLAYED, f"{_TOO_OFTEN} {_PLAINLY}"),
    Cause.RETRIED: (Rule.CRASHED, f"{_TOO_OFTEN} when its reply is lost, because it is retried"),
    Cause.RACED: (Rule.RACED, f"{_TOO_OFTEN} when answers race"),
    Cause.RACING_NO: (Rule.UNAPPROVED, "{effect} fires although a racing no is acknowledged"),
    Cause.RESENT: (Rule.RESENT, f"{_TOO_OFTEN} when a request is sent again"),
    Cause.CRASHED: (Rule.CRASHED, f"{_TOO_OFTEN} after a crash or a fault"),
    Cause.NEW_INPUT: (Rule.RESENT, f"{_TOO_OFTEN} when new input comes before it has returned"),
    Cause.CHECKPOINT: (Rule.RESENT, f"{_TOO_OFTEN} when a request names a checkpoint"),
    Cause.OTHER_REQUEST: (Rule.MISANSWERED, "{evidence}"),
    Cause.LOST: (Rule.LOST, "{effect} fires {fired} of {count} times, yet the run finishes"),
    Cause.STRANDED: (Rule.STRANDED, "{evidence}"),
}


class _Sighting(NamedTuple):
    breach: Breach
    cell: CheckRow
    trial: TrialHistory


def findings_of(cells: Sequence[CheckRow]) -> Iterator[Finding]:
    for arm in grouped(cells, ARM).values():
        control = next((t for c in arm if c.family == Family.CONTROL for t in c.valid), None)
        sightings = [
            _Sighting(breach, cell, trial)
            for cell in arm
            if cell.family != Family.EXPLORE
            for trial in cell.valid
            for breach in breaches(trial, control)
        ]
        sightings.sort(key=lambda sighting: list(_FINDINGS).index(sighting.breach.cause))
        yield from map(_finding, group_by(sightings, lambda s: s.breach[:2]).values())
        yield from explored.findings_of(arm)


def _finding(sightings: Sequence[_Sighting]) -> Finding:
    # The plain run if it shows it, and of the kills the one that is easiest to picture.
    after = Point("after", sightings[0].breach.site.step)
    clearest = Probe(Family.CONTROL), Probe(Family.KILL, str(after))
    breach, cell, trial = first = min(sightings, key=lambda s: s.cell.probe not in clearest)
    cause, site, emission, question = breach
    call = made(emission) if emission else Made()
    fired, due = _counts(breach, trial)
    rule, message = _FINDINGS[cause]
    where = f' in node "{site.node}"' if site.node else ""
    if cause == Cause.OTHER_REQUEST and not site.step:
        message = "the question{where} is answered by a request that was not meant for it"
    code = Code(site.step, call, question, cell.gate != "none", bool(emission and emission.key))
    service = services.is_service(cell)
    shown = {line.source: line.code for line in (question, call) if line and line.code}
    return Finding(
        rule=rule,
        message=message.format(
            effect=site.step + where,
            where=where,
            times="once" if fired == 1 else f"{fired} times",
            due={0: "never", 1: "once"}.get(due, due),
            fired=fired,
            count=due,
            evidence=checker.judge(trial).evidence,
        ),
        effect=site.step,
        node=site.node,
        source=cell.target if service else call.source or cell.target.rpartition(":")[0],
        fired=fired,
        due=due,
        gate=cell.gate,
        backend=cell.backend,
        cells=list(dict.fromkeys(s.cell.number for s in (first, *sightings))),
        probe=cell.probe,
        trial=trial.id,
        steps=services.steps_in(cell),
        remedies=services.remedies(cause) if service else remedies(cause, code),
        requests=services.requests_of(trial),
        lines=dict(sorted(shown.items(), key=lambda line: (len(line[0]), line[0]))),
    )


def _counts(breach: Breach, trial: TrialHistory) -> tuple[int, int]:
    """How often it fired, and how often it was due."""
    if checker.probe_of(trial).family == Family.CONSENT:
        return max(1, sum(e.step == breach.site.step for e in checker.unapproved(trial))), 0
    trial = checker.what_counts(trial)
    applied, due = checker.applied_per_site(trial), checker.due_per_site(trial)
    sites = [breach.site]
    if breach.cause == Cause.SURPLUS:  # --fires counts in all nodes together
        sites = [site for site in applied if site.step == breach.site.step]
    return sum(applied[site] for site in sites), sum(due[site] for site in sites)


def as_text(finding: Finding, folder: Path, replay_options: str = "") -> str:
    width = max(map(len, finding.lines), default=0)
    replayed = [str(folder / finding.file)] if finding.file else [str(folder), finding.trial]
    lines = [
        f"{finding.source}: {finding.rule}: {finding.headline}",
        *(f"    {source:<{width}} | {code}" for source, code in finding.lines.items()),
        f"  to see it  {finding.steps}",
        *(f"             {request}" for request in finding.requests),
        *(f"             {n}. {step}" for n, step in enumerate(finding.numbered, 1)),
        f"             resumebench replay {shlex.join(replayed)}{replay_options}",
        f"  seen in    {counted(len(finding.cells), 'probe')}"
        + ("" if finding.is_of_a_service else f" on {finding.backend}"),
    ]
    for place, remedy in enumerate(finding.remedies):
        lines.append(f"  {'or' if place else 'remedy':<9}  {remedy}")
    return "\n".join(lines)
