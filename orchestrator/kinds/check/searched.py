"""The user's workflow or service as the subject of a search: in kind `chaos`, and in a check."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.measures import Site
from resumebench.analysis.probes import Family
from resumebench.analysis.sites import item_of, site_of
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.chaos import shrinking
from resumebench.orchestrator.kinds.chaos.cell import SearchKeys
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.service import service_workflow
from resumebench.orchestrator.kinds.check.workflow import OwnWorkflow, own_workflow
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.lab.run_trial import run_or_raise
from resumebench.orchestrator.lab.service.crew import ServiceCrew
from resumebench.orchestrator.lab.service.deployment import Deployment
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.service.file import read_service

# The keys of a check's own probes.
NOT_FOR_A_SEARCH = ("probe", "fault", "racers", "delay_ms", "explore_s")

_RECEIVER = ("receiver_refuses", "receiver_loses_reply", "receiver_late")
_ANYWHERE = ("kill", "freeze", "stall", "duplicate_answer", "late_answer", *_RECEIVER)
_OF_THE_LINK = ("drop_connections", "lose_reply")
_OF_A_WORKER = ("raise", "cancel", "sigterm")
_OF_THE_STORE = (*_OF_THE_LINK, "partition", "slow_link", "postgres_crash", "sqlite_locked")


class OwnSearch(SearchKeys, CheckCell):
    target: str = ""  # a service's is its file
    # A worker's recorder and a service's relays tell runs apart only by which one is under way.
    runs: Annotated[int, Field(ge=1, le=1)] = 1

    @model_validator(mode="after")
    def _no_keys_of_the_probes(self) -> Self:
        for key in NOT_FOR_A_SEARCH:
            if getattr(self, key) != CheckCell.model_fields[key].default:
                raise ValueError(f'"{key}" is for a check. A search has "faults".')
        return self

    @classmethod
    def within(cls, check: CheckCell) -> "OwnSearch":
        keys = {key: value for key, value in check if key not in NOT_FOR_A_SEARCH}
        return cls(**keys, duration_s=check.explore_s)

    def workflow_in(self, lab: Lab) -> OwnWorkflow:
        """Without the calls that are wrong in a plain run already. Raises BadInput if no run of
        it could be judged."""
        return lab.once(("searched", self), lambda: self._from_plain_runs(lab))

    def prepare(self, crew: Crew) -> None:
        """Each effect is recorded under the due that it fulfils, as the search's checker needs."""
        workflow = self.workflow_in(crew.lab)
        crew.trial.rename = _Naming(workflow)
        crew.trial.keys_by_run = True  # every run has the same input, and so may have the same key
        crew.trial.measures["may_catch"] = {}
        if isinstance(crew, ServiceCrew) and self.search == "random":
            # A client that gave up sooner would take a run for stranded that is about to recover.
            recover_s = crew.deployment.service.recover_s
            crew.cell = self.model_copy(update={"lease_s": max(self.lease_s, recover_s)})
            crew.scope.callback(lambda: crew.settle(recover_s if crew.trial.faults else 0))

    def lack_for(self, fault: str) -> str:
        if fault == "late_answer" and self.answer_by == "ticket":
            return "every answer names its question"
        if fault in _RECEIVER and not self.routes():
            return "no effect goes to the receiver"
        if self.is_service():
            return self._lack_of_a_service(fault)
        if fault in _OF_THE_STORE:
            return "--keep-saver leaves the database in your hands" if self.keep_saver else ""
        return "" if fault in (*_ANYWHERE, *_OF_A_WORKER) else "it is for the bundled workflows"

    def measures_a_service(self) -> bool:
        return self.is_service()

    def sets_itself_up(self) -> bool:
        return True

    def wants_commits(self) -> bool:
        return True

    def runs_first(self) -> bool:
        return False

    def may_overlap(self) -> bool:
        return False

    def asleep_ms(self) -> float:
        return 0

    def _lack_of_a_service(self, fault: str) -> str:
        service = read_service(Path(self.subject))
        if fault in ("kill", "freeze") and service.urls:
            return "replicas that were already running are left alone"
        if fault == "freeze" and service.replicas == 1:
            return "there is only one replica"
        return "" if fault in (*_ANYWHERE, *_OF_THE_LINK) else "it is not for a service"

    def _from_plain_runs(self, lab: Lab) -> OwnWorkflow:
        if self.is_service():
            Deployment.of(lab, self)  # as a search needs it, and not as a check would
        check = CheckCell(**{key: value for key, value in self if key in CheckCell.model_fields})
        found = service_workflow(lab, check) if self.is_service() else own_workflow(lab, check)
        if found.doubt:
            raise BadInput(f"{self.target}: {found.doubt}")
        if found.only_the_control:
            raise BadInput(
                f"{self.target}: each effect is wrong in a plain run already. "
                "`resumebench check` says how."
            )
        if not self.is_service():
            lab.once(("forgets", found.arm), lambda: _require_no_memory(lab, found))
        due = {site: count for site, count in found.due.items() if site not in found.faulty}
        return replace(found, due=due)


class _Naming:
    """Tasks get new ids in every run, so calls are counted by site, as a check counts them."""

    def __init__(self, workflow: OwnWorkflow) -> None:
        self._due, self._excused = workflow.due, set(workflow.faulty)
        self._seen: defaultdict[tuple[str, Site], dict[tuple[str, str], int]] = defaultdict(dict)
        self._serials = itertools.count()

    def __call__(self, fields: dict[str, Any], applied: bool) -> dict[str, Any]:
        made = fields["answer"]
        site = Site(fields["step"], made["node"])
        # An operator is told of a call by the name that its worker gave it.
        fields = {**fields, "answer": {**made, "item": fields["item"]}}
        if site in self._excused or not applied:
            return {**fields, "item": f"{site.node} (not counted, {next(self._serials)})"}
        calls = self._seen[fields["run"], site]
        number = calls.setdefault((fields["item"], made["arguments"]), len(calls))
        return {**fields, "item": item_of(site, number % (self._due.get(site) or 1))}


def _require_no_memory(lab: Lab, workflow: OwnWorkflow) -> None:
    """Unlike a probe, a search has one process and one store serve many runs."""

    def twice(cell: CheckCell, crew: Crew, trial: Trial) -> None:
        worker = crew.worker(Role.OWNER)
        for _ in range(2):
            for request in Client.begin(crew, workflow).walk(worker):
                request.wait()

    plain = run_or_raise(lab, twice, workflow.arm)
    first, second = (sorted(site_of(e) for e in plain.emissions if e.run == r) for r in plain.runs)
    if first != second:
        raise BadInput(
            f"{workflow.arm.target}: a second run in the same process has other effects than the "
            "first, so a search of many runs cannot judge it. If the code remembers what it has "
            "paid, put {thread_id} in the ids of --input."
        )


def explore(cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    crew.cell = search = OwnSearch.within(cell)
    random_search(search, crew, crew.trial)


def refine(cell: CheckCell, trial: TrialHistory, lab: Lab, folder: Path) -> Iterator[TrialHistory]:
    if cell.probe == Family.EXPLORE:
        yield from shrinking.refine(OwnSearch.within(cell), trial, lab, folder)
