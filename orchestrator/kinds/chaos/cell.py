"""The keys of a search."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from resumebench.analysis.history import State
from resumebench.analysis.kinds.chaos.records import MOST_IN_FLIGHT, MOST_WORKERS
from resumebench.orchestrator.faults.named import EVERY_FAULT
from resumebench.orchestrator.kinds.chaos.misbehaviour import MISBEHAVIOURS
from resumebench.orchestrator.kinds.chaos.table import FAULTS
from resumebench.orchestrator.lab import Crew, Lab
from resumebench.orchestrator.lab.cell import Number, Seconds
from resumebench.orchestrator.workflow.bundled import (
    APPROVAL,
    APPROVE,
    REJECT,
    Bundled,
    BundledKeys,
    CrashKeys,
)
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import APPROVED_STEP, STEPS_BEFORE_QUESTION
from resumebench.spelling import choose

_NO_FAULT = "none"
_IN_EVERY_ORDER = ("kill", "freeze")
_EXHAUSTIVE_S = 1800


def _faults(typed: str) -> str:
    known = [EVERY_FAULT, _NO_FAULT, *FAULTS, *MISBEHAVIOURS]
    names = [choose("fault", name.strip(), known) for name in typed.split("+")]
    return "+".join(dict.fromkeys(names))


class SearchKeys(CrashKeys):
    """For any workflow that is searched."""

    kind: ClassVar[str] = "chaos"  # under which `replay` finds this class again

    search: Literal["random", "exhaustive"] = "random"
    runs: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 20  # in flight at once
    duration_s: Seconds = 10  # after which no run begins
    faults: Annotated[str, AfterValidator(_faults)] = EVERY_FAULT
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] = 3
    total_runs: Annotated[int, Field(ge=1, le=100_000)] = 100_000  # in a trial, at most
    faulty_share: Annotated[Number, Field(gt=0, le=1)] = 1  # of the runs, at most
    shrink_s: Annotated[Number, Field(ge=0, le=3600)] = 60

    @model_validator(mode="before")
    @classmethod
    def _time_for_every_order(cls, keys: dict[str, Any]) -> dict[str, Any]:
        exhaustive = str(keys.get("search")).strip().lower() == "exhaustive"
        return {"duration_s": _EXHAUSTIVE_S, **keys} if exhaustive else keys

    @model_validator(mode="after")
    def _faults_that_fit_the_search(self) -> Self:
        named = self.faults.split("+")
        if self.search == "random" and _NO_FAULT in named:
            raise ValueError('faults = "none" is for search = "exhaustive".')
        others = [name for name in named if name not in (EVERY_FAULT, _NO_FAULT, *_IN_EVERY_ORDER)]
        if self.search == "exhaustive" and others:
            raise ValueError(
                f'the exhaustive search has no fault "{others[0]}". '
                "Its faults are: all, none, kill, freeze."
            )
        return self

    def exhaustive_faults(self) -> list[str]:
        named = self.faults.split("+")
        return [name for name in _IN_EVERY_ORDER if name in named or EVERY_FAULT in named]

    def workflow_in(self, lab: Lab) -> Workflow:
        raise NotImplementedError

    def prepare(self, crew: Crew) -> None:
        """Called in each trial, before any run begins."""

    def lack_for(self, fault: str) -> str:
        """Why the workflow cannot be judged under this fault or misbehaviour, if it cannot."""
        return ""

    def options(self) -> dict[str, Any]:
        """No fault cuts the power, and all runs would queue behind each one's fsync."""
        return {**super().options(), "unsynced": True}

    def needs_own_store(self) -> bool:
        return not self.is_service() and self.search == "random"

    def busy_ms(self) -> float:
        return 1000 * self.duration_s


@dataclass(frozen=True)
class _TwoApprovals(Bundled):
    """The answers differ, so that one which reaches the other question shows."""

    def answer(self, state: State, number: int) -> bool:
        return REJECT if APPROVED_STEP in state.answers else APPROVE


class ChaosCell(SearchKeys, BundledKeys):
    # The last four are LangGraph's alone.
    workflow: Literal[
        "approval",
        "pipeline",
        "tasks",
        "two_approvals",
        "unmarked",
        "catching",
        "retrying",
        "pausing",
    ] = "approval"  # type: ignore[assignment]

    def bundled(self) -> Bundled:
        if self.workflow == "two_approvals":
            return _TwoApprovals(answered={APPROVED_STEP: [APPROVE], "ship": [REJECT]})
        if self.workflow == "pausing":
            return Bundled(answered={APPROVED_STEP: [APPROVE], "ship": [APPROVE]})
        usual = self.workflow == "tasks" or self.workflow in STEPS_BEFORE_QUESTION
        return super().bundled() if usual else APPROVAL

    def workflow_in(self, lab: Lab) -> Workflow:
        return self.bundled()

    def prepare(self, crew: Crew) -> None:
        if self.workflow == "pausing":  # what follows a breakpoint does not show who passed it
            crew.trial.measures["questions"] = len(self.bundled().answered)
