"""A user's service as a program."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Check
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import backend_named
from resumebench.hosts.environments import Environment
from resumebench.orchestrator.lab import Arm, Crew, Lab, Trial
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.description import Description, hosts_of, script_of
from resumebench.orchestrator.programs.options import Options, describe
from resumebench.orchestrator.programs.own import MOST_QUESTIONS, OwnProgram, PlainRun, requests_in
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.service import probes
from resumebench.orchestrator.programs.service.crew import QUIET_S, ServiceCrew
from resumebench.orchestrator.programs.service.deployment import Deployment, Shared
from resumebench.orchestrator.programs.service.pool import Pool
from resumebench.orchestrator.programs.service.serving import Replicas
from resumebench.orchestrator.programs.sources import code_in
from resumebench.orchestrator.programs.sqlite_files import sqlite_files
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.service.clients import takes_messages
from resumebench.scenarios.service.description import LIBRARIES, PACKAGES, Service
from resumebench.scenarios.service.file import read_service
from resumebench.scenarios.service.placeholders import names
from resumebench.scenarios.subjects.catalog import Entry
from resumebench.scenarios.subjects.interface import Unsupported

_SHARED = ("answer", "reject", "unconfined", "offline", "allow_host", "allow_write")  # with a graph
_OPTIONS = (*_SHARED, "target", "set", "junit", "markdown", "explore", "accept")
_SETTABLE = ("probe", "racers", "reps", "seed", "node_ms", "timeout_s")
_SPARE_S = 10
_FEWEST_PROBES = 20  # of a whole check
_DYING_S = 0.5  # from a connection that breaks to the news that its process has ended


class ServiceProgram(OwnProgram):
    warning = (
        "The service runs many times. Unless --unconfined is given, it can reach only the "
        "receiver, its own replicas and its database."
    )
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
        typed = describe(Options("service:file", **{n: getattr(options, n) for n in _SHARED}))
        writes = (Path(path).parent / Path(one).expanduser() for one in service.allow_write)
        return Description(
            target=path,
            answers=typed.answers if options.answer else service.answer,
            rejects=typed.rejects or service.reject,
            effects={route: route for route in service.effect},
            **service.model_dump(include={"always", "fires"}),
            key=service.key.get("", ""),
            effect_keys={effect: key for effect, key in service.key.items() if effect},
            model=script_of(service.model) if service.model else None,
            unconfined=typed.unconfined or (service.unconfined and not options.offline),
            allow_hosts=[*hosts_of(service.allow_host), *typed.allow_hosts],
            allow_writes=[*(str(one.resolve()) for one in writes), *typed.allow_writes],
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
        if service.compose and service.uses("mongodb"):
            raise BadInput(
                f"{path}: containers cannot reach {{mongodb}}, which listens on loopback. Give the "
                "Compose file a MongoDB service of its own."
            )
        backend = next(filter(service.uses, ("postgres", "mongodb")), "files")
        entry = Entry("a service", "resumebench.scenarios.service.front", backends=(backend,))
        needs = Environment()
        if library := LIBRARIES.get(service.protocol):
            needs = Environment((*PACKAGES, *library), apart=True)
        return cls(description.target, entry, needs, file=path, description=description)

    @cached_property
    def service(self) -> Service:
        return read_service(Path(self.text))

    def files(self) -> list[Path]:
        file = Path(self.text).resolve()
        return [file, *code_in(file.parent)]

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
            "named runs": not service.client and service.protocol not in LIBRARIES,
            "confirmations": service.protocol in LIBRARIES,
            "only replies": service.protocol == "mcp",
            "deployments": True,
            "own replicas": self._keeps_to_itself(),
            "shown fields": True,
            "messages": takes_messages(service, Path(self.text).parent),
            "model": service.model,
            "folder": service.uses("folder"),
        }
        if requests:
            named = {"run", "uuid"} & set(names(requests.start.templates()))
            has["named runs"] = bool(named) and not requests.start.keep
            has["missing answers"] = (
                has["answers"] and "answer" not in requests.answer.without_answer().placeholders
            )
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

    def expect_many_trials(self, lab: Lab) -> None:
        self._shared(lab).trials_to_come = _FEWEST_PROBES

    def crew(self, lab: Lab, arm: Arm, trial: Trial) -> ServiceCrew:
        def open_pool() -> Pool:
            shared = self._shared(lab)
            here = all(connection.host.kind == "local" for connection in lab.fleet.connections)
            grows = here and "own replicas" in arm.abilities
            pool = Pool(shared, partial(Deployment, lab, arm, shared), grows)
            lab.scope.callback(pool.close)
            pool.open_first()
            return pool

        return ServiceCrew(lab.once(("deployments", self.text), open_pool), lab, arm, trial)

    def servers(self, crew: Crew, count: int) -> Replicas:
        assert isinstance(crew, ServiceCrew)
        if self.service.protocol in LIBRARIES:
            raise Unsupported("the protocol's library cannot run inside the load generator")
        return Replicas(crew)

    def run_plainly(self, lab: Lab, arm: Arm, first: bool) -> PlainRun:
        """The first run lingers after each reply, and shows whether later ones have to."""

        def protocol(crew: Crew) -> tuple[OwnWorkflow, str]:
            assert isinstance(crew, ServiceCrew)
            deployment = crew.deployment
            if first:
                deployment.shared.linger_s = QUIET_S
            wrong = self._answer_all(crew)
            if first:
                self._find_pace(crew, sticks=bool(wrong))
            crew.quiet_s = 0  # the first has waited longer, and shown whether effects come late
            try:
                crew.conclude()
            except InstrumentError as error:
                raise BadInput(str(error)) from None
            notes = [wrong] if wrong else []
            if others := ", ".join(crew.others):
                notes.append(f"The receiver also got {others}, which `effect` does not name.")
            if (wrong or self._silent(crew.trial)) and (lines := deployment.error_lines()):
                notes.append("\n  ".join(["The service's last error lines:", *lines]))
            found = OwnWorkflow(arm, self.description, notes=notes)
            if "folder" in arm.abilities:
                found = replace(found, databases=sqlite_files(crew.folder))
            return found, self._hint(crew)

        history, (workflow, hint) = dry_run(lab, arm, protocol)
        return PlainRun(history, workflow, hint)

    def require_asked(self, run: PlainRun) -> None:
        """An effect without a question, and a run that sticks, are findings."""
        asked, last = len(run.workflow.questions), requests_in(run.history)[-1].state
        if not (asked or run.history.emissions):
            raise BadInput(
                f"{self}: the run ended without asking anything, so there is no approval to "
                "check. Start one that needs approval."
            )
        if not (asked and last and last.status == "finished"):
            return
        described = self.description
        for key, given in (("answer", described.answers), ("reject", described.rejects)):
            if len(given) > asked:
                raise BadInput(
                    f"{self}: `{key}` has {len(given)} entries, for {counted(asked, 'question')}."
                )

    def why_silent(self, effects: str, hint: str) -> str:
        return (
            f"the receiver never got {effects} in a plain run, so the check stopped there: the "
            f"real one may have. {hint}"
        ).strip()

    def amend(self, found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
        notes, why = list(found.notes), ""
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
        doubt = Check.of(runs[0]).unjudged or found.doubt
        found = replace(found, notes=notes, why_not_at_once=why, doubt=doubt)
        if self.service.protocol in LIBRARIES:
            states = [requests_in(run)[-1].state for run in runs]
            ending, *others = {state.detail.get("ending", "") if state else "" for state in states}
            found = replace(found, framework=self.service.protocol.upper())
            found = replace(found, ending="" if others else ending)
        return probes.with_points(found, self.service, runs[1:] or runs)

    def _shared(self, lab: Lab) -> Shared:
        made = partial(Shared, lab, Path(self.text), self.service, self.description)
        return lab.once(("service", self.text), made)

    def _keeps_to_itself(self) -> bool:
        """Whether two deployments are sure to share no store, queue or port."""
        service, described = self.service, self.description
        if service.side_by_side is not None:
            return service.side_by_side
        way_out = described.unconfined or described.allow_hosts or described.allow_writes
        has_our_store = any(map(service.uses, ("folder", "postgres", "mongodb")))
        return service.can_run_twice and has_our_store and not way_out

    def _silent(self, trial: Trial) -> set[str]:
        due = {effect for effect in self.service.effect if self.service.fires.get(effect) != 0}
        return due - {emission.step for emission in trial.emissions}

    def _find_pace(self, crew: ServiceCrew, sticks: bool) -> None:
        trial, shared = crew.trial, crew.deployment.shared
        crew.settle(max(QUIET_S, self.service.recover_s))
        late = any(emission.answer["late"] for emission in trial.emissions)
        shared.linger_s = self.service.recover_s if late else 0
        answers = [call for call in trial.calls if call.method == "resume"]
        timed = [call for call in trial.calls if not (sticks and call in answers[-1:])]
        shared.slowest_s = max(0, max(call.took_ms for call in timed) / 1000 - QUIET_S)
        shared.sticks, shared.questions = sticks, len(answers)
        looks_lost = not trial.emissions or self._silent(trial) & self.service.fires.keys()
        if answers and looks_lost and not self._hint(crew):
            crew.await_overdue([answers[0].run])

    def _hint(self, crew: ServiceCrew) -> str:
        """The evidence, if there is any, that an effect is silent because of the set-up."""
        if others := [one for one in crew.others if one not in self.service.returns]:
            return f"It got {', '.join(others)}."
        unseen = self.service.urls or self.description.unconfined
        return "Is the service pointed at {receiver}?" if unseen else ""

    def _answer_all(self, crew: ServiceCrew) -> str:
        """Says what the run did, if it went wrong although the service took each request."""
        worker, asked = crew.worker(Role.OWNER), set[str]()
        worker.traced = True
        client = Client.begin(crew, OwnWorkflow(crew.arm, self.description))
        for number, request in enumerate(client.walk(worker)):
            doing = f"answer {number}" if number else "the start"
            if not (state := (call := request.wait()).state):
                raise _failure(crew, f"{doing} failed, in a plain run. {call.error}")
            if state.status == "in_doubt":
                told = f"After {doing} the run is in doubt, although there was no fault."
                return f"{told} {state.detail['why']}".strip()
            if state.status not in ("parked", "finished"):
                return f"After {doing} {state.detail['why']}"
            # Only a read shows that the expressions fit it, and all recovery rests on reads.
            look = worker.inspect(client.run).wait()
            for seen in filter(None, (state, look.state)):
                if (question := next(iter(seen.questions), "")) in asked:
                    return (
                        f"After {doing} the run asks {question[:80]} again. If that is a new "
                        "question, `question` must give each an id of its own."
                    )
            if not look.state or look.state.status != state.status:
                why = (
                    look.state.detail["why"] or f"It is {look.state.status}." if look.state else ""
                )
                told = f"after {doing} the run was {state.status}, and its status disagrees."
                raise _failure(crew, f"{told} {why or look.error}")
            if state.questions and number >= MOST_QUESTIONS:
                raise _failure(
                    crew, f"the run still asks after {MOST_QUESTIONS} answers, the limit."
                )
            asked.update(state.questions[:1])
        return ""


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
