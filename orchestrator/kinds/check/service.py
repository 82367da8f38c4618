"""A user's service, as plain runs of it show: its questions, its effects and its commits."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from resumebench.analysis.history import Call, Role, TrialHistory, group_by
from resumebench.analysis.labels import counted
from resumebench.analysis.points import Point
from resumebench.analysis.sites import as_told, calls_per_site, faulty_sites
from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.workflow import (
    MOST_QUESTIONS,
    OwnWorkflow,
    outline,
    points_of_effects,
    requests_in,
)
from resumebench.orchestrator.lab import Cell, Crew, Lab, Trial
from resumebench.orchestrator.lab.run_trial import run_or_raise
from resumebench.orchestrator.lab.service.crew import QUIET_S, ServiceCrew
from resumebench.orchestrator.lab.service.deployment import Deployment
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import RequestPoints
from resumebench.orchestrator.workflow.interface import Place, WorkflowMap
from resumebench.scenarios.service.description import Service

_PLAIN_RUNS = 3  # a commit that any of them lacks, such as a heartbeat's, is no point
_DYING_S = 0.5  # from a connection that breaks to the news that its process has ended


@dataclass(frozen=True, kw_only=True)
class ServiceWorkflow(OwnWorkflow):
    service: Service
    places: dict[str, Place]

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        """The service's file says what becomes of it."""
        return {"question": question}

    def discover(self, lab: Lab, cell: Cell) -> WorkflowMap:
        """The order of a service's writes is not forced, so no point needs another."""
        requests = [
            RequestPoints(tuple(p.point for p in places if p.point), {}, frozenset())
            for places in group_by(self.places.values(), lambda place: place.request).values()
        ]
        return WorkflowMap(requests, self.places, 0)


def keys_of(path: Path, service: Service) -> dict[str, Any]:
    """The keys of a check that a service's file sets. Raises BadInput if it is not safe to run."""
    if service.urls and not service.receiver_port:
        raise BadInput(
            f"{path}: with `urls`, give `receiver_port`, and start the service so that its effects "
            "go to http://127.0.0.1 at that port."
        )
    if not service.urls and not service.uses("receiver"):
        raise BadInput(
            f"{path}: nothing points the service at the receiver, so {service.effect[0]} would go "
            'to the real one. Add env = { BANK_URL = "{receiver}" }, with its own variable.'
        )
    values = {
        "answers": service.answer,
        "rejects": service.reject,
        "effects": {route: route for route in service.effect},
        "always": service.always,
        "fires": service.fires,
    }
    table: dict[str, Any] = {name: json.dumps(value) for name, value in values.items()}
    table |= {"subject": str(path), "target": str(path), "key": service.key}
    table["backend"] = "postgres" if service.uses("postgres") else "files"
    return table


def service_workflow(lab: Lab, cell: CheckCell) -> ServiceWorkflow:
    """Raises BadInput if the service cannot be run as its file says."""
    arm = cell.model_copy(update={"probe": "control", "fault": "none", "node_ms": 0})
    return lab.once(("service", cell.subject), lambda: _from_plain_runs(lab, arm))


def _from_plain_runs(lab: Lab, cell: CheckCell) -> ServiceWorkflow:
    deployment = Deployment.of(lab, cell)
    service, notes = deployment.service, []
    lab.progress(f"running {cell.target} plainly")
    if script := json.loads(cell.model):
        deployment.ask("play_model", script=script)
    deployment.ask("linger", seconds=QUIET_S)
    first = run_or_raise(lab, partial(_walk, max(QUIET_S, service.recover_s)), cell)
    late = [emission.step for emission in first.emissions if emission.answer["late"]]
    deployment.ask("linger", seconds=service.recover_s if late else 0)
    runs = [first]
    fires, questions = service.fires, _questions(cell, first)
    fired = {emission.step for emission in first.emissions}
    silent = [name for name in service.effect if name not in fired and fires.get(name) != 0]
    others = ", ".join(first.measures["others"])
    doubt = ""
    if silent or not fired:
        doubt = (
            f"the receiver never got {', '.join(silent or service.effect)} in a plain run, so the "
            "check stopped there: the real one may have. "
        )
        doubt += f"It got {others}." if others else "Is the service pointed at {receiver}?"
    else:
        runs = [run_or_raise(lab, partial(_walk, 0), cell) for _ in range(_PLAIN_RUNS)]
        if any(outline(run) != outline(first) for run in runs):
            doubt = (
                "plain runs differ in their effects or questions. If the service remembers what "
                "it has paid, put {run} in the ids that it is sent"
            )
    if late:
        notes.append(
            f"{late[0]} came after the reply to its request, so every request is given "
            f"{service.recover_s:g} s (`recover_s`) for its effects."
        )
    if others and not doubt:
        notes.append(f"The receiver also got {others}, which `effect` does not name.")
    if not all(emission.answer["named"] for emission in first.emissions):
        notes.append(
            "An effect's request has neither {run} nor {uuid} in it, so it is counted for the "
            "latest run. One that comes very late would be blamed on the wrong probe."
        )
    due = as_told(calls_per_site(first), fires)
    faulty = faulty_sites(first, due)
    return ServiceWorkflow(
        cell,
        [call.state for call in questions if call.state],
        due,
        points_of_effects(runs[0], faulty)[0],
        doubt=doubt,
        silent=silent,
        notes=notes,
        faulty=faulty,
        service=service,
        places=_places(runs),
    )


