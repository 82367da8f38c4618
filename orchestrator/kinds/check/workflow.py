"""The user's workflow, as two plain runs of it show: its questions and its effects."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Site
from resumebench.analysis.sites import as_told, calls_per_site, dues_of, faulty_sites, made, site_of
from resumebench.errors import BadInput, CallFailed, WorkerDied
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.contacts import Seen
from resumebench.orchestrator.kinds.check.opening import open_worker
from resumebench.orchestrator.kinds.check.project import send_project
from resumebench.orchestrator.kinds.check.unasked import require_all_asked
from resumebench.orchestrator.lab import Cell, Crew, Lab, Trial, Worker
from resumebench.orchestrator.lab.run_trial import run_or_raise
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.discovery import discover
from resumebench.orchestrator.workflow.interface import Moment, Place, WorkflowMap
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact
from resumebench.spelling import unknown

MOST_QUESTIONS = 20
BREAKPOINT = "breakpoint "  # begins the id of a question that is one
_NEEDS_ASYNC = (
    "No synchronous function provided",
    "does not support sync invocation",
    "Synchronous implementation of",
)
_LOOK_S = 5


@dataclass(frozen=True)
class OwnWorkflow:
    arm: CheckCell  # with the gate and the saver that the workflow turned out to need
    questions: Sequence[State] = ()  # the run as it parked, before each answer
    due: Mapping[Site, int] = field(default_factory=dict)
    effects: Sequence[Sequence[str]] = ()  # by request, the first of which is the input
    doubt: str = ""  # why no probe of this workflow could pass, if so
    silent: Sequence[str] = ()  # the named effects that never fired
    notes: Sequence[str] = ()  # what else the user should know of a plain run
    faulty: Sequence[Site] = ()  # wrong in a plain run already, so only the control judges them
    # Where each line that calls an effect does so first: the request, and the points' name there.
    calls: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    errors: Sequence[str] = ()  # the classes that a lost reply is raised as
    can_drain: bool = False

    @property
    def only_the_control(self) -> bool:
        return bool(self.doubt) or not any(self.effects)

    def dues(self, run: str) -> list[Due]:
        return dues_of(run, self.due)

    def answer(self, state: State, number: int) -> Any:
        """A race or a crash can change a question's id, so it is known by where it is asked."""
        for keys in (("place", "text"), ("place",)) if state.detail.get("place") else ():
            alike = [
                place
                for place, asked in enumerate(self.questions)
                if all(asked.detail[key] == state.detail[key] for key in keys)
            ]
            if alike:
                number = min(alike, key=lambda place: abs(place - number))
                break
        answers = json.loads(self.arm.answers)
        return answers[min(number, len(answers) - 1)]

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        """A bare `Command(resume=...)`, unless parallel questions or the gate forbid it."""
        parallel = any(asked.questions[1:] for asked in self.questions)
        return {
            "question": question,
            "bare": not (by_ticket or parallel or self.arm.gate != "none"),
        }

    def as_fired(self, emission: Emission) -> str:
        """A search renames the item, and keeps the worker's own in the answer."""
        return f"{emission.step} {emission.answer.get('item', emission.item)}"

    def point_at(self, moment: Moment) -> str:
        """At the first effect behind a question, or else the first of all. The user's code has no
        point where it gets its answer."""
        before, *behind = self.effects
        step = next(itertools.chain(*behind, before))
        return f"{'after' if moment == 'after' else 'before'} {step}"

    def discover(self, lab: Lab, cell: Cell) -> WorkflowMap:
        overlap = self.arm.model_copy(update={"probe": "kill"}).may_overlap()
        return discover(lab, self.arm, self, _name, lab.lanes() if overlap else 1)


Protocol = Callable[[CheckCell, Crew, OwnWorkflow], None]


def _name(place: Place) -> str:
    if place.point is None:
        return f"parked at question {place.request + 1}"
    return f"{place.point} on answer {place.request}"


class _Reopen(Exception):
    """The workflow turned out to need other keys."""

    def __init__(self, **keys: str) -> None:
        self.keys = keys


def own_workflow(lab: Lab, cell: CheckCell) -> OwnWorkflow:
    """Found once for each arm. Raises BadInput if the workflow cannot be run as described."""
    send_project(lab, cell)
    aside = {"probe": "control", "fault": "none", "racers": 2, "node_ms": 0, "answer_by": "thread"}
    cell = cell.model_copy(update={**aside, "explore_s": 0})
    found = lab.once(cell, lambda: _from_plain_runs(lab, cell))
    return lab.once(found.arm, lambda: found)


