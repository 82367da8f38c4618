"""Turns a check's violations into findings: what fired, where, how to see it, and the remedy."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

from resumebench.analysis.history import Record, TrialHistory, group_by
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.kinds.chaos.results import smallest, worst_run
from resumebench.analysis.kinds.check.causes import SURPLUS, Breach, Probed
from resumebench.analysis.kinds.check.remedies import Code, remedies
from resumebench.analysis.kinds.check.rows import ARM, CheckRow
from resumebench.analysis.kinds.check.steps import requests_of, steps_of
from resumebench.analysis.labels import counted
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.results import grouped
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import judgements
from resumebench.analysis.sites import made, per_site, what_counts


class Finding(Record):
    """Users get it as a dict, so no field ever goes."""

    rule: str
    message: str
    effect: str
    node: str
    source: str
    fired: int
    due: int
    gate: str
    backend: str
    cells: list[int]  # all that show it. The next three describe the first.
    probe: Annotated[Probe, BeforeValidator(lambda p: Probe.parse(str(p))), PlainSerializer(str)]
    trial: str
    steps: str
    remedies: list[str]
    lines: dict[str, str] = {}  # the code of the question and of the call, by FILE:LINE
    requests: list[str] = []  # as curl commands, with comments between them
    numbered: list[str] = []  # the steps that the search has shrunk it to
    file: str = ""  # in the run folder, by which `replay` takes those steps

    @property
    def name(self) -> str:
        return f"{self.effect or self.node} {self.rule}".strip()

    @property
    def seen_in(self) -> str:
        """The store behind an HTTP endpoint is its own."""
        return counted(len(self.cells), "probe") + ("" if self.requests else f" on {self.backend}")

    @property
    def headline(self) -> str:
        return self.message + ("" if self.gate == "none" else f", behind {self.gate}")


class _Sighting(NamedTuple):
    found: Judgement
    breach: Breach
    cell: CheckRow
    trial: TrialHistory


def findings_of(cells: Sequence[CheckRow]) -> Iterator[Finding]:
    for arm in grouped(cells, ARM).values():
        control = next((t for c in arm if c.family == Family.CONTROL for t in c.valid), None)
        sightings = [
            _Sighting(*seen, cell, trial)
            for cell in arm
            if cell.family != Family.EXPLORE
            for trial in cell.violating
            for seen in Probed(cell.family, trial, control).breaches(cell.judged[trial.id])
        ]
        sightings.sort(key=lambda sighting: sighting.breach.cause.rank)
        yield from map(_finding, group_by(sightings, lambda s: s.breach[:2]).values())
        for cell in (cell for cell in arm if cell.family == Family.EXPLORE):
            trials = sorted(cell.violating, key=lambda trial: Search.of(trial).shrunk is not None)
            for trial in {cell.judged[trial.id][0].outcome: trial for trial in trials}.values():
                yield _of_a_search(cell, trial)


def _of_a_search(cell: CheckRow, trial: TrialHistory) -> Finding:
    run, shrunk = worst_run(smallest(trial)), Search.of(trial).shrunk
    seen = next(Probed(cell.family, run, None).breaches(judgements(run)))
    steps = f"The search failed in run {run.runs[0]}, and was stopped before it had shrunk that."
    own: dict[str, object] = {"trial": trial.id, "steps": steps}
    if shrunk:
        own["steps"] = f"Take these steps. The search saw them fail{shrunk.how_often.lstrip(',')}."
        own |= {"numbered": list(shrunk.sentences), "file": shrunk.file}
    return _finding([_Sighting(*seen, cell, run)], ", in the search").model_copy(update=own)


def _finding(sightings: Sequence[_Sighting], when: str = "") -> Finding:
    # The plain run if it shows it, and of the kills the one that is easiest to picture.
    clearest = Probe(Family.CONTROL), Probe(Family.KILL, f"after {sightings[0].breach.site.step}")
    first = min(sightings, key=lambda sighting: sighting.cell.probe not in clearest)
    found, (cause, site, emission, question), cell, trial = first
    call, (fired, due) = made(emission), _counts(first)
    where = f' in node "{site.node}"' if site.node else ""
    keyed = bool(emission and emission.key)
    code = Code(site.step, call, question, cell.gate == "resumegate", keyed, cell.over_http)
    shown = {line.source: line.code for line in (question, call) if line and line.code}
    return Finding(
        rule=cause.name,
        message=(cause.what + (when or cause.when)).format(
            effect=site.step + where,
            where=where,
            times="once" if fired == 1 else f"{fired} times",
            due={0: "never", 1: "once"}.get(due, due),
            fired=fired,
            count=due,
            evidence=found.evidence,
        ),
        effect=site.step,
        node=site.node,
        source=call.source or cell.target.rpartition(":")[0] or cell.target,
        fired=fired,
        due=due,
        gate=cell.gate,
        backend=cell.backend,
        cells=list(dict.fromkeys(s.cell.number for s in (first, *sightings))),
        probe=cell.probe,
        trial=trial.id,
        steps=steps_of(cell.probe, cell.racers, cell.over_http),
        remedies=remedies(cause, code),
        requests=requests_of(trial),
        lines=dict(sorted(shown.items(), key=lambda line: (len(line[0]), line[0]))),
    )


def _counts(sighting: _Sighting) -> tuple[int, int]:
    """How often it fired, and how often it was due."""
    found, (cause, site, _, _), cell, trial = sighting
    if cell.family == Family.CONSENT:
        return sum(emission.step == site.step for emission in found.emissions), 0
    trial = what_counts(trial)
    applied, due = per_site(trial.emissions), per_site(trial.dues)
    # --fires counts in all nodes together.
    sites = [one for one in applied if one.step == site.step] if cause == SURPLUS else [site]
    return sum(applied[one] for one in sites), sum(due[one] for one in sites)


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
        f"  seen in    {finding.seen_in}",
    ]
    for place, remedy in enumerate(finding.remedies):
        lines.append(f"  {'or' if place else 'remedy':<9}  {remedy}")
    return "\n".join(lines)
