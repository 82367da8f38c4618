"""Kind `check`: races, repeated answers, kills and faults, on a workflow of the user's own."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import PrivateAttr

from resumebench.analysis.history import State
from resumebench.analysis.kinds.check.checker import dues_of
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.errors import BadInput
from resumebench.orchestrator.faults.schedule import Scene
from resumebench.orchestrator.kinds.check.cell import EVERY_PROBE, CheckCell
from resumebench.orchestrator.kinds.check.workflow import Survey, survey_of
from resumebench.orchestrator.kinds.fault import EVERY_FAULT, FAULTS
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab.calls import Pending, gather
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.discovery import Place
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
_BREAKPOINT = "breakpoint "
_MEETING_S = 5  # a racer that has not come by then is waiting for the other's lock

Script = Callable[[Scene, "Surveyed"], None]


@dataclass(frozen=True)
class Operator(Client):
    """Knows from the ledger not only which effects have fired, but for which items."""

    def _advance(self, workers: Sequence[Worker], state: State) -> None:
        if state.status != "in_doubt":
            super()._advance(workers, state)
            return
        fired = [f"{emission.step} {emission.item}" for emission in self.trial.emissions]
        workers[0].call("release", run=self.run, fired=fired, role="operator").wait()


class Surveyed(CheckCell):
    """A cell that knows its workflow, as the protocols of the other kinds need it to."""

    _survey: Survey = PrivateAttr()

    @classmethod
    def of(cls, cell: CheckCell, survey: Survey) -> "Surveyed":
        surveyed = cls(**dict(cell))
        surveyed._survey = survey
        return surveyed

    @property
    def survey(self) -> Survey:
        return self._survey

    def new_client(self, trial: Trial) -> Client:
        run = trial.new_run()
        for due in dues_of(run, self.survey.due):
            trial.expect(due)
        return Operator(trial, run, self.survey.answer, self.lease_s)

    def effect_step(self) -> str:
        """The first effect behind a question, or else the first of all."""
        before, *behind = self.survey.effects
        return next(itertools.chain(*behind, before))

    def point_at(self, moment: str) -> str:
        """The user's code has no point where it gets its answer."""
        return super().point_at("before" if moment == "answered" else moment)

    def answer_as_users_do(
        self, client: Client, worker: Worker, state: State, number: int, **how: Any
    ) -> Pending:
        """With a bare `Command(resume=...)`, unless parallel questions or the gate forbid it."""
        parallel = any(asked.questions[1:] for asked in self.survey.questions)
        bare = self.answer_by == "thread" and self.gate == "none" and not parallel
        answer = self.survey.answer(state, number)
        return worker.resume(client.run, state.questions[0], answer, bare=bare, **how)


def control(scene: Scene, cell: Surveyed) -> None:
    """Each request goes to a new process, so the run lives only in the store."""
    scene.trial.measures |= {"doubt": cell.survey.doubt, "silent": list(cell.survey.silent)}
    state = None
    for host in range(len(cell.survey.questions) + 1):
        worker = scene.crew.worker("owner", host)
        state = scene.client.send(worker, state).wait().state
        if state is None or not state.questions:
            break
    scene.client.finish([worker])


def race(number: int, scene: Scene, cell: Surveyed) -> None:
    """Racers answer one question at once. The effect is held, as a slow receiver would hold it,
    until each has come to it or been turned away, so that the verdict does not rest on luck."""
    parker, racers = scene.crew.worker("parker"), scene.crew.workers("racer", cell.racers)
    *_, state = (r.state() for r in itertools.islice(scene.client.walk(parker), number + 1))
    if not state.questions:
        raise Missed(f"the run never came to question {number + 1}")
    effects = cell.survey.effects[number + 1]
    holds = [racer.hold(f"before {effects[0]}" if effects else "answering") for racer in racers]
    at_ns = scene.crew.next_instant(len(racers))
    calls = [
        cell.answer_as_users_do(scene.client, racer, state, number, at_ns=at_ns, meet=not effects)
        for racer in racers
    ]
    for hold, call in zip(holds, calls, strict=True):
        call.within(lambda: hold.ack is not None or call.done, _MEETING_S)  # noqa: B023
    for hold in holds:
        hold.waive()
    gather(calls)
    scene.client.finish([parker])


