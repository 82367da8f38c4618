"""Kind `check`: races, repeated answers, kills and faults, on a workflow of the user's own."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

from resumebench.analysis.history import Role, State
from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family, Probe
from resumebench.errors import BadInput
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.named import EVERY_FAULT, FAULTS, backends_for, needs_a_store
from resumebench.orchestrator.faults.receiver import RECEIVER_FAULTS, receiver_schedule
from resumebench.orchestrator.faults.schedule import Recover, RunTo, Send, Strike
from resumebench.orchestrator.faults.workers import Kill
from resumebench.orchestrator.kinds.check import clients, consent, searched, service_faults
from resumebench.orchestrator.kinds.check.cell import EVERY_PROBE, CheckCell
from resumebench.orchestrator.kinds.check.service import ServiceWorkflow, service_workflow
from resumebench.orchestrator.kinds.check.workflow import (
    BREAKPOINT,
    OwnWorkflow,
    Protocol,
    own_workflow,
)
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Lab, Missed, Trial
from resumebench.orchestrator.workflow import answers
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import ORDERS, WriteOrder
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import unknown

USUAL_FAULTS = (
    "raise_before_effect",
    "raise_after_effect",
    "kill_winner",
    "freeze_before_effect",
    "freeze_after_effect",
    "slow_step",
    "sqlite_locked",
    "drop_after_effect",
    "reply_lost_after_effect",
)


def control(cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    """Each request goes to a new process, so the run lives only in the store."""
    crew.trial.measures |= {"doubt": workflow.doubt, "silent": list(workflow.silent)}
    crew.trial.measures["notes"] = list(workflow.notes)
    if workflow.silent:
        return  # the real effect may be what runs in its place
    host = crew.lab.fleet.connections[0].host
    crew.trial.measures |= {
        "faulty": workflow.faulty,
        "fires": json.loads(cell.fires),
        "python": host.python if host.kind == "local" else None,
    }
    untested = list(consent.untested(workflow))
    if isinstance(workflow, ServiceWorkflow):
        untested += service_faults.untested(workflow)
    else:
        untested += clients.untested(workflow)
    if cell.keep_saver:
        untested.append("Faults of the database, since --keep-saver leaves it in your hands.")
    crew.trial.measures.setdefault("untested", []).extend(untested)
    client = Client.begin(crew, workflow)
    for number in range(len(workflow.questions) + 1):
        if not (request := client.proceed(worker := crew.worker(Role.OWNER, number))):
            break
        request.wait()
    client.finish([worker])


def race(number: int, cell: CheckCell, crew: Crew, workflow: OwnWorkflow, at: str = "") -> None:
    """The racers meet `at` a point, or at the effect, where a slow receiver would hold them."""
    client, parker = Client.begin(crew, workflow), crew.worker("parker")
    racers = list(map(answers.Racer, crew.workers(Role.RACER, cell.racers)))
    *_, asked = (request.state() for request in client.walk(parker, number + 1))
    if not asked.questions:
        raise Missed(f"the run never came to question {number + 1}")
    effects, by_ticket = workflow.effects[number + 1], cell.answer_by == "ticket"
    point = at or (f"before {effects[0]}" if effects else "answering")
    answers.race(client, parker, asked, racers, point, by_ticket=by_ticket, meet=not effects)


def duplicate(late: bool, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    """After each request, send its answer again or else a stray `invoke(None)`."""
    client, worker = Client.begin(crew, workflow), crew.worker(Role.OWNER)
    state, by_ticket = next(client.walk(worker)).state(), cell.answer_by == "ticket"
    # A replica may remember an answer that the others know nothing of.
    repeater = crew.worker(Role.REPEAT, 1) if cell.is_service() else worker
    for _ in range(len(workflow.questions) + 1):
        # At a breakpoint, invoke(None) is the answer.
        if not late and not any(question.startswith(BREAKPOINT) for question in state.questions):
            repeater.recover(client.run, role=Role.REPEAT).wait()
        if not state.questions or not _still_asks(client.look(worker), state):
            break
        if late:
            reply = answers.repeat(client, state, worker, repeater, ..., by_ticket, Role.REPEAT)
        else:
            reply = client.answer(worker, state, by_ticket=by_ticket).wait().state
        if not reply:
            break
        state = reply
    client.finish([worker])


def _still_asks(now: State | None, before: State) -> bool:
    return now is not None and now.questions == before.questions


def kill(step: RunTo, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    follow((step, Strike(Kill()), Recover()), crew, workflow)


def fault(cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    follow(cell.schedule(), crew, workflow, cell.fault)


def mishap(name: str, call: str, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    request, effect = workflow.calls[call]
    there = [Send(request)] if request else []
    follow((*there, *receiver_schedule(name, effect)), crew, workflow, name)


def _kills(lab: Lab, workflow: OwnWorkflow) -> Iterator[tuple[str, RunTo]]:
    """Under a point's bare name, the worker's other threads first do all that they can, which is
    the order `ahead`. Another order is added where it leaves what no other kill does."""
    found = workflow.discover(lab, workflow.arm)

    def is_read(point: str) -> bool:
        return Point.parse(point).name == "get_tuple"

    def left_by(request: int, point: str, order: WriteOrder) -> tuple[int, frozenset[str]]:
        passed = found.requests[request].cut(point, order).passed
        return request, frozenset(
            p for p in passed if Point.parse(p).side == "before" and not is_read(p)
        )

    places = {name: at for name, at in found.places.items() if not is_read(at.point or "")}
    known = {left_by(request, point, "ahead") for request, point in places.values() if point}
    for name, (request, point) in places.items():
        yield name, RunTo(name)
        for order in ORDERS:
            if point and (left := left_by(request, point, order)) not in known:
                known.add(left)
                yield f"{name} ({order})", RunTo(name, order, exact=False)


def _probes(lab: Lab, cell: CheckCell, workflow: OwnWorkflow, kills: bool) -> dict[Probe, Protocol]:
    """The kills take many dry runs to find, so they are listed only on request."""
    probes: dict[Probe, Protocol] = {Probe(Family.CONTROL): control}
    if workflow.only_the_control:
        return probes
    for number in range(len(workflow.questions)):
        probes[Probe(Family.RACE, f"question {number + 1}")] = partial(race, number)
    if cell.explore_s:
        probes[Probe(Family.EXPLORE)] = searched.explore
    probes[Probe(Family.DUPLICATE, "late")] = partial(duplicate, True)
    probes[Probe(Family.DUPLICATE, "stray")] = partial(duplicate, False)
    if isinstance(workflow, ServiceWorkflow):
        for number, point in service_faults.first_commits(workflow).items():
            probe = Probe(Family.RACE, f"question {number + 1}, {point}")
            probes[probe] = partial(race, number, at=point)
        probes |= service_faults.probes(workflow) | consent.probes(workflow)
        return {p: protocol for p, protocol in probes.items() if service_faults.fits(p, workflow)}
    for name, step in (
        lab.once(("kills", workflow.arm), lambda: list(_kills(lab, workflow))) if kills else ()
    ):
        probes[Probe(Family.KILL, name)] = partial(kill, step)
    # A new container would lack the project, and kill_winner races from the first question on.
    unfit = ("none", "container_kill", *([] if workflow.effects[1] else ["kill_winner"]))
    for name in USUAL_FAULTS if cell.fault == EVERY_FAULT else [cell.fault]:
        fits = not needs_a_store(name) if cell.keep_saver else cell.backend in backends_for(name)
        if fits and name not in unfit:
            probes[Probe(Family.FAULT, name)] = fault
    for call in workflow.calls if cell.fault in (EVERY_FAULT, "none") else ():
        for name in RECEIVER_FAULTS if call.startswith(tuple(cell.routes())) else ():
            probes[Probe(Family.FAULT, f"{name} at {call}")] = partial(mishap, name, call)
    return probes | clients.probes(workflow) | consent.probes(workflow)


def _workflow(lab: Lab, cell: CheckCell) -> OwnWorkflow:
    return service_workflow(lab, cell) if cell.is_service() else own_workflow(lab, cell)


def check(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    workflow, probe = _workflow(crew.lab, cell), Probe.parse(cell.probe)
    protocol = _probes(crew.lab, cell, workflow, probe.family == Family.KILL).get(probe)
    if protocol is None:
        raise Unsupported(f'the workflow no longer has the probe "{cell.probe}"')
    trial.measures["probe"] = cell.probe
    if cell.is_service():
        trial.measures["questions"] = len(workflow.questions)
    if workflow.faulty and probe.family != Family.CONTROL:
        trial.measures["excused"] = workflow.faulty
    protocol(cell, crew, workflow)


def expand(cells: Sequence[CheckCell], lab: Lab) -> list[CheckCell]:
    """Give each arm its control, and the probes that its `probe` is the family or the name of."""
    expanded = []
    for cell in cells:
        if reason := cell.unsupported():
            raise BadInput(f"{reason}.")
        if (asked := cell.probe.strip().casefold()) == Family.EXPLORE and not cell.explore_s:
            raise BadInput('the probe "explore" needs a duration, as in --explore 60s.')
        workflow = _workflow(lab, cell)
        kills = not asked.startswith(tuple(set(Family) - {Family.KILL}))
        control, *others = probes = list(_probes(lab, cell, workflow, kills))
        wanted = [p for p in probes if asked in (EVERY_PROBE, str(p).casefold(), p.family)]
        # The search was asked for by an option of its own, and comes last.
        wanted = [p for p in wanted if p.family != Family.EXPLORE]
        if explored := [p for p in others if p.family == Family.EXPLORE]:
            arm = {"gate": workflow.arm.gate, "saver": workflow.arm.saver}
            searched.OwnSearch.within(cell.model_copy(update=arm)).workflow_in(lab)
        if not (wanted or (explored and asked == Family.EXPLORE)) and not workflow.only_the_control:
            raise BadInput(unknown("probe", cell.probe, [*Family, *map(str, others)]))
        for probe in [control, *wanted, *explored]:
            keys = {"probe": str(probe), "gate": workflow.arm.gate, "saver": workflow.arm.saver}
            keys["fault"] = probe.case if probe.case in FAULTS else "none"
            expanded.append(cell.model_copy(update=keys))
        if workflow.silent:
            break  # another arm's plain run could pay for real again
    return list(dict.fromkeys(expanded))


KIND = Kind(CheckCell, check, expand, default_reps=1, refine=searched.refine)
