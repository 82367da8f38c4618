"""Kind `check`: races, repeated answers, kills and faults, on a program of the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import Family, Probe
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
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import unknown

_EXPLORE = Probe(Family.EXPLORE)


def check(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    workflow, probe = cell.workflow_in(crew.lab), Probe.parse(cell.probe)
    trial.note(Check(probe=cell.probe))
    if probe == _EXPLORE:
        random_search(cell.search(), crew, trial)
        return
    if not (schedule := probes_of(crew.lab, cell, probe.family == Family.KILL).get(probe)):
        raise Unsupported(f'the workflow no longer has the probe "{cell.probe}"')
    trial.names_calls = False
    if "workers" not in crew.arm.abilities:  # no reply shows which question took an answer
        trial.note(Check(questions=workflow.counted_questions))
    if probe.family == Family.CONSENT:
        described = workflow.description
        trial.note(Check(always=described.always, derived=not described.rejects))
    elif probe.case in NAMED_FAULTS:
        schedule = Schedule.of(*cell.steps_for(crew))
    elif probe.family == Family.CONTROL:
        trial.note(_of_the_control(workflow, crew))
        if workflow.silent:
            return  # the real effect may be what runs in its place
        workflow = replace(workflow, faulty=())  # it alone judges those
    follow(schedule, crew, workflow, _name_of_its_fault(probe, schedule))


def _of_the_control(workflow: OwnWorkflow, crew: Crew) -> Check:
    host = crew.lab.fleet.connections[0].host
    return Check(
        doubt=workflow.doubt,
        silent=list(workflow.silent),
        notes=list(workflow.notes),
        faulty=[] if workflow.silent else list(workflow.faulty),
        fires=workflow.description.fires,
        python=host.python if host.kind == "local" else None,
        untested=[] if workflow.silent else [*consent.untested(workflow), *workflow.untested],
    )


def _name_of_its_fault(probe: Probe, schedule: Schedule) -> str:
    if probe.family == Family.CONSENT:
        return "slow_step"
    is_lost_reply = "error" in schedule.runs[0][0].settings
    return "raise_after_effect" if is_lost_reply else probe.case.partition(" at ")[0]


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
        if workflow.silent:
            break  # another arm's plain run could pay for real again
    return list(dict.fromkeys(expanded))


def refine(cell: CheckCell, trial: TrialHistory, lab: Lab, folder: Path) -> Iterator[TrialHistory]:
    if cell.probe == Family.EXPLORE:
        yield from shrinking.refine(cell.search(), trial, lab, folder)


KIND = Kind(CheckCell, check, expand, default_reps=1, refine=refine)
