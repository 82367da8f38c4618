"""A user's service as a program."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import backend_named
from resumebench.orchestrator.lab import Arm, Crew, Lab, Trial
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.description import Description, script_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.own import MOST_QUESTIONS, OwnProgram, PlainRun
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.service import probes
from resumebench.orchestrator.programs.service.crew import QUIET_S, ServiceCrew
from resumebench.orchestrator.programs.service.deployment import Deployment
from resumebench.orchestrator.programs.service.serving import Replicas
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.file import read_service
from resumebench.scenarios.service.placeholders import names
from resumebench.scenarios.subjects.catalog import Entry

_OPTIONS = ("target", "allow_host", "set", "junit", "markdown", "explore")
_SETTABLE = ("probe", "racers", "reps", "seed", "node_ms", "timeout_s")
_SPARE_S = 10
_DYING_S = 0.5  # from a connection that breaks to the news that its process has ended


class ServiceProgram(OwnProgram):
    warning = "The service runs for real, many times. Only what it sends to the receiver is safe."
    remedy_for_memory = (
        "If the service remembers what it has paid, put {run} in the ids that it is sent"
    )
    further_runs = 3  # a commit that any of them lacks, such as a heartbeat's, is no point
    unheeded = (
        *OwnProgram.unheeded,
        *("isolation", "racers_as", "answer_by", "saver", "durability", "sink"),
        *("pool_size", "stall_ms"),
    )

    @classmethod
    def target_in(cls, text: str) -> str | None:
        return text if text.lower().endswith(".toml") else None

    @classmethod
    def describe(cls, options: Options) -> Description:
        path = options.target
        if given := [
            name for name, value in vars(options).items() if value and name not in _OPTIONS
        ]:
            flag = f"--{given[0].replace('_', '-')}"
            raise BadInput(f"{flag} is not for a service. What {path} does not say cannot be set.")
        if strange := [key for key in options.set if key not in _SETTABLE]:
            raise BadInput(
                f'--set: a service takes {", ".join(_SETTABLE)}, but not "{strange[0]}".'
            )
        service = read_service(Path(path))
        return Description(
            target=path,
            answers=service.answer,
            rejects=service.reject,
            effects={route: route for route in service.effect},
            **service.model_dump(include={"always", "fires", "key"}),
            model=script_of(service.model) if service.model else None,
            allow_hosts=list(options.allow_host),
            # A request may be waited for, polled for, and then lingered after.
            defaults={
                "timeout_s": min(3600, 2 * service.wait_s + 4 * service.recover_s + _SPARE_S)
            },
        )

    @classmethod
    def of(cls, subject: str, description: Description) -> Self:
        """Raises BadInput if the service is not safe to run."""
        service = read_service(path := Path(description.target))
        if service.urls and not service.receiver_port:
            raise BadInput(
                f"{path}: with `urls`, give `receiver_port`, and start the service so that its "
                "effects go to http://127.0.0.1 at that port."
            )
        if not service.urls and not service.uses("receiver"):
            raise BadInput(
                f"{path}: nothing points the service at the receiver, so {service.effect[0]} "
                'would go to the real one. Add env = { BANK_URL = "{receiver}" }, with its own '
                "variable."
            )
        backend = "postgres" if service.uses("postgres") else "files"
        entry = Entry("a service", "resumebench.scenarios.service.front", backends=(backend,))
        return cls(description.target, entry, file=path, description=description)

    @cached_property
    def service(self) -> Service:
        return read_service(Path(self.text))

    def abilities(self, arm: Arm) -> set[str]:
        service, requests = self.service, self.service.requests
        has = {
            "replicas": not service.urls,
            "kills": not service.urls,
            "takeovers": not service.urls and service.replicas > 1,
            "relay": "relay" in backend_named(arm.backend).abilities,
            "recoveries": requests and requests.recover,
            "answers": not requests or "answer" in names(requests.answer.templates()),
            # Otherwise a second start is a second order, and rightly pays again.
            "named runs": not service.client,
        }
        if requests:
            named = {"run", "uuid"} & set(names(requests.start.templates()))
            has["named runs"] = bool(named) and not requests.start.keep
        return super().abilities(arm) | {ability for ability, found in has.items() if found}

    def _takes(self, gate: str) -> bool:
        """Whatever guards a service is inside it."""
        return gate == "none"

    def _opens(self, backend: str) -> bool:
        return backend in self.entry.backends

    def fit(self, arm: Arm) -> Arm:
        """A client that gave up within `recover_s` would take a run for stranded too soon."""
        return replace(
            super().fit(arm), module=None, lease_s=max(arm.lease_s, self.service.recover_s)
        )

    def crew(self, lab: Lab, arm: Arm, trial: Trial) -> ServiceCrew:
        def deploy() -> Deployment:
            made = Deployment(lab, arm, Path(self.text), self.service, self._allow_hosts(lab))
            if script := self.description.model:
                made.ask("play_model", script=script)
            return made

        return ServiceCrew(lab.once(("deployment", self.text), deploy), lab, arm, trial)

    def servers(self, crew: Crew, count: int) -> Replicas:
        assert isinstance(crew, ServiceCrew)
        return Replicas(crew, self._allow_hosts(crew.lab))

    def run_plainly(self, lab: Lab, arm: Arm, first: bool) -> PlainRun:
        """The first run lingers after each reply, and shows whether later ones have to."""

        def protocol(crew: Crew) -> list[str]:
            assert isinstance(crew, ServiceCrew)
            if first:
                crew.deployment.ask("linger", seconds=QUIET_S)
            self._answer_all(crew)
            if first:
                crew.settle(max(QUIET_S, self.service.recover_s))
                late = any(emission.answer["late"] for emission in crew.trial.emissions)
                crew.deployment.ask("linger", seconds=self.service.recover_s if late else 0)
            try:
                crew.conclude()
            except InstrumentError as error:
                raise BadInput(str(error)) from None
            return crew.others

        history, others = dry_run(lab, arm, protocol)
        listed = ", ".join(others)
        notes = [f"The receiver also got {listed}, which `effect` does not name."] if others else []
        return PlainRun(history, OwnWorkflow(arm, self.description, notes=notes), listed)

    def require_asked(self, run: PlainRun) -> None:
        if not (asked := len(run.workflow.questions)):
            raise BadInput(
                f"{self}: the run finished without asking anything, so there is no approval to "
                "check. Start one that needs approval."
            )
        for key, given in (("answer", self.service.answer), ("reject", self.service.reject)):
            if len(given) > asked:
                raise BadInput(
                    f"{self}: `{key}` has {len(given)} entries, for {counted(asked, 'question')}."
                )

    def why_silent(self, effects: str, hint: str) -> str:
        return (
            f"the receiver never got {effects} in a plain run, so the check stopped there: the "
            "real one may have. "
            + (f"It got {hint}." if hint else "Is the service pointed at {receiver}?")
        )

    def amend(self, found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
        notes, why = [] if found.silent else list(found.notes), ""
        if late := [emission.step for emission in runs[0].emissions if emission.answer["late"]]:
            notes.insert(
                0,
                f"{late[0]} came after the reply to its request, so every request is given "
                f"{self.service.recover_s:g} s (`recover_s`) for its effects.",
            )
        if unnamed := [e.step for e in runs[0].emissions if not e.answer["named"]]:
            why = f"{unnamed[0]} has neither {{run}} nor {{uuid}} in it, so its run is unknown."
            notes.append(
                "An effect's request has neither {run} nor {uuid} in it, so it is counted for the "
                "latest run. One that comes very late would be blamed on the wrong probe."
            )
        elif self.description.model:
            why = "a scripted `model` plays its part in one run at a time."
        found = replace(found, notes=notes, why_not_at_once=why)
        return probes.with_points(found, self.service, runs[1:] or runs)

    def _allow_hosts(self, lab: Lab) -> list[str]:
        return [*self.description.allow_hosts, *lab.allow_hosts]

    def _answer_all(self, crew: ServiceCrew) -> None:
        worker, asked = crew.worker(Role.OWNER), set[str]()
        worker.traced = True
        client = Client.begin(crew, OwnWorkflow(crew.arm, self.description))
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
                raise _failure(
                    crew, f"the run still asks after {MOST_QUESTIONS} answers, the limit."
                )
            asked.add(question)
            # Only a read shows that the expressions fit it, and all recovery rests on reads.
            look = worker.inspect(client.run).wait()
            if not look.state or look.state.status != call.state.status:
                why = (
                    look.state.detail["why"] or f"It is {look.state.status}." if look.state else ""
                )
                told = f"after {doing} the run was {call.state.status}, and its status disagrees."
                raise _failure(crew, f"{told} {why or look.error}")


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
