"""The workflow of a user's program, as plain runs of it show: its questions and its effects."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from resumebench.analysis.history import Due, Emission, State
from resumebench.analysis.measures import Check, Site
from resumebench.analysis.probes import Probe
from resumebench.analysis.schedule import Moment, Schedule, Step
from resumebench.analysis.sites import dues_of
from resumebench.errors import BadInput
from resumebench.orchestrator.lab import Arm, Lab, Trial
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.plain_noes import no_for
from resumebench.orchestrator.workflow.discovery import discover
from resumebench.orchestrator.workflow.interface import Place, Workflow, WorkflowMap
from resumebench.scenarios.subjects.interface import Unsupported

_BREAKPOINT = "breakpoint "  # begins the id of a question that is one


@dataclass(frozen=True)
class OwnWorkflow(Workflow):
    arm: Arm  # of its plain runs, with the gate and the saver that it turned out to need
    description: Description
    gates_itself: bool = False
    notes: Sequence[str] = ()  # what else the user should know of a plain run
    errors: Sequence[str] = ()  # the classes that a lost reply is raised as
    questions: Sequence[State] = ()  # the run as it parked, before each answer
    due: Mapping[Site, int] = field(default_factory=dict)
    approved: tuple[str, str] | None = None  # the step and item of the first due behind a question
    effects: Sequence[Sequence[str]] = ()  # by request, the first of which is the input
    # Where each line that calls an effect does so first: the request, and the points' name there.
    calls: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    doubt: str = ""  # why no probe of this workflow could pass, if so
    silent: Sequence[str] = ()  # the named effects that never fired
    faulty: Sequence[Site] = ()  # wrong in a plain run already, so only the control judges them
    ends_badly: bool = False  # a plain run does, so only the control is made
    parts: Mapping[str, list[str]] = field(default_factory=dict)  # the effects that each can reach
    ran: Sequence[str] = ()  # those of them that a plain run came to, if no reply says so
    ending: str = ""  # a digest of the state in which a plain run ends
    chats: bool = True  # a later message fits its input
    unproven_keys: Sequence[str] = ()  # effects whose key has nothing of their input in it
    dated_keys: Sequence[str] = ()  # and those whose key has the date in it
    keyed: bool = False
    why_not_at_once: str = ""
    map: WorkflowMap | None = None  # if plain runs are enough to show it
    framework: str = ""  # that of a recipe, if the program is known to use one
    gated: bool = False  # by an `Approvals` of its own
    databases: Sequence[str] = ()  # the SQLite files that a plain run left in {folder}
    # For a check: probes of this program's own, the usual ones that it omits, and what is untested.
    probes: Mapping[Probe, Sequence[Step]] = field(default_factory=dict)
    schedules: Mapping[Probe, Schedule] = field(default_factory=dict)  # those with several runs
    omits: Collection[str] = ()
    untested: Sequence[str] = ()

    @property
    def only_the_control(self) -> bool:
        return bool(self.doubt) or self.ends_badly or not any(self.effects)

    @property
    def asks_again(self) -> bool:
        return len({asked.questions[0] for asked in self.questions}) < len(self.questions)

    @property
    def answers(self) -> list[Any]:
        return [_nth(self.description.answers, number) for number in range(len(self.questions))]

    @property
    def counted_questions(self) -> int:
        """A recovery passes a breakpoint without an answer."""
        return 0 if any(map(is_breakpoint, self.questions)) else len(self.questions)

    def dues(self, run: str) -> list[Due]:
        return [
            due.model_copy(update={"answers": ()}) if (due.step, due.item) == self.approved else due
            for due in dues_of(run, self.due)
        ]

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
        return _nth(self.description.answers, number)

    def place_of(self, moment: Moment) -> Place:
        """The first effect behind a question, or else the first of all. The user's code has no
        point where it gets its answer."""
        request = next(n for n in [*range(1, len(self.effects)), 0] if self.effects[n])
        side = "after" if moment == Moment.AFTER else "before"
        return Place(request, f"{side} {self.effects[request][0]}")

    def discover(self, lab: Lab, arm: Arm) -> WorkflowMap:
        overlap = self.arm.gate == "none" and "own stores" in arm.abilities
        return self.map or discover(lab, self.arm, self, _name, lab.lanes() if overlap else 1)

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        """A bare `Command(resume=...)`, unless parallel questions or the gate forbid it."""
        if "langgraph" not in self.arm.abilities:
            return {"question": question}
        named = by_ticket or self._asks_in_parallel or self.arm.gate != "none"
        return {"question": question, "bare": not named}

    def as_fired(self, emission: Emission) -> str:
        return f"{emission.step} {emission.item}"

    def prepare(self, trial: Trial) -> None:
        # In workers, every run has the same input, and so may have the same key.
        trial.keys_by_run |= "workers" in self.arm.abilities
        if self.faulty:
            trial.note(Check(excused=list(self.faulty)))
        if "langgraph" not in self.arm.abilities or self.gated:
            trial.note(Check(waits=True, only_replies="only replies" in self.arm.abilities))

    def fit(self, arm: Arm) -> Arm:
        found = {key: value for key, value in self.arm.options.items() if key == "saver"}
        return replace(arm, gate=self.arm.gate if self.gates_itself else arm.gate).told(**found)

    def timed(self, arm: Arm) -> Arm:
        unlike = len(set(map(json.dumps, self.answers))) > 1
        if any(map(is_breakpoint, self.questions)) or (self._asks_in_parallel and unlike):
            raise Unsupported(
                "only a read of the store tells its questions, and that would be timed"
            )
        return arm.told(lean=True)

    def noes(self) -> dict[int, Any]:
        """The no of each question that has one. At a breakpoint, to say no is not to go on."""
        given, noes = self.description.rejects, dict[int, Any]()
        for number, (asked, yes) in enumerate(zip(self.questions, self.answers, strict=True)):
            no = _nth(given, number) if given else no_for(yes)
            if is_breakpoint(asked):
                noes[number] = None
            elif (given or no is not None) and json.dumps(no) != json.dumps(yes):
                noes[number] = no
        if given and not noes:
            raise BadInput("--reject is the same as --answer for every question, so none is a no.")
        return noes

    def lacks_a_no(self) -> Sequence[int]:
        """The questions for which no answer is known to mean no."""
        unsaid = () if self.description.rejects else range(len(self.questions))
        return [number for number in unsaid if number not in self.noes()]

    @property
    def _asks_in_parallel(self) -> bool:
        return any(asked.questions[1:] for asked in self.questions)


def is_breakpoint(state: State) -> bool:
    return state.questions[0].startswith(_BREAKPOINT)


def _nth(answers: Sequence[Any], number: int) -> Any:
    return answers[min(number, len(answers) - 1)]


def _name(place: Place) -> str:
    if place.point is None:
        return f"parked at question {place.request + 1}"
    return f"{place.point} on answer {place.request}"
