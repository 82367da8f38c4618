"""The probes of a check, each of which is a schedule."""

from collections.abc import Iterator

from resumebench.analysis.points import Point
from resumebench.analysis.probes import (
    DROPPED_KEYS,
    FAILED_WRITE,
    LATE_CHECKPOINT,
    LATER_MESSAGE,
    MODEL_FAILS,
    MODEL_INSISTS,
    OTHER_INPUTS,
    Family,
    Probe,
    lost_reply,
)
from resumebench.analysis.schedule import ANSWERING, END, Moment, Racer, Schedule, Step, WriteOrder
from resumebench.orchestrator.kinds.check import consent
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.kill import kill_at
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow, is_breakpoint
from resumebench.orchestrator.schedules.named import CLIENTS, EVERY_FAULT, NAMED_FAULTS, lack_for
from resumebench.orchestrator.workflow.cuts import ORDERS

Probes = Iterator[tuple[Probe, Schedule]]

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
_LATER_MESSAGE = Step(send="later_message")
_FAMILIES = ["control", "race", "duplicate", "kill", "fault", "client", "consent"]
_OF_THE_RECEIVER = {
    "receiver_refuses": "before",
    "receiver_loses_reply": "after",
    "receiver_late": "after",
    "receiver_500": "after",
}


def probes_of(lab: Lab, cell: CheckCell, kills: bool) -> dict[Probe, Schedule]:
    """Those that the program has the abilities for. The kills take many dry runs to find, so they
    are listed only on request."""
    workflow, bare = cell.workflow_in(lab), cell.answer_by == "thread"
    # Each request goes to a new process, so the run lives only in the store.
    plain = (Step(request=n, host=n) for n in range(len(workflow.questions) + 1))
    found = {Probe(Family.CONTROL): Schedule.of(*plain, finish="in place")}
    if workflow.ends_badly and workflow.asks_again:  # a client would go on trying, in vain
        return {Probe(Family.CONTROL): Schedule.of(Step(send="until_asked_again"), finish="never")}
    if workflow.only_the_control:
        return found
    own = {probe: Schedule.of(*steps) for probe, steps in workflow.probes.items()}
    for probe, schedule in [*_races(workflow), *own.items()]:
        if probe.family == Family.RACE:
            race = schedule.runs[0][0].model_copy(
                update={"racers": (Racer(),) * cell.racers, "bare": bare}
            )
            schedule = Schedule.of(race, finish="in place")
        found[probe] = schedule
    found |= [*_duplicates(workflow, bare), *_keys(workflow, bare), *_moods(workflow)]
    found |= lab.once(("kills", workflow.arm), lambda: dict(_kills(lab, workflow))) if kills else {}
    found |= [*_faults(cell, workflow), *_clients(workflow), *consent.probes(workflow, bare)]
    found |= workflow.schedules
    return {
        probe: found[probe]
        for probe in sorted(found, key=lambda probe: _FAMILIES.index(probe.family))
        if probe.case not in workflow.omits
        and not lack_for(workflow.arm, sum(found[probe].runs, ()))
    }


def _races(workflow: OwnWorkflow) -> Probes:
    """The racers meet at the effect, where a slow receiver would keep them."""
    for number, effects in enumerate(workflow.effects[1:], 1):
        step = Step(request=number, at=f"before {effects[0]}" if effects else ANSWERING)
        yield Probe(Family.RACE, f"question {number}"), Schedule.of(step)


def _duplicates(workflow: OwnWorkflow, bare: bool) -> Probes:
    """After each request, its answer is sent again, or else a stray recovery."""
    # A replica may remember an answer that the others know nothing of.
    host, late, stray = int("workers" not in workflow.arm.abilities), [], []
    for number, asked in enumerate([*workflow.questions, None]):
        request = Step(request=number, bare=bare)
        late += [request, Step(send="answer_again", host=host)] if number else []
        stray.append(request)
        if not (asked and is_breakpoint(asked)):  # there, a recovery is the answer
            stray.append(Step(send="stray_recovery", host=host))
    yield Probe(Family.DUPLICATE, "late"), Schedule.of(*late, finish="in place")
    yield Probe(Family.DUPLICATE, "stray"), Schedule.of(*stray, finish="in place")


