"""Runs the scoreboard's experiments, for each subject with and without the gate."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from resumebench.analysis.scoreboard.board import GATE, Entrant, Index
from resumebench.analysis.scoreboard.questions import ANSWERS, COST, KILL, RACE
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.programs.table import program_named
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.run.series import Series, Watch
from resumebench.scenarios.gates.table import gates_for
from resumebench.scenarios.subjects.catalog import SUBJECTS

# A second way to use DBOS, kept for one of its bugs, and an agent that is no framework.
_ONLY_IF_NAMED = ("dbos-queued", "careless")
_BOTH = ["none", GATE]
_EXPERIMENTS: Mapping[str, Mapping[str, Any]] = {
    RACE: {
        "kind": "race",
        "gate": _BOTH,
        "reps": 3,
        "answers": ["same", "conflicting"],
        "node_ms": 300,
        "jitter_ms": [0, 250],  # some stores catch racers only if they arrive together
        "lease_s": 2,
    },
    ANSWERS: {
        "kind": "conformance",
        "gate": _BOTH,
        "reps": 1,
        "probe": ["late-duplicate", "late-duplicate-bare", "rejection"],
    },
    KILL: {
        "kind": "kill",
        "gate": _BOTH,
        "reps": 1,
        "workflow": "approval",
        "order": "in_turn",
        "lease_s": 0.5,
    },
    COST: {"kind": "overhead", "gate": GATE, "reps": 3, "runs": 10},
}


def score(out: Path, subjects: Sequence[str], continuing: bool, watch: Watch) -> list[str]:
    """Record the experiments in `out`. Returns how the instrument failed in mid-run."""
    named = _entrants(subjects)
    missing = dict.fromkeys(_EXPERIMENTS, "the run was stopped before it")
    entrants = named or _entrants([name for name in SUBJECTS if name not in _ONLY_IF_NAMED])
    fresh = Index(experiments=list(_EXPERIMENTS), missing=missing, entrants=entrants)
    series = Series(out, fresh, continuing)
    entrants = series.index.entrants
    if named and named != entrants:
        begun = ", ".join(entrant.subject for entrant in entrants)
        raise BadInput(f"{out} was begun with {begun}. To continue it, name those or none.")
    arms = {(entrant.subject, gate) for entrant in entrants for gate in entrant.gates}

    def experiment(name: str, watcher: Watcher) -> Sequence[str]:
        keys = {**_EXPERIMENTS[name], "subject": [entrant.subject for entrant in entrants]}
        scenario = parse_scenario(keys, name, "scoreboard")
        if not (cells := tuple(c for c in scenario.cells if (c.subject, c.gate) in arms)):
            return ()
        settings = Settings(out / name, continuing=True)
        return record(dataclasses.replace(scenario, cells=cells), settings, watcher)[1]

    return series.run(list(_EXPERIMENTS), experiment, watch)


def _entrants(subjects: Sequence[str]) -> list[Entrant]:
    try:
        specs = [program_named(text.strip()) for typed in subjects for text in typed.split(",")]
    except ValueError as error:
        raise BadInput(str(error)) from None
    if own := next((spec for spec in specs if spec.description), None):
        raise BadInput(
            f"{own} is {own.entry.about}. `resumebench check` asks these questions of one."
        )
    return [
        Entrant(
            subject=spec.text,
            package=spec.entry.package,
            gates=[gate for gate in _BOTH if gate in gates_for(spec.entry)],
        )
        for spec in {spec.text: spec for spec in specs}.values()
    ]
