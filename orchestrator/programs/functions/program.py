"""A file of three functions as a program."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from resumebench.analysis.history import Call, Role, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.errors import BadInput, CallFailed
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment
from resumebench.orchestrator.lab import Arm, Crew, Lab, Trial, Worker
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.contacts import Seen
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.frameworks import framework_named
from resumebench.orchestrator.programs.functions import points
from resumebench.orchestrator.programs.functions.source import (
    expected_answers,
    framework_among,
    is_used,
    names_in,
)
from resumebench.orchestrator.programs.in_process import InProcess
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.own import PlainRun
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.placing import file_of, python_of, root_of
from resumebench.orchestrator.programs.sqlite_files import sqlite_files
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.catalog import SUBJECTS, Entry
from resumebench.secrets import redact

# A target, and then the packages that it needs.
_SUBJECT = re.compile(r"(.+?\.py)(\s.*)?")
_FOR_GRAPHS = ("config", "context", "keep_saver")
# The frameworks' telemetry and their searches for credentials would each stop a confined check.
_QUIET = {
    name: value
    for name, value in {**SUBJECTS["crewai"].env, **SUBJECTS["pydantic-ai"].env}.items()
    if not name.startswith(("HOME", "XDG_", "PYTHON_DOTENV", "REDIS")) and value != "unused"
}


class FunctionsCrew(Crew):
    @property
    def folder(self) -> str:
        """What {folder} stands for in this trial."""
        return f"{_scratch(self.lab)}/{self.store.id}/folder"


class Functions(InProcess):
    unheeded = (*InProcess.unheeded, "answer_by", "saver", "durability")

    @classmethod
    def target_in(cls, text: str) -> str | None:
        """A file that has `open` is a subject, which runs the bundled workflows."""
        names = names_in(Path(found[1])) if (found := _SUBJECT.fullmatch(text.strip())) else set()
        return found[1] if found and names & {"answer", "status"} and "open" not in names else None

    @classmethod
    def describe(cls, options: Options) -> Description:
        if given := [name for name in _FOR_GRAPHS if getattr(options, name)]:
            raise BadInput(
                f"--{given[0].replace('_', '-')} is for a graph. {options.target} gets only its "
                "--input and --env."
            )
        described = super().describe(replace(options, target=f"{options.target}:start"))
        return described.model_copy(update={"target": options.target})

    @classmethod
    def of(cls, subject: str, description: Description) -> Self:
        """The subject is the file, or the bundled framework in whose environment it is to run."""
        named = _SUBJECT.fullmatch(subject.strip())
        on = str(description.defaults.get("subject", "")) if named or not subject else subject
        needs = (named[2] or "") if named else ""
        if on:
            framework = framework_named(on + needs)
            environment = framework.environment
            pins, last_minor = framework.pins, framework.entry.last_python_minor
        else:
            environment, pins, last_minor = Environment(tuple(needs.split())), {}, None
        if description.python or not environment.requirements:
            environment = replace(environment, python=python_of(description))
        entry = Entry(
            "a file of three functions",
            "resumebench.scenarios.check.functions.module",
            backends=("postgres" if description.uses("{postgres}") else "files",),
            hooks=("resumegate",),
            env=_QUIET,
            last_python_minor=last_minor,
        )
        text = subject.strip() or description.target
        return cls(text, entry, environment, pins, file_of(description), description)

    @cached_property
    def _names(self) -> set[str]:
        return names_in(self.file) if self.file else set()

    def abilities(self, arm: Arm) -> set[str]:
        found = super().abilities(arm) | {"shown fields", "cancels"}
        found |= {"messages"} if "message" in self._names else set()
        if self.description.uses("{folder}"):
            return found | {"folder"}
        return found if arm.backend == "postgres" else found - {"own stores"}

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        if not self._opens(arm.backend):
            return "its store is where --env NAME={folder} or --env NAME={postgres} points it"
        return super().unsupported(arm, chosen)

    def usual(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """The gate is inside the program, or else absent."""
        return super().usual(keys) | ({"gate": "none"} if keys["gate"] == "resumegate" else {})

    def crew(self, lab: Lab, arm: Arm, trial: Trial) -> FunctionsCrew:
        return FunctionsCrew(lab, arm, trial)

    def run_plainly(self, lab: Lab, arm: Arm, first: bool) -> PlainRun:
        described = self.description
        history, (workflow, seen) = dry_run(lab, arm, self._run)
        fired = {emission.step for emission in history.emissions}
        silent = [n for n in described.effects if n not in fired and described.fires.get(n) != 0]
        asked = any(call.state and call.state.questions for call in history.calls)
        # Unconfined, the real effect may have run in the place of a silent one, and must not again.
        if first and asked and not (silent and described.unconfined):
            dry_run(lab, arm, self._require_a_store)
        return PlainRun(history, workflow, self._why_set_up(silent, seen) if silent else "")

    def _why_set_up(self, silent: Sequence[str], seen: Seen) -> str:
        """What suggests that an effect's silence is no fault of the program."""
        described = self.description
        if seen.requests:
            return f"The receiver got {seen.requests[0]}. Is that the effect?"
        references = [described.effects[name] for name in silent if name not in described.routes]
        if references and not any(is_used(one, root_of(described)) for one in references):
            return "Nothing in the project calls it. Is the name right?"
        words = list(expected_answers(self.file)) if self.file else []
        if words and not any(word in described.answers for word in words):
            return f'The code compares the answer with "{words[0]}". Is that the yes?'
        return ""

    def _run(self, crew: Crew) -> tuple[OwnWorkflow, Seen]:
        assert isinstance(crew, FunctionsCrew)
        arm, described, worker = crew.arm, self.description, self.open_worker(crew)
        try:
            errors = worker.call("errors_to_try", raises=described.raises).value()
        except CallFailed as error:
            raise BadInput(error.said) from None
        tools, worker.traced = worker.call("watch_tools").value(), True
        # What only a no leads to has no place in a plain run.
        needed = {*described.expected_effects} - {*described.always}
        notes = list((seen := self.answer_all(crew, worker)).notes())
        notes += seen.notes_on_set_up(keep_saver=False)
        found = worker.call("describe").value()
        if arm.gate == "resumegate" and not found["gated"]:
            raise BadInput(
                f"--set gate=resumegate: the gate has to be inside {described.target}. "
                "docs/recipes.md shows where it goes in each framework."
            )
        untested = []
        if "own stores" not in arm.abilities:
            notes.append(
                "No --env has {folder} or {postgres} in it, so all probes share the program's "
                "store and run one at a time."
            )
            untested.append("Failed writes to SQLite: they need its file to be in {folder}.")
        if "message" not in found["has"]:
            untested.append("A later message on the run: there is no function message(run, text).")
        abilities = arm.abilities - {"messages"} | (
            {"messages"} if "message" in found["has"] else set()
        )
        gate = "resumegate" if found["gated"] and arm.gate == "none" else arm.gate
        untraced = ", ".join(found["untraced"])
        workflow = OwnWorkflow(
            replace(arm, gate=gate, abilities=abilities),
            described,
            gates_itself=gate == "resumegate",
            notes=notes,
            errors=errors,
            parts={name: sorted(needed & {*effects}) for name, effects in tools.items()},
            ran=sorted(tools.keys() & found["ran"]),
            framework=framework_among(found["libraries"]),
            gated=found["gated"],
            databases=sqlite_files(crew.folder) if "folder" in abilities else (),
            omits=() if "recover" in found["has"] else ("stray",),
            untested=untested,
            why_not_at_once=untraced
            and f"{untraced} is called in a thread of its own, which cannot be traced to its run.",
        )
        return workflow, seen

    def _require_a_store(self, crew: Crew) -> None:
        """Every probe has another process go on with a run."""
        client = Client.begin(crew, OwnWorkflow(crew.arm, self.description))
        [started] = (call.wait() for call in client.walk(self.open_worker(crew), 1))
        other = crew.worker(Role.WITNESS)
        look = other.inspect(client.run).wait()
        if started.state and look.state and {*look.state.questions} == {*started.state.questions}:
            return
        raise BadInput(
            redact(
                f"{self.description.target}: after start(run), status(run) shows a question, but "
                f"in another process {_account(look, other)}\nSo the program keeps its runs in "
                "memory, or each process has a store or an agent id of its own. A restart would "
                "lose every run that waits. Store them in files or SQLite under a folder that "
                "--env 'DATA={folder}' names."
            )
        )

    def require_asked(self, run: PlainRun) -> None:
        described, asked = self.description, len(run.workflow.questions)
        if not asked:
            told = (
                f"{described.target}: after start(run), status(run) shows no question, so there "
                "is no approval to check. Give an --input that leads to one, and name no function "
                "that asks as the --effect, since that is replaced."
            )
            raise BadInput("\n".join([told, *run.workflow.notes]))
        for option, given in (("--answer", described.answers), ("--reject", described.rejects)):
            if len(given) > asked and not described.more_inputs:
                raise BadInput(
                    f"{option} is given {len(given)} times, for {counted(asked, 'question')}."
                )
        super().require_asked(run)

    def amend(self, found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
        return points.with_points(found, runs)

    def _install(self, lab: Lab, connection: Connection, overlay: tuple[str, ...]) -> Installed:
        installed = super()._install(lab, connection, overlay)
        return replace(installed, settings={**installed.settings, "scratch": _scratch(lab)})


def _scratch(lab: Lab) -> str:
    """Holds each trial's {folder}."""
    first, *others = connections = lab.fleet.connections
    if others and any(connection.host.kind != "local" for connection in connections):
        raise BadInput("The processes of three functions share files. Name one host in --hosts.")
    return lab.once("folders of functions", first.folder)


def _account(look: Call, worker: Worker) -> str:
    if not look.state:
        return f"it fails.\n{worker.call('last_error').value() or look.error}"
    return "it shows other ids." if look.state.questions else "it shows none."