def duplicate(late: bool, scene: Scene, cell: Surveyed) -> None:
    """After each request, send its answer again or else a stray `invoke(None)`."""
    client, worker = scene.client, scene.crew.worker("owner")
    state = client.send(worker, None).state()
    asked = None
    for number in range(len(cell.survey.questions) + 1):
        at_breakpoint = any(question.startswith(_BREAKPOINT) for question in state.questions)
        if late and asked:
            cell.answer_as_users_do(client, worker, asked, number - 1, role="repeat").wait()
        elif not late and not at_breakpoint:  # where invoke(None) is the answer
            worker.recover(client.run, role="repeat").wait()
        if not state.questions or client.look(worker) != state:
            break
        if not (reply := cell.answer_as_users_do(client, worker, state, number).wait().state):
            break
        asked, state = state, reply
    client.finish([worker])


def kill(name: str, place: Place, scene: Scene, cell: Surveyed) -> None:
    """The victim's other threads first do all that they can, so a write that is held lags as far
    behind the nodes as LangGraph lets it."""
    victim = scene.owner()
    requests = scene.client.walk(victim)
    for request in itertools.islice(requests, place.leg + (place.point is None)):
        request.value()
    if place.point:
        hold = victim.hold(place.point, settle=True)
        if next(requests, None) is None:
            raise Missed(f'the run ended before "{name}"')
        hold.reached()
    victim.kill(point=name)
    scene.recover()


def fault(scene: Scene, cell: Surveyed) -> None:
    if cell.backend == "postgres":
        # The first worker of a store makes its tables, and some faults hire a saboteur first.
        scene.crew.worker("bystander")
    FAULTS[cell.fault].inject(scene)


def _probes(cell: CheckCell, survey: Survey) -> Iterator[tuple[Probe, Script]]:
    yield Probe(Family.CONTROL), control
    if survey.doubt:
        return
    for number in range(len(survey.questions)):
        yield Probe(Family.RACE, f"question {number + 1}"), partial(race, number)
    yield Probe(Family.DUPLICATE, "late"), partial(duplicate, True)
    yield Probe(Family.DUPLICATE, "stray"), partial(duplicate, False)
    for name, place in survey.places.items():
        yield Probe(Family.KILL, name), partial(kill, name, place)
    for name in USUAL_FAULTS if cell.fault == EVERY_FAULT else [cell.fault]:
        # A new container would lack the project, and kill_winner races from the first question on.
        unfit = ("none", "container_kill", *([] if survey.effects[1] else ["kill_winner"]))
        if cell.fits(name) and name not in unfit:
            yield Probe(Family.FAULT, name), fault


def check(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    survey = survey_of(crew.lab, cell)
    if (probe := dict(_probes(cell, survey)).get(Probe.parse(cell.probe))) is None:
        raise Unsupported(f'the workflow no longer has the probe "{cell.probe}"')
    trial.measures["probe"] = cell.probe
    # This also keeps workers from serving twice, when the user's modules would remember.
    crew.use_own_store()
    surveyed = Surveyed.of(cell, survey)
    probe(Scene(surveyed, crew, trial), surveyed)


def expand(cells: Sequence[CheckCell], lab: Lab) -> list[CheckCell]:
    """Give each arm its control, and the probes that its `probe` is the family or the name of."""
    expanded = []
    for cell in cells:
        if reason := cell.unsupported():
            raise BadInput(f"{reason}.")
        survey = survey_of(lab, cell)
        names = [name for name, _ in _probes(cell, survey)]
        asked = cell.probe.strip().casefold()
        wanted = [n for n in names if asked in (EVERY_PROBE, str(n).casefold(), n.family)]
        if not wanted and not survey.doubt:
            raise BadInput(unknown("probe", cell.probe, [*Family, *map(str, names[1:])]))
        for probe in [Probe(Family.CONTROL), *wanted]:
            injected = probe.case if probe.family == Family.FAULT else "none"
            keys = {"probe": str(probe), "fault": injected}
            keys |= {"gate": survey.gate, "saver": survey.saver}
            expanded.append(cell.model_copy(update=keys))
    return list(dict.fromkeys(expanded))


KIND = Kind(CheckCell, check, expand, default_reps=1)
