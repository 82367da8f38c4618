"""Two plain runs of the user's workflow, which show its questions, its effects and its points."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from resumebench.analysis.history import Call, State, TrialHistory
from resumebench.analysis.kinds.check.checker import Site, calls_per_site
from resumebench.errors import BadInput, CallFailed, WorkerDied, WorkerHung
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.project import stage
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.run_trial import conduct
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.discovery import Place
from resumebench.secrets import redact

MOST_QUESTIONS = 20
_NEEDS_ASYNC = ("No synchronous function provided", "does not support sync invocation")
_LOOK_S = 5


@dataclass(frozen=True)
class Survey:
    gate: str  # resumegate also if the workflow came gated
    saver: str
    answers: Sequence[Any]
    questions: Sequence[State]  # the run as it parked, before each answer
    due: Mapping[Site, int]
    effects: Sequence[Sequence[str]]  # by request, the first of which is the input
    places: Mapping[str, Place]
    doubt: str  # why no probe of this workflow could pass, if so
    silent: Sequence[str]  # the named effects that never fired

    def answer(self, state: State, number: int) -> Any:
        """A race or a crash can change a question's id, so it is known by where it is asked."""
        for keys in (("place", "text"), ("place",)) if state.detail.get("place") else ():
            alike = [
                place
                for place, asked in enumerate(self.questions)
                if all(asked.detail[key] == state.detail[key] for key in keys)
            ]
            if alike:
                return _nth(self.answers, min(alike, key=lambda place: abs(place - number)))
        return _nth(self.answers, number)


class _Reopen(Exception):
    """The workflow turned out to need other keys."""

    def __init__(self, **keys: str) -> None:
        self.keys = keys


_surveys: WeakKeyDictionary[Lab, dict[CheckCell, Survey]] = WeakKeyDictionary()
_surveying = threading.Lock()


def survey_of(lab: Lab, cell: CheckCell) -> Survey:
    """Made once for each arm. Raises BadInput if the workflow cannot be run as described."""
    stage(lab, cell)
    aside = {"probe": "control", "fault": "none", "racers": 2, "node_ms": 0, "answer_by": "thread"}
    cell = cell.model_copy(update=aside)
    with _surveying:
        known = _surveys.setdefault(lab, {})
        if cell not in known:
            lab.progress(f"running {cell.target} plainly")
            known[cell] = found = _survey(lab, cell)
            known[cell.model_copy(update={"gate": found.gate, "saver": found.saver})] = found
        return known[cell]


def _nth(answers: Sequence[Any], number: int) -> Any:
    return answers[min(number, len(answers) - 1)]


def _survey(lab: Lab, cell: CheckCell) -> Survey:
    try:
        first, second = _plain_run(lab, cell), _plain_run(lab, cell)
    except _Reopen as needed:
        return _survey(lab, cell.model_copy(update=needed.keys))
    requests = _requests(first)
    questions = [call.state for call in requests if call.state and call.state.questions]
    answers, due = json.loads(cell.answers), calls_per_site(first)
    if not questions:
        raise BadInput(
            f"{cell.target} finished without asking anything, so there is no approval to check. "
            "Give an --input that leads to an interrupt(), and name no function that asks as the "
            "--effect, since that is replaced."
        )
    if len(answers) > len(questions):
        raise BadInput(f"--answer is given {len(answers)} times, for {len(questions)} questions.")
    silent = [name for name in json.loads(cell.effects) if all(s.step != name for s in due)]
    doubt = ""
    if not due:
        doubt = (
            f"{', '.join(silent) or 'the effect'} never fired in a plain run. "
            "Do --input and --answer lead to it?"
        )
    elif calls_per_site(second) != due or len(_requests(second)) != len(requests):
        doubt = (
            "two plain runs differ in their effects or questions. Script the model, and if the "
            "code remembers what it has paid, put {thread_id} in the ids of --input"
        )
    fired = [[e.step for e in first.emissions if e.call == call.id] for call in requests]
    saver = cell.options()["saver"]
    places = _places(_points(first), _points(second))
    return Survey(cell.gate, saver, answers, questions, due, fired, places, doubt, silent)


