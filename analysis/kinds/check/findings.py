"""Turns a check's violations into findings: what fired, where, how to see it, and the remedy."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

from resumebench.analysis.history import Record, TrialHistory, group_by
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.kinds.chaos.results import smallest, worst_run
from resumebench.analysis.kinds.check import causes
from resumebench.analysis.kinds.check.causes import SURPLUS, Breach, Cause, Probed
from resumebench.analysis.kinds.check.remedies import Code, remedies
from resumebench.analysis.kinds.check.rows import ARM, CheckRow
from resumebench.analysis.kinds.check.steps import requests_of, steps_of
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import judgements
from resumebench.analysis.sites import made, per_site, what_counts

# Several causes share a finding's name. Users' files tell them apart by these words.
_CAUSES = {
    cause: name.lower().replace("_", " ")
    for name, cause in vars(causes).items()
    if isinstance(cause, Cause)
}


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
    stores: list[str] = []  # all that it was seen on
    inputs: list[int] = []  # likewise, by their numbers, if the check had several
    id: str = ""  # as a file of accepted findings has it. It names no line, since lines move.
    accepted: str = ""  # the user's reason
    replay_with: list[str] = []  # options that a replay needs, and that no run folder keeps

    @property
    def name(self) -> str:
        return f"{self.effect or self.node} {self.rule}".strip()

    @property
    def seen_in(self) -> str:
        """The store behind an HTTP endpoint is its own."""
        stores = "" if self.requests else f" on {listed(self.stores or [self.backend])}"
        inputs = f", with input{'s' * bool(self.inputs[1:])} {listed(self.inputs)}"
        return counted(len(self.cells), "probe") + stores + (inputs if self.inputs else "")

    @property
    def entry(self) -> str:
        """Its line in a file of accepted findings, but for the reason."""
        return f'{json.dumps(self.id, ensure_ascii=False)} = ""'

    @property
    def headline(self) -> str:
        return self.message + ("" if self.gate == "none" else f", behind {self.gate}")


class _Sighting(NamedTuple):
    found: Judgement
    breach: Breach
    cell: CheckRow
    trial: TrialHistory
    control: Check  # what the plain run has noted of the program
    search: TrialHistory | None = None  # the whole of it, where `trial` is its worst run


def findings_of(cells: Sequence[CheckRow]) -> Iterator[Finding]:
    """One for each cause and call, on however many inputs, stores and probes it was seen."""
    several_inputs = len({_input_of(cell) for cell in cells}) > 1
    for gated in group_by(cells, lambda cell: cell.gate).values():
        arms = group_by(gated, lambda cell: (*(cell.keys[key] for key in ARM), _input_of(cell)))
        sightings = [sighting for arm in arms.values() for sighting in _sightings(arm)]
        sightings.sort(key=lambda s: (s.cell.family == Family.EXPLORE, s.breach.cause.rank))
        by_cause = group_by(sightings, lambda s: (s.breach.cause, s.breach.site))
        for cause, site in list(by_cause):
            # Code that ignores a no ignores a null too, and one remedy serves for both.
            if cause == causes.AFTER_NO:
                by_cause[cause, site] += by_cause.pop((causes.AFTER_NULL, site), [])
        for alike in by_cause.values():
            inputs = sorted({_input_of(s.cell) for s in alike if several_inputs})
            yield _finding(alike).model_copy(update={"inputs": inputs, **_of_the_search(alike)})


def _input_of(cell: CheckRow) -> int:
    return int(cell.keys.get("input_number", 1))


def _sightings(arm: Sequence[CheckRow]) -> Iterator[_Sighting]:
    control = next((t for c in arm if c.family == Family.CONTROL for t in c.valid), None)
    noted = Check.of(control) if control else Check()
    for cell in arm:
        if cell.family != Family.EXPLORE:
            for trial in cell.violating:
                for seen in Probed(cell.family, trial, control).breaches(cell.judged[trial.id]):
                    yield _Sighting(*seen, cell, trial, noted)
            continue
        trials = sorted(cell.violating, key=lambda trial: Search.of(trial).shrunk is not None)
        for trial in {cell.judged[trial.id][0].outcome: trial for trial in trials}.values():
            run = worst_run(smallest(trial))
            seen = next(Probed(cell.family, run, None).breaches(judgements(run)))
            yield _Sighting(*seen, cell, run, noted, trial)


def _of_the_search(sightings: Sequence[_Sighting]) -> dict[str, object]:
    """A probe's steps are simpler, so the search's are told only where it alone saw the cause."""
    if not (search := sightings[0].search):
        return {}
    run = sightings[0].trial.runs[0]
    steps = f"The search failed in run {run}, and was stopped before it had shrunk that."
    own: dict[str, object] = {"trial": search.id, "steps": steps}
    if shrunk := Search.of(search).shrunk:
        own["steps"] = f"Take these steps. The search saw them fail{shrunk.how_often.lstrip(',')}."
        own |= {"numbered": list(shrunk.sentences), "file": shrunk.file}
    return own


def _finding(sightings: Sequence[_Sighting]) -> Finding:
    # The plain run if it shows it, and of the kills the one that is easiest to picture.
    clearest = Probe(Family.CONTROL), Probe(Family.KILL, f"after {sightings[0].breach.site.step}")
    first = min(sightings, key=lambda sighting: sighting.cell.probe not in clearest)
    found, (cause, site, emission, question), cell, trial, control, search = first
    call, (fired, due) = made(emission), _counts(first)
    where = f' in node "{site.node}"' if site.node else ""
    keyed = bool(emission and emission.key)
    gated, is_a_graph = cell.gate == "resumegate" or control.gated, ":" in cell.target
    code = Code(
        site.step,
        call,
        question,
        gated,
        keyed,
        cell.over_http,
        is_a_graph=is_a_graph,
        framework=control.framework,
        backend=cell.backend,
    )
    shown = {line.source: line.code for line in (question, call) if line and line.code}
    return Finding(
        rule=cause.name,
        message=(cause.what + (", in the search" if search else cause.when)).format(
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
        source=call.source
        or (question and question.source)
        or cell.target.rpartition(":")[0]
        or cell.target,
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
        stores=list(dict.fromkeys(sighting.cell.backend for sighting in sightings)),
        id=_id_of(first),
    )


def _id_of(sighting: _Sighting) -> str:
    """Such as "pay in refund: unapproved (after no)"."""
    cause, site, gate = sighting.breach.cause, sighting.breach.site, sighting.cell.gate
    call = " in ".join(filter(None, [site.step, site.node]))
    detail = _CAUSES.get(cause, cause.name)
    what = cause.name + ("" if detail == cause.name else f" ({detail})")
    return ": ".join(filter(None, [call, what])) + ("" if gate == "none" else f" behind {gate}")


def listed(names: Sequence[object]) -> str:
    texts = list(map(str, names))
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def _counts(sighting: _Sighting) -> tuple[int, int]:
    """How often it fired, and how often it was due."""
    found, (cause, site, _, _), cell, trial, *_ = sighting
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
        *(f"             {hint}" for hint in [replay_hint(finding.replay_with)] if hint),
        f"  seen in    {finding.seen_in}",
    ]
    for place, remedy in enumerate(finding.remedies):
        lines.append(f"  {'or' if place else 'remedy':<9}  {remedy}")
    if finding.accepted:
        lines.insert(1 + len(finding.lines), f"  accepted   {finding.accepted}")
    elif finding.id:
        lines.append(f"  to accept  {finding.entry}  # a reason, in the file of --accept")
    return "\n".join(lines)


def replay_hint(options: Sequence[str]) -> str:
    return f"Add {listed(options)}, as given to the check." if options else ""
