"""Kind `check`: races, repeated answers, kills and faults, on a program of the user's own."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from resumebench.analysis.history import MESSAGE, TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import (
    LATER_MESSAGE,
    MODEL_DOWN,
    MODEL_FAILS,
    MODEL_INSISTS,
    NO_TO_ALL,
    OTHER_INPUTS,
    Family,
    Probe,
)
from resumebench.analysis.schedule import Schedule
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.chaos import shrinking
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.check import consent
from resumebench.orchestrator.kinds.check.cell import EVERY_PROBE, CheckCell
from resumebench.orchestrator.kinds.check.probes import probes_of
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.schedules.named import NAMED_FAULTS
from resumebench.scenarios.check.requests import THANKS
from resumebench.scenarios.receiver.model import DOWN, FAILS, INSISTS
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import unknown

_EXPLORE = Probe(Family.EXPLORE)
_MOODS = {MODEL_DOWN: DOWN, MODEL_FAILS: FAILS, MODEL_INSISTS: INSISTS}


def check(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    workflow, probe = cell.workflow_in(crew.lab), Probe.parse(cell.probe)
    trial.note(Check(probe=cell.probe))
    if probe == _EXPLORE:
        random_search(cell.search(), crew, trial)
        return
    if not (schedule := probes_of(crew.lab, cell, probe.family == Family.KILL).get(probe)):
        raise Unsupported(f'the workflow no longer has the probe "{cell.probe}"')
    trial.names_calls, described = False, workflow.description
    after_a_no = [name for name, count in described.fires.items() if not count]
    trial.note(Check(always=described.always, after_a_no=after_a_no, waived=described.waived))
    if "workers" not in crew.arm.abilities:  # no reply shows which question took an answer
        trial.note(Check(questions=workflow.counted_questions))
    if probe.family == Family.FAULT and workflow.ending:
        trial.note(Check(ending=workflow.ending))
    if probe == NO_TO_ALL and (why := consent.why_unjudged(workflow)):
        trial.note(Check(unjudged=why))
    elif probe == OTHER_INPUTS:
        trial.note(_of_other_inputs(workflow))
    elif probe in _MOODS:
        crew.arm = crew.arm.told(model_mood=_MOODS[probe])
    elif probe.case in NAMED_FAULTS:
        schedule = Schedule.of(*cell.steps_for(crew))
    elif probe.family == Family.CONTROL:
        trial.note(_of_the_control(workflow, crew))
        if workflow.silent:
            return  # nothing is known to be due, and unconfined the real effect may run
        workflow = replace(workflow, faulty=())  # it alone judges those
    follow(schedule, crew, workflow, _name_of_its_fault(probe, schedule))
    _note_what_came_about(probe, crew)


def _note_what_came_about(probe: Probe, crew: Crew) -> None:
    """Raises Unsupported where the program left the probe nothing to try."""
    trial = crew.trial
    if probe in _MOODS and trial.tally(trial.calls[0].run, f"mood {_MOODS[probe]}"):
        trial.fault(probe.case, "model")
    elif probe == MODEL_FAILS:
        raise Unsupported("the model is not asked again after the effect")
    for call in (call for call in trial.calls if call.method == MESSAGE and call.status != "ok"):
        if probe == LATER_MESSAGE and all(e.call != call.id for e in trial.emissions):
            raise Unsupported(f'the program raises {call.error_class} on the message "{THANKS}"')


def _of_other_inputs(workflow: OwnWorkflow) -> Check:
    described = workflow.description
    differ = bool(described.more_inputs) or "{thread_id}" in json.dumps(described.input)
    for step in workflow.dated_keys:
        if (key := described.effect_keys.get(step, described.key)) not in described.waived:
            why = (
                f"the key of {step} has the date in it. If that comes from the clock, a later "
                f"attempt has another key and pays again. If it is stored, add --waive {key}."
            )
            return Check(inputs_differ=differ, unjudged=why)
    if differ or "langgraph" not in workflow.arm.abilities or not workflow.unproven_keys:
        return Check(inputs_differ=differ)
    return Check(suspect_keys=list(workflow.unproven_keys))


def _of_the_control(workflow: OwnWorkflow, crew: Crew) -> Check:
    host, described = crew.lab.fleet.connections[0].host, workflow.description
    named = described.expected_effects
    return Check(
        doubt=workflow.doubt,
        silent=list(workflow.silent),
        named=named,
        parts=dict(workflow.parts),
        ran=list(workflow.ran),
        framework=workflow.framework,
        gated=workflow.gated,
        notes=list(workflow.notes),
        faulty=[] if workflow.silent else list(workflow.faulty),
        fires=described.fires,
        python=host.python if host.kind == "local" else None,
        untested=[] if workflow.silent else [*consent.untested(workflow), *workflow.untested],
    )


def _name_of_its_fault(probe: Probe, schedule: Schedule) -> str:
    if probe.family == Family.CONSENT:
        return "slow_step"
    first = schedule.runs[0][0]
    if "error" in first.settings:
        return "raise_after_effect"
    return (
        first.fault
        if probe in _MOODS or "file" in first.settings
        else probe.case.partition(" at ")[0]
    )


def expand(cells: Sequence[CheckCell], lab: Lab) -> list[CheckCell]:
    """Give each arm its control, and the probes that its `probe` is the family or the name of."""
    expanded = []
    for cell in cells:
        if reason := cell.unsupported():
            raise BadInput(f"{reason}.")
        if (asked := cell.probe.strip().casefold()) == Family.EXPLORE and not cell.explore_s:
            raise BadInput('the probe "explore" needs a duration, as in --explore 60s.')
        cell = cell.settled(lab)
        workflow = cell.workflow_in(lab)
        kills = not asked.startswith(tuple(set(Family) - {Family.KILL}))
        control, *others = probes = list(probes_of(lab, cell, kills))
        wanted = [p for p in probes if asked in (EVERY_PROBE, str(p).casefold(), p.family)]
        if not (wanted or asked == Family.EXPLORE or workflow.only_the_control):
            raise BadInput(unknown("probe", cell.probe, [*Family, *map(str, others)]))
        if cell.explore_s and others:  # it was asked for by an option of its own, and comes last
            cell.search().workflow_in(lab)
            wanted.append(_EXPLORE)
        for probe in [control, *wanted]:
            fault = probe.case if probe.case in NAMED_FAULTS else "none"
            expanded.append(cell.changed({"probe": str(probe), "fault": fault}))
        if workflow.silent and workflow.description.unconfined:
            break  # another arm's plain run could pay for real again
    return list(dict.fromkeys(expanded))


def refine(cell: CheckCell, trial: TrialHistory, lab: Lab, folder: Path) -> Iterator[TrialHistory]:
    if cell.probe == Family.EXPLORE:
        yield from shrinking.refine(cell.search(), trial, lab, folder)


KIND = Kind(CheckCell, check, expand, default_reps=1, refine=refine)
