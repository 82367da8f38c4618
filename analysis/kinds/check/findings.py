"""Turns a check's violations into findings: what fired, where, how to see it, and the remedy."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.check import checker
from resumebench.analysis.kinds.check.checker import Site, site_of
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.analysis.kinds.check.results import CheckRow, CheckSummary, Finding, Rule
from resumebench.analysis.kinds.fault.judge import DESCRIPTIONS
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict
from resumebench.analysis.points import Point
from resumebench.analysis.reading import grouped, with_verdict

ARM = ("subject", "backend", "gate", "durability", "sink", "answer_by", "racers", "saver")
_GATE = "Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it."
_KEY = "Send an idempotency key that is the same on every attempt, and name it with --key."
_ONCE = "Behind the gate, make the call through resumegate.once(), which stores its result."
_REMEDIES = {
    Rule.REPLAYED: (
        "Move the call below the interrupt(), or into a node or @task of its own: a node runs "
        "again from its top on every resume.",
        _ONCE,
    ),
    Rule.RACED: (_GATE, _KEY),
    Rule.RESENT: (_GATE, _KEY),
    Rule.CRASHED: (f"{_GATE} It holds such a run for an operator.", _KEY),
    Rule.MISANSWERED: (
        _GATE,
        "Answer by id, Command(resume={id: answer}), with one question to a node. "
        "--set answer_by=ticket tries that.",
    ),
    Rule.LOST: (
        "Store what has been paid after the call, not before, and give each item its own key.",
    ),
    Rule.STRANDED: ("The trial's timeline shows which call failed, and the logs show why.",),
}
_BEHIND_THE_GATE = (
    "The gate repeats a node that is replay_safe or has a retry policy. Make the call through "
    "resumegate.once(), with idempotent=True only if the receiver honours the key.",
    _KEY,
)
_WHEN = {
    Rule.REPLAYED: "in a plain run, with no race and no crash",
    Rule.RACED: "when answers race",
    Rule.RESENT: "when a request is sent again",
    Rule.CRASHED: "after a crash or a fault",
}
_CAUSES = {Family.CONTROL: Rule.REPLAYED, Family.RACE: Rule.RACED, Family.DUPLICATE: Rule.RESENT}


class _Sighting(NamedTuple):
    rule: Rule
    site: Site
    cell: CheckRow
    trial: TrialHistory


def findings_of(cells: Sequence[CheckRow]) -> Iterator[Finding]:
    for arm in grouped(cells, ARM).values():
        controls = [t for cell in arm if cell.family == Family.CONTROL for t in cell.recorded]
        sightings = [
            _Sighting(rule, site, cell, trial)
            for cell in arm
            for trial in cell.valid
            for rule, site in _breaches(trial, controls)
        ]
        for alike in group_by(sightings, lambda s: (s.rule, s.site)).values():
            yield _finding(alike, controls)


def _breaches(trial: TrialHistory, controls: Sequence[TrialHistory]) -> Iterator[tuple[Rule, Site]]:
    if (outcome := checker.judge(trial).outcome) not in VIOLATIONS:
        return
    family, due = checker.probe_of(trial).family, checker.due_per_site(trial)
    fired = checker.matched_to_dues(trial)
    counts = fired.applied_per_effect()
    repeated = dict.fromkeys(site_of(e) for e in fired.emissions if counts[e.effect] > 1)
    plainly = checker.applied_per_site(controls[0]) if controls else Counter[Site]()
    cause = _CAUSES.get(family, Rule.CRASHED)
    # Whatever a plain run repeats, every probe repeats too, and one remedy serves for all.
    yield from ((Rule.REPLAYED if plainly[site] > due[site] else cause, site) for site in repeated)
    if (node := checker.misapplied_repeat(trial)) is not None:
        yield Rule.MISANSWERED, Site("", node)
    elif outcome == Outcome.WRONG_ANSWER:
        yield from ((Rule.MISANSWERED, s) for s in checker.applied_per_site(trial) if not due[s])
    elif outcome == Outcome.LOST and (missing := due - checker.applied_per_site(trial)):
        # A racer that comes late answers the next question, and so turns the run another way.
        turned = family in (Family.RACE, Family.DUPLICATE) and not repeated
        turned = turned and all(plainly[site] >= due[site] for site in missing)
        yield from ((Rule.MISANSWERED if turned else Rule.LOST, site) for site in missing)
    elif not repeated:
        yield Rule.STRANDED, Site("", "")


def _finding(sightings: Sequence[_Sighting], controls: Sequence[TrialHistory]) -> Finding:
    # The plain run if it shows it, and of the kills the one that is easiest to picture.
    after = Point("after", sightings[0].site.step)
    clearest = Probe(Family.CONTROL), Probe(Family.KILL, str(after))
    rule, site, cell, trial = first = min(sightings, key=lambda s: s.cell.probe not in clearest)
    calls = [e for t in (trial, *controls) for e in t.emissions if site_of(e) == site]
    # Of several calls in one node, the one that is repeated.
    counts = Counter(e.item for e in calls if e in trial.emissions)
    source = max(calls, key=lambda e: counts[e.item]).answer["source"] if calls else ""
    fired, due = checker.applied_per_site(trial)[site], checker.due_per_site(trial)[site]
    where = f' in node "{site.node}"' if site.node else ""
    if rule in _WHEN:
        instead = "once" if due == 1 else str(due)
        message = f"{site.step}{where} fires {fired} times instead of {instead} {_WHEN[rule]}"
    elif rule == Rule.LOST:
        message = f"{site.step}{where} fires {fired} of {due} times, yet the run finishes"
    else:
        message = checker.judge(trial).evidence
        if not site.step and rule == Rule.MISANSWERED:
            message = f"the question{where} is answered by a request that was not meant for it"
    gated = cell.gate != "none" and rule in (Rule.RACED, Rule.RESENT, Rule.CRASHED)
    return Finding(
        rule=rule,
        message=message,
        effect=site.step,
        node=site.node,
        source=source or cell.target.rpartition(":")[0],
        fired=fired,
        due=due,
        gate=cell.gate,
        backend=cell.backend,
        cells=list(dict.fromkeys(s.cell.number for s in (first, *sightings))),
        probe=cell.probe,
        trial=trial.id,
        steps=_steps(cell),
        remedies=list(_BEHIND_THE_GATE if gated else _REMEDIES[rule]),
    )


def _steps(cell: CheckRow) -> str:
    family, case = cell.probe
    if family == Family.FAULT:
        name, _, route = case.partition(" at ")
        return DESCRIPTIONS[name].format(route=route)
    if family == Family.DUPLICATE:
        late = "Answer, wait for the reply, and send the same answer again."
        return late if case == "late" else "Call invoke(None) on the run between its answers."
    return {
        Family.CONTROL: "Start a run, and answer each question once.",
        Family.RACE: f"Answer {case} from {cell.racers} processes at once.",
        Family.KILL: f'Kill the worker at "{case}", and go on with the run in another.',
    }[family]


def as_text(finding: Finding, folder: Path, replay_options: str = "") -> str:
    gate = "" if finding.gate == "none" else f", behind {finding.gate}"
    lines = [
        f"{finding.source}: {finding.rule}: {finding.message}{gate}",
        f"  to see it  {finding.steps}",
        f"             resumebench replay {shlex.quote(str(folder))} {finding.trial}"
        + replay_options,
        f"  seen in    {counted(len(finding.cells), 'probe')} on {finding.backend}",
    ]
    for place, remedy in enumerate(finding.remedies):
        lines.append(f"  {'or' if place else 'remedy':<9}  {remedy}")
    return "\n".join(lines)


def progress_since(earlier: Sequence[Finding], gated: CheckSummary) -> str:
    """Which findings the gate fixed, and which remain. One that was not tried again is neither."""

    def name(finding: Finding) -> str:
        return f"{finding.effect or finding.node} {finding.rule}".strip()

    judged = with_verdict(gated.cells, Verdict.HELD, Verdict.VIOLATED)
    tried = {cell.family for cell in judged if cell.gate != "none"}
    remaining = dict.fromkeys(name(f) for f in gated.findings if f.gate != "none")
    retried = [name(f) for f in earlier if f.gate == "none" and f.probe.family in tried]
    fixed = dict.fromkeys(found for found in retried if found not in remaining)
    return (
        f"fixed: {', '.join(fixed) or 'nothing'}. Remaining: {', '.join(remaining) or 'nothing'}."
    )
