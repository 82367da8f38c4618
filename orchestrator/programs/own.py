"""A program of the user's own: they describe it, and plain runs of it show its workflow."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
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
    swallowed,
    unjudged,
)
from resumebench.errors import BadInput
from resumebench.orchestrator.lab import Arm, Crew, Lab
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.plain_noes import no_for
from resumebench.orchestrator.programs.program import Program
from resumebench.orchestrator.workflow.client import Client

MOST_QUESTIONS = 20


class PlainRun(NamedTuple):
    history: TrialHistory
    workflow: OwnWorkflow  # with what the run has shown beside its history
    hint: str = ""  # what suggests that an effect which did not fire is the set-up's fault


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
        has = {"receiver": self.description.routes, "model": self.description.model}
        return {"description", *(ability for ability, found in has.items() if found)}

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
                f"{target} goes wrong in a plain run already. `resumebench check` says how."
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
        ends_badly = _ends_badly(first.history, described)
        if not ends_badly:
            self.require_asked(first._replace(workflow=found))
        seen = calls_per_site(first.history, described.fires)
        expected = described.expected_effects
        silent = [name for name in expected if all(site.step != name for site in seen)]
        doubt, runs = "" if ends_badly else self._why_not_judged(first, silent), [first.history]
        for _ in range(0 if doubt or ends_badly else self.further_runs):
            runs.append((run := self.run_plainly(lab, found.arm, first=False)).history)
            if _outline(run.history) != _outline(first.history):
                doubt = f"plain runs differ in their effects or questions. {self.remedy_for_memory}"
        # A yes that leads to nothing is lost, unless another input may be what leads there.
        owed = silent if not (seen or described.more_inputs) else described.fires.keys() & silent
        missing = {} if doubt or ends_badly else {Site(name): 1 for name in sorted(owed)}
        due = as_told({**seen, **missing}, described.fires)
        keyed = [emission for emission in first.history.emissions if emission.key is not None]
        found = replace(
            found,
            due=due,
            faulty=faulty_sites(first.history, due),
            silent=silent if doubt else (),
            doubt=doubt,
            ends_badly=ends_badly,
            # Only the first run is slowed by libraries that load late.
            notes=[*run.workflow.notes, *_on_unused_keys(first.history, described)],
            keyed=bool(keyed),
            dated_keys=sorted({e.step for e in keyed if made(e).key_of_clock}),
            unproven_keys=sorted({e.step for e in keyed if not made(e).key_of_input}),
        )
        return self.amend(_with_effects(found, first.history), runs)

    def _why_not_judged(self, run: PlainRun, silent: Sequence[str]) -> str:
        """Why an effect's silence is the fault of the set-up, or "" if nothing says so."""
        described = self.description
        unsaid = [name for name in silent if not described.fires.get(name)]
        if described.unconfined and silent:  # the real effect may have run, and must not again
            return self.why_silent(", ".join(silent), run.hint)
        if run.history.emissions or described.more_inputs or (silent and not unsaid):
            return ""
        is_a_yes = described.rejects or no_for(described.answers[-1]) is not None
        if silent and is_a_yes and not run.hint:
            return ""
        return self.why_silent(", ".join(silent or described.fires or ["the marker"]), run.hint)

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


def _on_unused_keys(run: TrialHistory, described: Description) -> Iterator[str]:
    used = {emission.step for emission in run.emissions if emission.key is not None}
    named = {described.key} if described.key and run.emissions and not used else set()
    fired = {emission.step for emission in run.emissions} - used
    for key in sorted(
        named | {key for step, key in described.effect_keys.items() if step in fired}
    ):
        yield f'No call had a value for the key "{key}", so every repeat counts. Is the name right?'


def _ends_badly(run: TrialHistory, described: Description) -> bool:
    """Whether the control will have a finding, or a gap, that makes other probes pointless."""
    states = [call.state for call in requests_in(run) if call.state]
    paid = any(emission.step not in described.always for emission in run.emissions)
    unasked = not any(state.questions for state in states) and (paid or described.more_inputs)
    unfinished = not states or states[-1].status != "finished"
    return bool(unasked or unfinished or swallowed(run, run.runs[0]) or unjudged(run))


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
