"""A program of the user's own: they describe it, and plain runs of it show its workflow."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from resumebench.analysis.history import Call, Role, TrialHistory
from resumebench.analysis.measures import Site
from resumebench.analysis.sites import (
    as_told,
    calls_per_site,
    faulty_sites,
    made,
    named_after_dues,
    site_of,
)
from resumebench.errors import BadInput
from resumebench.orchestrator.lab import Arm, Crew, Lab
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.program import Program
from resumebench.orchestrator.workflow.client import Client

MOST_QUESTIONS = 20


class PlainRun(NamedTuple):
    history: TrialHistory
    workflow: OwnWorkflow  # with what the run has shown beside its history
    hint: str = ""  # for a user whose effect did not fire


class OwnProgram(Program):
    description: Description

    unheeded: ClassVar[tuple[str, ...]] = ("workflow", "api", "answers", "stored_runs")  # keys
    further_runs: ClassVar[int] = 1  # plain ones, which have to agree with the first
    remedy_for_memory: ClassVar[str]

    @classmethod
    def target_in(cls, text: str) -> str | None:
        """The target that a subject names, if it is one of this sort."""
        raise NotImplementedError

    @classmethod
    def complete(cls, given: Options) -> Options:
        """The options that were typed, with those that the project keeps."""
        return given

    @classmethod
    def describe(cls, options: Options) -> Description:
        raise NotImplementedError

    @classmethod
    def of(cls, subject: str, description: Description) -> Self:
        """`subject` is as it was typed, or "" if only a target was."""
        raise NotImplementedError

    def run_plainly(self, lab: Lab, arm: Arm, first: bool) -> PlainRun:
        """One run that is started and answered. Raises BadInput if it does not go as described."""
        raise NotImplementedError

    def require_asked(self, run: PlainRun) -> None:
        """Raises BadInput unless the run asked the questions that the description has."""

    def why_silent(self, effects: str, hint: str) -> str:
        raise NotImplementedError

    def abilities(self, arm: Arm) -> set[str]:
        return {"description", "receiver"} if self.description.routes else {"description"}

    def fit(self, arm: Arm) -> Arm:
        """A call has a key only where the user has said that the receiver honours it."""
        return replace(super().fit(arm), idempotent=True)

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        if unheeded := [key for key in self.unheeded if key in chosen]:
            return f'"{unheeded[0]}" is not for {self.entry.about}'
        return super().unsupported(arm, chosen)

    def usual(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        return super().usual(keys) | dict.fromkeys(self.unheeded)

    def workflow(self, lab: Lab, arm: Arm) -> OwnWorkflow:
        """No worker serves two plain runs, because the user's modules would remember."""
        arm = replace(arm, node_ms=0, isolation="warm", own_store=True, module=None)
        found = lab.once(("plain runs", arm), lambda: self._from_plain_runs(lab, arm))
        return lab.once(("plain runs", found.arm), lambda: found)

    def judged_workflow(self, lab: Lab, arm: Arm) -> OwnWorkflow:
        found, target = self.workflow(lab, arm), self.description.target
        if found.doubt:
            raise BadInput(f"{target}: {found.doubt}")
        if found.only_the_control:
            raise BadInput(
                f"{target}: each effect is wrong in a plain run already. "
                "`resumebench check` says how."
            )
        if "workers" in arm.abilities:
            lab.once(("forgets", found.arm), lambda: self._require_no_memory(lab, found))
        return found

    def amend(self, found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
        """Add what else the plain runs show of this sort of program."""
        return found

    def _from_plain_runs(self, lab: Lab, arm: Arm) -> OwnWorkflow:
        described = self.description
        lab.progress(f"running {described.target} plainly")
        run = first = self.run_plainly(lab, arm, first=True)
        states = [call.state for call in requests_in(first.history) if call.state]
        found = replace(first.workflow, questions=[state for state in states if state.questions])
        self.require_asked(first._replace(workflow=found))
        seen, doubt, runs = calls_per_site(first.history), "", [first.history]
        expected = [name for name in described.effects if described.fires.get(name) != 0]
        silent = [name for name in expected if all(site.step != name for site in seen)]
        if silent or not seen:  # the real effect may have run in its place, and must not again
            silent = silent or list(described.fires) or ["the marker"]
            doubt = self.why_silent(", ".join(silent), first.hint)
        for _ in range(0 if doubt else self.further_runs):
            runs.append((run := self.run_plainly(lab, found.arm, first=False)).history)
            if _outline(run.history) != _outline(first.history):
                doubt = f"plain runs differ in their effects or questions. {self.remedy_for_memory}"
        due = as_told(seen, described.fires)
        found = replace(found, due=due, faulty=faulty_sites(first.history, due), silent=silent)
        # Only the first run is slowed by libraries that load late, so its notes are not kept.
        found = replace(found, doubt=doubt, notes=run.workflow.notes)
        return self.amend(_with_effects(found, first.history), runs)

    def _require_no_memory(self, lab: Lab, workflow: OwnWorkflow) -> None:
        def twice(crew: Crew) -> None:
            worker = crew.worker(Role.OWNER)
            for _ in range(2):
                for request in Client.begin(crew, workflow).walk(worker):
                    request.wait()

        both, _ = dry_run(lab, workflow.arm, twice)
        first, second = (
            sorted(site_of(e) for e in both.emissions if e.run == r) for r in both.runs
        )
        if first != second:
            raise BadInput(
                f"{self.description.target}: a second run in the same process has other effects "
                f"than the first, so many runs of it cannot be judged. {self.remedy_for_memory}."
            )


def _with_effects(found: OwnWorkflow, run: TrialHistory) -> OwnWorkflow:
    """A request's second call of pay is named "pay #2"."""
    effects: list[list[str]] = []
    lines: dict[tuple[str, str], tuple[int, str]] = {}
    emissions, approved = named_after_dues(run.emissions, found.due), None
    for number, request in enumerate(requests_in(run)):
        effects.append([])
        counts = Counter[str]()
        for emission in (e for e in emissions if e.call == request.id):
            counts[step := emission.step] += 1
            if site_of(emission) not in found.faulty:
                effects[-1].append(name := step if counts[step] == 1 else f"{step} #{counts[step]}")
                lines.setdefault((step, made(emission).source), (number, name))
                approved = approved or ((step, emission.item) if number else None)
    shared = Counter(step for step, _ in lines)
    calls = {
        f"{step} at {source}" if shared[step] > 1 else step: place
        for (step, source), place in lines.items()
    }
    return replace(found, effects=effects, calls=calls, approved=approved)


def _outline(run: TrialHistory) -> tuple[Counter[Site], int]:
    return calls_per_site(run), len(requests_in(run))


def requests_in(run: TrialHistory) -> list[Call]:
    return run.calls_to("start", "resume")