def _from_plain_runs(lab: Lab, cell: CheckCell) -> OwnWorkflow:
    lab.progress(f"running {cell.target} plainly")
    try:
        first = run_or_raise(lab, _walk, cell)
    except Unsupported as lack:
        raise BadInput(str(lack)) from None
    except _Reopen as needed:
        return _from_plain_runs(lab, cell.model_copy(update=needed.keys))
    requests = requests_in(first)
    questions = [call.state for call in requests if call.state and call.state.questions]
    seen = calls_per_site(first)
    require_all_asked(cell, first, questions)
    _check_names(cell, {site.step for site in seen}, len(questions))
    fires = json.loads(cell.fires)
    due = as_told(seen, fires)
    expected = [name for name in json.loads(cell.effects) if fires.get(name) != 0]
    silent = [name for name in expected if all(site.step != name for site in seen)]
    doubt, latest = "", first
    if silent or not seen:
        silent = silent or list(fires) or ["the marker"]
        doubt = (
            f"{', '.join(silent)} never fired in a plain run, so the check stopped there: if the "
            "name is wrong, the real effect ran. Is it right, and do --input and --answer "
            "lead to it? --answer is the yes, and a no goes in --reject."
        )
    elif outline(latest := run_or_raise(lab, _walk, cell)) != outline(first):
        doubt = (
            "two plain runs differ in their effects or questions. Script the model, and if the "
            "code remembers what it has paid, put {thread_id} in the ids of --input"
        )
    faulty = faulty_sites(first, due)
    fired, calls = points_of_effects(first, faulty)
    arm = cell.model_copy(update={"saver": cell.options()["saver"]})
    errors, can_drain = first.measures["errors"], first.measures["drain"]
    return OwnWorkflow(
        arm,
        questions,
        due,
        fired,
        doubt,
        silent,
        latest.measures["notes"],  # only the first is slowed by libraries that load late
        faulty,
        calls,
        errors,
        can_drain,
    )


def _check_names(cell: CheckCell, fired: set[str], questions: int) -> None:
    if (given := len(json.loads(cell.rejects))) > questions:
        raise BadInput(f"--reject is given {given} times, for {counted(questions, 'question')}.")
    known = sorted({*json.loads(cell.effects), *fired})
    for option, names in (("--always", cell.always), ("--fires", cell.fires)):
        if strange := [name for name in json.loads(names) if name not in known]:
            raise BadInput(f"{option}: {unknown('effect', strange[0], known)}")


def points_of_effects(
    run: TrialHistory, faulty: Sequence[Site]
) -> tuple[list[list[str]], dict[str, tuple[int, str]]]:
    """`OwnWorkflow.effects` and `calls`. A request's second call of pay is named "pay #2"."""
    effects: list[list[str]] = []
    lines: dict[tuple[str, str], tuple[int, str]] = {}
    for number, request in enumerate(requests_in(run)):
        effects.append([])
        counts = Counter[str]()
        for emission in (e for e in run.emissions if e.call == request.id):
            counts[step := emission.step] += 1
            if site_of(emission) not in faulty:
                effects[-1].append(name := step if counts[step] == 1 else f"{step} #{counts[step]}")
                lines.setdefault((step, made(emission).source), (number, name))
    shared = Counter(step for step, _ in lines)
    return effects, {
        f"{step} at {source}" if shared[step] > 1 else step: place
        for (step, source), place in lines.items()
    }


def _walk(cell: CheckCell, crew: Crew, trial: Trial) -> None:
    worker = open_worker(cell, crew)
    described = worker.call("describe").value()
    if described["gated"] and cell.gate == "none":
        raise _Reopen(gate="resumegate")
    if described["async"] and cell.saver == "auto":
        raise _Reopen(saver="async")
    try:
        trial.measures |= worker.call("can_try", raises=json.loads(cell.raises)).value()
    except CallFailed as error:
        raise BadInput(error.said) from None
    try:
        _answer_all(cell, crew, worker)
    except BadInput as error:
        raise BadInput("\n".join([str(error), *_seen(worker).notes()])) from None
    seen = _seen(worker)
    trial.measures["notes"] = [*seen.notes(), *seen.notes_on_set_up(cell.keep_saver)]
    if cell.keep_saver and seen.saver and seen.saver.in_memory:
        raise BadInput(
            "--keep-saver: InMemorySaver loses every waiting run with its process, so no other "
            "worker could go on with one. Use a saver that stores them, or leave the option out."
        )


def _seen(worker: Worker) -> Seen:
    if worker.process.ended or not (look := worker.call("seen")).ends_within(_LOOK_S):
        return Seen()
    return Seen(**look.value())


def _answer_all(cell: CheckCell, crew: Crew, worker: Worker) -> None:
    client = Client.begin(crew, OwnWorkflow(cell))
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


def outline(run: TrialHistory) -> tuple[object, int]:
    return calls_per_site(run), len(requests_in(run))


def requests_in(run: TrialHistory) -> list[Call]:
    return [call for call in run.calls if call.method in ("start", "resume")]
