"""Turns a check's violations into findings: what fired, where, how to see it, and the remedy."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check import checker
from resumebench.analysis.kinds.check.checker import CONTROL, Site, family_of, site_of
from resumebench.analysis.kinds.fault.judge import DESCRIPTIONS
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.reading import Row, Summary, grouped
from resumebench.analysis.run import Run

Finding = dict[str, Any]

ARM = ("subject", "backend", "gate", "durability", "sink", "answer_by", "racers", "saver")
_GATE = "Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it."
_KEY = "Send an idempotency key that is the same on every attempt, and name it with --key."
_ONCE = "Behind the gate, make the call through resumegate.once(), which stores its result."
_REMEDIES = {
    "replayed": (
        "Move the call below the interrupt(), or into a node or @task of its own: a node runs "
        "again from its top on every resume.",
        _ONCE,
    ),
    "raced": (_GATE, _KEY),
    "resent": (_GATE, _KEY),
    "crashed": (f"{_GATE} It holds such a run for an operator.", _KEY),
    "misanswered": (
        _GATE,
        "Answer by id, Command(resume={id: answer}), with one question to a node. "
        "--set answer_by=ticket tries that.",
    ),
    "lost": (
        "Store what has been paid after the call, not before, and give each item its own key.",
    ),
    "stranded": ("The trial's timeline shows which call failed, and the logs show why.",),
}
_BEHIND_THE_GATE = (
    "The gate repeats a node that is replay_safe or has a retry policy. Make the call through "
    "resumegate.once(), with idempotent=True only if the receiver honours the key.",
    _KEY,
)
_WHEN = {
    "replayed": "in a plain run, with no race and no crash",
    "raced": "when answers race",
    "resent": "when a request is sent again",
    "crashed": "after a crash or a fault",
}
_CAUSES = {CONTROL: "replayed", "race": "raced", "duplicate": "resent"}


@dataclass(frozen=True)
class _Sighting:
    rule: str
    site: Site
    cell: Row
    trial: TrialHistory


def findings_of(run: Run, summary: Summary) -> list[Finding]:
    trials, findings = run.trials_by_cell(), []
    for cells in grouped(summary["cells"], ARM).values():
        controls = [t for cell in cells if cell["probe"] == CONTROL for t in trials[cell["cell"]]]
        alike: dict[tuple[str, Site], list[_Sighting]] = {}
        for cell in cells:
            for trial in trials[cell["cell"]]:
                for rule, site in _breaches(trial, controls):
                    alike.setdefault((rule, site), []).append(_Sighting(rule, site, cell, trial))
        findings += [_finding(sightings, controls) for sightings in alike.values()]
    return findings


def _breaches(trial: TrialHistory, controls: Sequence[TrialHistory]) -> Iterator[tuple[str, Site]]:
    outcome = None if trial.unsupported else checker.judge(trial).outcome
    if outcome not in VIOLATIONS:
        return
    family, due = family_of(trial.measures["probe"]), checker.due_per_site(trial)
    fired = checker.as_due(trial)
    counts = fired.applied_per_effect()
    repeated = dict.fromkeys(site_of(e) for e in fired.emissions if counts[e.effect] > 1)
    plainly = checker.applied_per_site(controls[0]) if controls else Counter[Site]()
    for site in repeated:
        # Whatever a plain run repeats, every probe repeats too, and one remedy serves for all.
        yield "replayed" if plainly[site] > due[site] else _CAUSES.get(family, "crashed"), site
    if (node := checker.misapplied_repeat(trial)) is not None:
        yield "misanswered", Site("", node)
    elif outcome == Outcome.WRONG_ANSWER:
        yield from (("misanswered", s) for s in checker.applied_per_site(trial) if not due[s])
    elif outcome == Outcome.LOST and (missing := due - checker.applied_per_site(trial)):
        # A racer that comes late answers the next question, and so turns the run another way.
        rule = "misanswered" if family in ("race", "duplicate") and not repeated else "lost"
        lost_plainly = any(plainly[site] < due[site] for site in missing)
        yield from (("lost" if lost_plainly else rule, site) for site in missing)
    elif not repeated:
        yield "stranded", Site("", "")


def _finding(sightings: Sequence[_Sighting], controls: Sequence[TrialHistory]) -> Finding:
    # The plain run if it shows it, and of the kills the one that is easiest to picture.
    first = min(
        sightings, key=lambda s: s.cell["probe"] not in (CONTROL, f"kill: after {s.site.step}")
    )
    rule, site, cell, trial = first.rule, first.site, first.cell, first.trial
    calls = [e for t in (trial, *controls) for e in t.emissions if site_of(e) == site]
    # Of several calls in one node, the one that is repeated.
    counts = Counter(e.item for e in calls if e in trial.emissions)
    source = max(calls, key=lambda e: counts[e.item]).answer["source"] if calls else ""
    fired, due = checker.applied_per_site(trial)[site], checker.due_per_site(trial)[site]
    where = f' in node "{site.node}"' if site.node else ""
    if rule in _WHEN:
        instead = "once" if due == 1 else str(due)
        message = f"{site.step}{where} fires {fired} times instead of {instead} {_WHEN[rule]}"
    elif rule == "lost":
        message = f"{site.step}{where} fires {fired} of {due} times, yet the run finishes"
    else:
        message = checker.judge(trial).evidence
        if not site.step and rule == "misanswered":
            message = f"the question{where} is answered by a request that was not meant for it"
    gated = cell["gate"] != "none" and rule in ("raced", "resent", "crashed")
    return {
        "rule": rule,
        "message": message,
        "effect": site.step,
        "node": site.node,
        "source": source or cell["target"].rpartition(":")[0],
        "fired": fired,
        "due": due,
        "gate": cell["gate"],
        "backend": cell["backend"],
        "cells": list(dict.fromkeys(s.cell["cell"] for s in (first, *sightings))),
        "probe": cell["probe"],
        "trial": trial.id,
        "steps": _steps(cell),
        "remedies": list(_BEHIND_THE_GATE if gated else _REMEDIES[rule]),
    }


def _steps(cell: Row) -> str:
    family, _, detail = cell["probe"].partition(": ")
    if family == "fault":
        return DESCRIPTIONS[detail]
    if family == "duplicate":
        late = "Answer, wait for the reply, and send the same answer again."
        return late if detail == "late" else "Call invoke(None) on the run between its answers."
    return {
        CONTROL: "Start a run, and answer each question once.",
        "race": f"Answer {detail} from {cell['racers']} processes at once.",
        "kill": f'Kill the worker at "{detail}", and go on with the run in another.',
    }[family]


def as_text(finding: Finding, folder: Path, replay_options: str = "") -> str:
    gate = "" if finding["gate"] == "none" else f", behind {finding['gate']}"
    lines = [
        f"{finding['source']}: {finding['rule']}: {finding['message']}{gate}",
        f"  to see it  {finding['steps']}",
        f"             resumebench replay {shlex.quote(str(folder))} {finding['trial']}"
        + replay_options,
        f"  seen in    {counted(len(finding['cells']), 'probe')} on {finding['backend']}",
    ]
    for place, remedy in enumerate(finding["remedies"]):
        lines.append(f"  {'or' if place else 'remedy':<9}  {remedy}")
    return "\n".join(lines)


def progress_since(ungated: Summary, gated: Summary) -> str:
    """Which findings the gate fixed, and which remain. One that was not tried again is neither."""

    def name(finding: Finding) -> str:
        return f"{finding['effect'] or finding['node']} {finding['rule']}".strip()

    cells = [cell for cell in gated["cells"] if cell["gate"] != "none"]
    tried = {cell["family"] for cell in cells if cell["verdict"] in ("held", "violated")}
    remaining = dict.fromkeys(name(f) for f in gated["findings"] if f["gate"] != "none")
    fixed = dict.fromkeys(
        name(f)
        for f in ungated["findings"]
        if f["gate"] == "none" and family_of(f["probe"]) in tried and name(f) not in remaining
    )
    return (
        f"fixed: {', '.join(fixed) or 'nothing'}. Remaining: {', '.join(remaining) or 'nothing'}."
    )
