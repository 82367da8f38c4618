"""A user's service as the subject of `race`, `window` and `load`: how its effects are counted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import ValidationInfo, field_validator

from resumebench.analysis.history import Due, Emission, State
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.service import keys_of, service_workflow
from resumebench.orchestrator.lab import Cell, Crew, Lab, Worker
from resumebench.orchestrator.lab.service.crew import QUIET_S, ServiceCrew
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.orchestrator.workflow.answers import Racer, race
from resumebench.orchestrator.workflow.bundled import APPROVE
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.interface import Moment, WorkflowMap
from resumebench.scenarios.service.file import read_service


class TakesAService(Cell):
    """The cell of a kind that can measure a service as well as a framework."""

    takes_a_service = True
    not_for_a_service: ClassVar[tuple[str, ...]] = ()  # keys that must keep their defaults

    @field_validator("backend")
    @classmethod
    def _as_the_service_file_says(cls, backend: str, info: ValidationInfo) -> str:
        if not (file := "subject" in info.data and parse_subject(info.data["subject"]).service):
            return backend
        if (service := read_service(file)).model:
            raise BadInput(f"{file}: a scripted `model` is only for `resumebench check`.")
        return str(keys_of(file, service)["backend"])

    def measures_a_service(self) -> bool:
        return self.is_service()

    def unsupported(self) -> str | None:
        for key in ("isolation", *self.not_for_a_service) if self.is_service() else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                return f'"{key}" is not for a service'
        return super().unsupported()

    def idempotent_sink(self) -> bool:
        """An effect has a key only where the service's file says that the receiver honours it."""
        return self.is_service()


@dataclass(frozen=True)
class MeasuredService:
    """The workflow of one trial. Saturation and windows are those of the first effect behind a
    question. A repeat of any other is still a duplicate."""

    crew: ServiceCrew
    answers: Sequence[Any]  # one for each question
    due: Mapping[str, int]  # by route
    raced: int  # the question before that effect, counted from 0
    approved: tuple[str, str]  # the effect's route and item
    unnamed: set[str]  # the routes of effects that came without their run's name

    @classmethod
    def of(cls, crew: Crew) -> "MeasuredService":
        assert isinstance(crew, ServiceCrew)
        file, service = crew.deployment.file, crew.deployment.service
        keys = {**keys_of(file, service), "timeout_s": crew.cell.timeout_s}
        plain = crew.lab.once(("plain runs", file), lambda: CheckCell(**keys))
        found = service_workflow(crew.lab, plain)
        if found.doubt:
            raise BadInput(f"{file}: {found.doubt}")
        raced = next((n for n, effects in enumerate(found.effects[1:]) if effects), None)
        if raced is None or found.faulty:
            raise BadInput(
                f"{file}: a plain run repeats or lacks an effect, or has none after a question. "
                f"`resumebench check {file}` says more."
            )
        route = found.effects[raced + 1][0]
        earlier = sum(name.partition(" #")[0] == route for name in found.effects[0])
        due = Counter[str]()
        for site, count in found.due.items():
            due[site.step] += count
        given = [found.answer(state, number) for number, state in enumerate(found.questions)]
        made = cls(crew, given, due, raced, (route, _item(earlier, due[route])), set())
        crew.trial.rename = _Numbering(due, made.unnamed).rename
        return made

    def dues(self, run: str) -> list[Due]:
        effects = [
            (route, _item(n, count)) for route, count in self.due.items() for n in range(count)
        ]
        return [
            Due(
                run=run,
                step=route,
                item=item,
                answers=(APPROVE,) if (route, item) == self.approved else None,
            )
            for route, item in effects
        ]

    def answer(self, state: State, number: int) -> Any:
        return self.answers[min(number, len(self.answers) - 1)]

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        return {"question": question}

    def as_fired(self, emission: Emission) -> str:
        return emission.step

    def point_at(self, moment: Moment) -> str:
        return f"{'after' if moment == 'after' else 'before'} {self.approved[0]}"

    def discover(self, lab: Lab, cell: Cell) -> WorkflowMap:
        return WorkflowMap((), {}, 0)

    def race(self, parker: Worker, racers: Sequence[Racer]) -> str:
        """One race over a new run, whose id it returns."""
        client = Client.begin(self.crew, self)
        *_, request = client.walk(parker, self.raced + 1)
        request.question()
        race(client, parker, request.state(), [r._replace(answer=...) for r in racers])
        self.crew.settle(QUIET_S)  # a queue may hold a racer's answer still
        self.note_unasked({client.run: ()})
        return client.run

    def note_unasked(self, answered_elsewhere: Mapping[str, Sequence[str]]) -> None:
        """Record which of these runs finished with an answer to fewer questions than it has."""
        trial, finished = self.crew.trial, set()
        answered = {run: set(questions) for run, questions in answered_elsewhere.items()}
        for call in (call for call in list(trial.calls) if call.run in answered):
            if call.method == "resume":
                answered[call.run].add(call.args["question"])
            if call.state and call.state.status == "finished":
                finished.add(call.run)
        for run in finished:
            if missing := max(0, len(self.answers) - len(answered[run])):
                trial.measures.setdefault("unanswered_questions", {})[run] = missing


class _Numbering:
    """Names each effect after the due that it fulfils or repeats. Requests that are alike are one
    effect, and a route that is due twice may have two that differ: a third is a repeat."""

    def __init__(self, due: Mapping[str, int], unnamed: set[str]) -> None:
        self._due, self._unnamed = due, unnamed
        self._seen: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)

    def rename(self, fields: dict[str, Any], applied: bool) -> dict[str, Any]:
        route, item = fields["step"], "dropped for its key"
        if not fields["answer"]["named"]:
            self._unnamed.add(route)
        if applied:
            seen = self._seen[fields["run"], route]
            item = _item(seen.setdefault(fields["item"], len(seen)), self._due.get(route, 0))
        return {**fields, "item": item, "answer": APPROVE}


def _item(number: int, due: int) -> str:
    return f"call {number % due + 1}" if due > 1 else ""
