"""A user's LangGraph workflow as a program."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from resumebench.analysis.history import Call, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.errors import BadInput, CallFailed
from resumebench.hosts.connection import Connection
from resumebench.orchestrator.lab import Arm, Crew, Lab
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.frameworks import framework_named
from resumebench.orchestrator.programs.graph.savers import lay_savers
from resumebench.orchestrator.programs.in_process import InProcess
from resumebench.orchestrator.programs.own import PlainRun
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.placing import MONGODB, file_of, python_of
from resumebench.orchestrator.programs.plain_noes import OPPOSITES
from resumebench.scenarios.gates.table import GateEntry
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.interface import Unsupported

# A target, and then the packages that it needs.
_SUBJECT = re.compile(r"(.+?\.py:[\w.]+|[^=]*?\.json(?::\S+)?|[\w.]+:[\w.]+)(\s.*)?")
_ENTRY = replace(
    SUBJECTS["langgraph"],
    about="a graph of your own",
    module="resumebench.scenarios.check.module",
    hooks=("resumegate",),
    chat="",
)
_NEEDS_ASYNC = (
    "No synchronous function provided",
    "does not support sync invocation",
    "Synchronous implementation of",
)


class _Reopen(Exception):
    """The workflow turned out to need another arm."""

    def __init__(self, arm: Arm) -> None:
        self.arm = arm


class Graph(InProcess):
    @classmethod
    def target_in(cls, text: str) -> str | None:
        return found[1] if (found := _SUBJECT.fullmatch(text.strip())) else None

    @classmethod
    def of(cls, subject: str, description: Description) -> Self:
        """The subject is the graph, or the LangGraph that a target is to run on."""
        on = str(description.defaults.get("subject", "langgraph"))
        named = _SUBJECT.fullmatch(subject.strip())
        framework = framework_named(on + (named[2] or "") if named else subject or on)
        if framework.entry is not SUBJECTS["langgraph"]:
            raise BadInput("only LangGraph workflows can be checked.")
        python = None if framework.pins and not description.python else python_of(description)
        environment = replace(framework.environment, python=python)
        text = subject.strip() if named else framework.text
        entry = replace(_ENTRY, backends=("mongodb",)) if description.uses(MONGODB) else _ENTRY
        return cls(text, entry, environment, framework.pins, file_of(description), description)

    def abilities(self, arm: Arm) -> set[str]:
        return super().abilities(arm) | {
            "langgraph",
            "shown",
            "shown fields",
            "messages",
            "cancels",
        }

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        if not self._takes(arm.gate):
            return f"a graph of your own runs with resumegate or a gate file, not with {arm.gate}"
        if self.description.uses("{folder}"):
            return "{folder} is not for a graph. Its workers share a copy of its project"
        if arm.gate == "resumegate" and arm.backend == "mongodb":
            return (
                "gated() cannot fence MongoDB's saver, so the gate has to be in the graph's nodes. "
                'Follow "LangGraph on MongoDB" in docs/recipes.md, and leave out the key gate'
            )
        durability = arm.options.get("durability", "sync")
        if arm.gate == "resumegate" and durability != "sync":
            return f"resumegate forces sync durability, so this is not {durability}"
        return super().unsupported(arm, chosen)

    def drivers(self, connection: Connection, backend: str) -> tuple[str, ...]:
        """For an environment of the user's, `lay_savers` picks releases that fit it."""
        is_ours = not self.environment.named_for(connection.host)
        return super().drivers(connection, backend) if is_ours else ()

    def install(self, lab: Lab, connection: Connection, backend: str, gate: GateEntry) -> Installed:
        found, laid = super().install(lab, connection, backend, gate), list[str]()
        if python := self.environment.named_for(connection.host):
            place = (connection, python, backend, gate.name == "resumegate")
            laid = lab.once(("savers", *place), lambda: lay_savers(lab, *place))
        settings = {**found.settings, "libraries": laid}
        return replace(found, paths=(*found.paths, *laid), settings=settings)

    def run_plainly(self, lab: Lab, arm: Arm, first: bool) -> PlainRun:
        try:
            history, (workflow, hint) = dry_run(lab, arm, self._run)
        except Unsupported as lack:
            raise BadInput(str(lack)) from None
        except _Reopen as needed:
            return self.run_plainly(lab, needed.arm, first)
        return PlainRun(history, workflow, hint)

    def _run(self, crew: Crew) -> tuple[OwnWorkflow, str]:
        arm, described, worker = crew.arm, self.description, self.open_worker(crew)
        found = worker.call("describe").value()
        if found["gated"] and arm.gate == "none":
            raise _Reopen(replace(arm, gate="resumegate"))
        if found["async"] and "saver" not in arm.options:
            raise _Reopen(arm.told(saver="async"))
        try:
            errors = worker.call("errors_to_try", raises=described.raises).value()
        except CallFailed as error:
            raise BadInput(error.said) from None
        seen = self.answer_all(crew, worker)
        if described.keep_saver and seen.saver and seen.saver.in_memory:
            raise BadInput(
                "--keep-saver: InMemorySaver loses every waiting run with its process, so no other "
                "worker could go on with one. Use a saver that stores them, or leave it out."
            )
        notes = [*seen.notes(), *seen.notes_on_set_up(described.keep_saver)]
        arm = arm.told(saver=arm.options.get("saver", "sync"))
        parts = worker.call("parts").value()
        end = worker.inspect(next(call.run for call in crew.trial.calls if call.run)).wait().state
        workflow = OwnWorkflow(arm, described, found["gated"], notes, errors, chats=found["chats"])
        reach = {name: part["effects"] for name, part in parts.items()}
        ending = end.detail.get("ending", "") if end else ""
        hint = seen.requests and f"The receiver got {seen.requests[0]}. Is that the effect?"
        hint = hint or _why_set_up(parts, crew.trial.calls, described)
        return replace(workflow, parts=reach, ending=ending, gated=found["approvals"]), hint

    def hint_for(self, call: Call, crew: Crew) -> str:
        if "saver" not in crew.arm.options and any(words in call.error for words in _NEEDS_ASYNC):
            raise _Reopen(crew.arm.told(saver="async"))
        if "outside a gated run" in call.error:
            return "\nAdd --set gate=resumegate."
        return super().hint_for(call, crew)

    def require_asked(self, run: PlainRun) -> None:
        described, questions = self.description, run.workflow.questions
        if not questions:
            told = (
                f"{described.target} finished without asking anything, so there is no approval to "
                "check. Give an --input that leads to an interrupt(), and name no function that "
                "asks as the --effect, since that is replaced."
            )
            raise BadInput("\n".join([told, *run.workflow.notes]))
        asked = counted(len(questions), "question")
        if (given := len(described.answers)) > len(questions) and not described.more_inputs:
            raise BadInput(
                f"--answer is given {given} times, but answer {len(questions) + 1} is never asked "
                f"for: {described.target} finished after {asked}, the last in node "
                f'"{questions[-1].detail["node"]}". Does an earlier answer turn it another way?'
            )
        if (given := len(described.rejects)) > len(questions) and not described.more_inputs:
            raise BadInput(f"--reject is given {given} times, for {asked}.")
        super().require_asked(run)

    def amend(self, found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
        for step in (site.step for site in found.due if not site.node):
            why = f"{step} is called in a thread of its own, which cannot be traced to its run."
            found = replace(found, why_not_at_once=why)
        if self.description.keep_saver:
            untested = ["Faults of the database, since --keep-saver leaves it in your hands."]
            found = replace(found, untested=untested)
        return found


def _why_set_up(parts: Mapping[str, Any], calls: Sequence[Call], described: Description) -> str:
    """What in the code suggests that a silent effect is no fault of the program."""
    ran = {name for call in calls if call.state for name in call.state.detail.get("ran", ())}
    paying = [name for name, part in parts.items() if part["effects"]]
    if not paying:
        return "No node or tool was found to call it. Is the name right?"
    given = json.dumps(described.answers)
    texts = {text for name in ran & parts.keys() for text in parts[name]["texts"]}
    if words := sorted(t for t in texts if t.casefold() in OPPOSITES and f'"{t}"' not in given):
        return f'The code mentions "{words[0]}". Is that the answer that it expects?'
    if ran.isdisjoint(paying):
        return (
            f'It is called by "{paying[0]}", which never ran. Do --input and --answer lead there?'
        )
    return ""