def _plain_run(lab: Lab, cell: CheckCell) -> TrialHistory:
    conducted = conduct(lab, _walk, cell)
    if conducted.failure:
        raise conducted.failure
    if conducted.history.unsupported:
        raise BadInput(conducted.history.unsupported)
    return conducted.history


def _walk(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    crew.use_own_store()
    worker = _open(cell, crew)
    described = worker.call("describe").value()
    if described["gated"] and cell.gate == "none":
        raise _Reopen(gate="resumegate")
    if described["async"] and cell.saver == "auto":
        raise _Reopen(saver="async")
    worker.traced = True
    answers = json.loads(cell.answers)
    client = Client(trial, trial.new_run(), lambda _, number: _nth(answers, number), cell.lease_s)
    for number, request in enumerate(client.walk(worker)):
        doing = f"answer {number}" if number else "its input"
        if not request.ends_within(worker.timeout_s):
            raise BadInput(_hang(cell, worker, doing))
        try:
            call = request.wait()
        except WorkerDied as error:
            death = error.without_log()
            raise BadInput(f"{cell.target} ended its process in a plain run: {death}") from None
        if call.status != "ok":
            raise _failure(cell, worker, call, doing)
        if number >= MOST_QUESTIONS and call.state and call.state.questions:
            raise BadInput(
                f"{cell.target} still asks after {MOST_QUESTIONS} answers, which is the limit. "
                f'Does node "{call.state.detail["node"]}" accept the last --answer?'
            )


def _open(cell: CheckCell, crew: Crew) -> Worker:
    try:
        return crew.worker("owner")
    except CallFailed as error:
        if error.raised == "WorkflowError":
            raise BadInput(error.said) from None
        raise
    except WorkerHung as error:
        raise BadInput(f"Importing {cell.target} hangs: {error.without_log()}") from None


def _hang(cell: CheckCell, worker: Worker, doing: str) -> str:
    look = worker.call("whereabouts")
    where = look.wait().value if look.ends_within(_LOOK_S) else ""
    return redact(
        f"{cell.target} hangs in a plain run: no reply to {doing} after {cell.timeout_s:g} s. "
        "If it is only slow, raise the limit with --set timeout_s=SECONDS."
        + (f" It stands at:\n{where}" if where else "")
    )


def _failure(cell: CheckCell, worker: Worker, call: Call, doing: str) -> Exception:
    if cell.saver == "auto" and any(words in call.error for words in _NEEDS_ASYNC):
        return _Reopen(saver="async")
    hint = ""
    if "outside a gated run" in call.error:
        hint = "\nAdd --set gate=resumegate."
    elif "NoneType" in call.error and worker.trial and worker.trial.emissions:
        hint = "\nA replaced effect returns None, unless --returns JSON gives it a value."
    account = worker.call("last_error").value() or call.error
    return BadInput(redact(f"{cell.target} failed on {doing}, in a plain run.\n{account}{hint}"))


def _requests(run: TrialHistory) -> list[Call]:
    return [call for call in run.calls if call.method in ("start", "resume")]


def _points(run: TrialHistory) -> list[list[str]]:
    """By request. Reads are left out: a kill at one leaves what a kill at its neighbour does."""
    marks = sorted(run.marks, key=lambda mark: mark.at_ns)
    return [
        [mark.name for mark in marks if mark.call == call.id and "get_tuple" not in mark.name]
        for call in _requests(run)
    ]


def _places(first: Sequence[Sequence[str]], second: Sequence[Sequence[str]]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for leg, (points, again) in enumerate(zip(first, second, strict=False)):
        for point in filter(again.__contains__, points):
            places[f"{point} on answer {leg}" if point in places else point] = Place(leg, point)
        if leg + 1 < len(first):
            places[f"parked at question {leg + 1}"] = Place(leg, None)
    return {**places, "finished": Place(len(first) - 1, None)}
