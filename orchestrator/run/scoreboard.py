"""Runs the scoreboard's experiments, for each subject and for each gate."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from resumebench.analysis.scoreboard import gates as compared
from resumebench.analysis.scoreboard.board import GATE, Entrant, Index
from resumebench.analysis.scoreboard.questions import ANSWERS, COST, KILL, RACE
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import Scenario, parse_scenario
from resumebench.orchestrator.programs.table import program_named
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.run.series import Series, Watch
from resumebench.scenarios.gates.table import RIVALS, gate_named, gates_for
from resumebench.scenarios.subjects.catalog import SUBJECTS

# A second way to use DBOS, kept for one of its bugs, and an agent that is no framework.
_ONLY_IF_NAMED = ("dbos-queued", "careless")
_BOTH = ["none", GATE]
_EXPERIMENTS: Mapping[str, Mapping[str, Any]] = {
    RACE: {
        "kind": "race",
        "gate": _BOTH,
        "reps": 6,  # ADK runs a rejected call in only a few of these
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
# On these the gate forces sync durability, which prevents some repeats, so both arms get it.
_SYNCED = ("langgraph", "langchain")
_EVERY_GATE = ["resumegate-plain", "remit", *(rival.name for rival in RIVALS)]
_OF_GATES: Mapping[str, Mapping[str, Any]] = {
    compared.RACE: _EXPERIMENTS[RACE],
    compared.ANSWERS: _EXPERIMENTS[ANSWERS],
    compared.KILL: {**_EXPERIMENTS[KILL], "durability": "sync"},
    compared.FAULT: {
        "kind": "fault",
        "fault": "receiver_loses_reply",
        "workflow": "approval",
        "durability": "sync",
        "lease_s": 0.5,
    },
    compared.COST: {
        "kind": "overhead",
        "backend": list(compared.STORES.values()),
        "concurrency": list(compared.LOADS.values()),
        "durability": "sync",
        "through_once": True,
        "reps": 6,
        "runs": 32,
    },
}


def score(
    out: Path, subjects: Sequence[str], gates: Sequence[str], continuing: bool, watch: Watch
) -> list[str]:
    """Record the experiments in `out`. Returns how the instrument failed in mid-run."""
    if not (named := bool(subjects or gates)):
        subjects, gates = [name for name in SUBJECTS if name not in _ONLY_IF_NAMED], ["all"]
    names = [*(_EXPERIMENTS if subjects else ()), *(_OF_GATES if gates else ())]
    missing = dict.fromkeys(names, "the run was stopped before it")
    fresh = Index(
        experiments=names, missing=missing, entrants=_entrants(subjects), gates=_gates(gates)
    )
    index = (series := Series(out, fresh, continuing)).index
    if named and (fresh.entrants, fresh.gates) != (index.entrants, index.gates):
        begun = ", ".join([*(entrant.subject for entrant in index.entrants), *index.gates[2:]])
        raise BadInput(f"{out} was begun with {begun}. To continue it, name those or none.")

    def experiment(name: str, watcher: Watcher) -> Sequence[str]:
        if not (scenario := _scenario(name, index)).cells:
            return ()
        return record(scenario, Settings(out / name, continuing=True), watcher)[1]

    return series.run(index.experiments, experiment, watch)


def _scenario(name: str, index: Index) -> Scenario:
    if name in _OF_GATES:
        keys = {**_OF_GATES[name], "subject": compared.SUBJECT, "gate": index.gates}
        return parse_scenario(keys, name, "scoreboard")
    keys = {**_EXPERIMENTS[name], "subject": [entrant.subject for entrant in index.entrants]}
    scenario = parse_scenario(keys, name, "scoreboard")
    arms = {(entrant.subject, gate) for entrant in index.entrants for gate in entrant.gates}
    synced = [SUBJECTS[subject] for subject in _SYNCED]
    cells = (
        cell.changed({"durability": "sync"})
        if name == KILL and cell.program.entry in synced
        else cell
        for cell in scenario.cells
        if (cell.subject, cell.gate) in arms
    )
    return dataclasses.replace(scenario, cells=tuple(cells))


def _gates(typed: Sequence[str]) -> list[str]:
    listed = (text.strip() for texts in typed for text in texts.split(","))
    named = [name for text in listed for name in (_EVERY_GATE if text == "all" else [text])]
    try:
        return list(dict.fromkeys(gate_named(name).name for name in named and [*_BOTH, *named]))
    except ValueError as error:
        raise BadInput(f"--gate: {error}") from None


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