def _questions(cell: CheckCell, run: TrialHistory) -> list[Call]:
    """The requests that ended at a question."""
    asked = [call for call in requests_in(run) if call.state and call.state.questions]
    if not asked:
        raise BadInput(
            f"{cell.target}: the run finished without asking anything, so there is no approval "
            "to check. Start one that needs approval."
        )
    for key, given in (("answer", cell.answers), ("reject", cell.rejects)):
        if (count := len(json.loads(given))) > len(asked):
            questions = counted(len(asked), "question")
            raise BadInput(f"{cell.target}: `{key}` has {count} entries, for {questions}.")
    return asked


def _places(runs: Sequence[TrialHistory]) -> dict[str, Place]:
    places = {}
    by_request = list(zip(*map(requests_in, runs), strict=False))
    for number, calls in enumerate(by_request):
        first, *others = (
            [mark.name for mark in run.marks if mark.call == call.id]
            for run, call in zip(runs, calls, strict=True)
        )
        for point in first:
            if all(point in trace for trace in others):
                when = f"on answer {number}" if number else "on start"
                commit = Point.parse(point).name.startswith("commit ")
                named = f"{point} {when}" if commit or point in places else point
                places[named] = Place(number, point)
        last = number + 1 == len(by_request)
        places["finished" if last else f"parked at question {number + 1}"] = Place(number, None)
    return places


def _walk(then_s: float, cell: CheckCell, crew: Crew, trial: Trial) -> None:
    assert isinstance(crew, ServiceCrew)
    worker, asked = crew.worker(Role.OWNER), set[str]()
    worker.traced = True
    client = Client.begin(crew, ServiceWorkflow(cell, service=crew.deployment.service, places={}))
    for number, request in enumerate(client.walk(worker)):
        doing = f"answer {number}" if number else "the start"
        call = request.wait()
        if not call.state or call.state.status not in ("parked", "finished"):
            why = call.state.detail["why"] if call.state else call.error
            raise _failure(crew, f"{doing} failed, in a plain run. {why}")
        if (question := next(iter(call.state.questions), "")) in asked:
            raise _failure(
                crew,
                f"after {doing} the run asks {question[:80]} again. Does the service take that "
                "`answer`, and does `question` give each question an id of its own?",
            )
        if question and number >= MOST_QUESTIONS:
            raise _failure(crew, f"the run still asks after {MOST_QUESTIONS} answers, the limit.")
        asked.add(question)
        # Only a read shows that the expressions fit it, and all recovery rests on reads.
        look = worker.inspect(client.run).wait()
        if not look.state or look.state.status != call.state.status:
            why = look.state.detail["why"] or f"It is {look.state.status}." if look.state else ""
            told = f"after {doing} the run was {call.state.status}, and its status disagrees."
            raise _failure(crew, f"{told} {why or look.error}")
    crew.settle(then_s)
    trial.measures["others"] = crew.others
    try:
        crew.control_failed_reads()
    except InstrumentError as error:
        raise BadInput(str(error)) from None


def _failure(crew: ServiceCrew, what: str) -> BadInput:
    time.sleep(_DYING_S)
    deployment = crew.deployment
    told = [f"{deployment.file}: {what}", *crew.exits]
    told += map(deployment.obituary, deployment.ended_unasked())
    if not told[1:] and deployment.replicas:
        told.append(
            f"{deployment.replicas[0].name} is running.{deployment.replicas[0].last_lines()}"
        )
    return BadInput("\n".join(told))