def _keys(workflow: OwnWorkflow, bare: bool) -> Probes:
    if not workflow.keyed:
        return
    if workflow.arm.options.get("input_number", 1) == 1:
        more = len(workflow.description.more_inputs)
        numbers = range(1, more + 2) if more else (0, 0)
        runs = ((Step(send="with_input", settings={"number": number}),) for number in numbers)
        yield OTHER_INPUTS, Schedule(runs=tuple(runs), finish="never")
    # A person can take longer to answer, or to click again, than a receiver keeps a key.
    requests = (Step(request=n, bare=bare) for n in range(len(workflow.questions) + 1))
    steps = [step for request in requests for step in (request, Step(send="drop_keys"))]
    yield DROPPED_KEYS, Schedule.of(*steps, Step(send="answer_again"), finish="in place")


def _moods(workflow: OwnWorkflow) -> Probes:
    """The model is given its mood when the probe begins."""
    if "model" in workflow.arm.abilities:
        yield MODEL_FAILS, Schedule.of(Step(request=END))
        effect = str(workflow.place_of(Moment.AFTER).point).removeprefix("after ")
        lost = Step(at=Moment.AFTER, fault="raise", settings={"error": "builtins:TimeoutError"})
        if effect.startswith(tuple(workflow.description.routes)):
            lost = Step(at=Moment.AFTER, fault="receiver_loses_reply")
        yield MODEL_INSISTS, Schedule.of(lost)


def _kills(lab: Lab, workflow: OwnWorkflow) -> Probes:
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
    for name, place in places.items():
        yield Probe(Family.KILL, name), Schedule.of(kill_at(place))
        for order in ORDERS:
            if place.point and (left := left_by(place.request, place.point, order)) not in known:
                known.add(left)
                yield Probe(Family.KILL, f"{name} ({order})"), Schedule.of(kill_at(place, order))


def _faults(cell: CheckCell, workflow: OwnWorkflow) -> Probes:
    # A new container would lack the first one's environment, and racers need a question.
    unfit = ["none", "container_kill", *([] if any(workflow.effects[1:]) else ["kill_winner"])]
    for name in USUAL_FAULTS if cell.fault == EVERY_FAULT else [cell.fault]:
        if name not in unfit:
            yield Probe(Family.FAULT, name), Schedule.of(*NAMED_FAULTS[name])
    for file in workflow.databases:
        fails = Step(at=Moment.AFTER, fault="sqlite_write_fails", settings={"file": file}, for_s=3)
        later = [_LATER_MESSAGE] * ("messages" in workflow.arm.abilities)
        yield Probe(Family.FAULT, FAILED_WRITE + file), Schedule.of(fails, *later)
    for call, (request, effect) in workflow.calls.items():
        if not call.startswith(tuple(workflow.description.routes)):
            for error in workflow.errors:
                step = Step(
                    request=request, at=f"after {effect}", fault="raise", settings={"error": error}
                )
                yield lost_reply(call, error), Schedule.of(step)
        elif cell.fault in (EVERY_FAULT, "none"):  # the receiver loses real replies
            for name, side in _OF_THE_RECEIVER.items():
                for_s = 0 if name == "receiver_late" else None
                step = Step(request=request, at=f"{side} {effect}", fault=name, for_s=for_s)
                yield Probe(Family.FAULT, f"{name} at {call}"), Schedule.of(step)


def _clients(workflow: OwnWorkflow) -> Probes:
    for name, steps in CLIENTS.items():
        # New input rightly repeats what comes before the first question.
        fits = any(workflow.effects[1:]) or not name.startswith("input")
        if fits and Probe(Family.CLIENT, name) not in workflow.probes:
            yield Probe(Family.CLIENT, name), Schedule.of(*steps)
    if workflow.chats and any(workflow.effects[1:]):
        yield LATER_MESSAGE, Schedule.of(Step(request=END), _LATER_MESSAGE)
    if any(workflow.effects[1:]) and not is_breakpoint(workflow.questions[-1]):
        late = Step(request=END, host=1, send="late_answer_with_checkpoint")
        yield LATE_CHECKPOINT, Schedule.of(late, finish="in place")
    nested = [n for n, asked in enumerate(workflow.questions, 1) if "/" in asked.detail["node"]]
    for number in nested[-1:]:
        replay = Step(request=number, host=1, send="replay_in_subgraph")
        yield Probe(Family.CLIENT, "subgraph replay"), Schedule.of(replay)
