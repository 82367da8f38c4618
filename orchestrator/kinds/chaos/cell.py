"""The keys of a search."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.checker import judge_run
from resumebench.analysis.kinds.chaos.records import MOST_IN_FLIGHT, MOST_WORKERS
from resumebench.analysis.outcomes import Judgement
from resumebench.orchestrator.faults.named import EVERY_FAULT
from resumebench.orchestrator.kinds.chaos.table import FAULTS, MISBEHAVIOURS
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.cell import Number, Seconds
from resumebench.orchestrator.workflow.bundled import BundledKeys, CrashKeys
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.spelling import choose


def _faults(typed: str) -> str:
    known = [EVERY_FAULT, *FAULTS, *MISBEHAVIOURS]
    names = [choose("fault", name.strip(), known) for name in typed.split("+")]
    return "+".join(dict.fromkeys(names))


class SearchKeys(CrashKeys):
    """For any workflow that is searched."""

    search: Literal["random", "exhaustive"] = "random"
    runs: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 20  # in flight at once
    duration_s: Seconds = 10  # after which no run begins
    faults: Annotated[str, AfterValidator(_faults)] = EVERY_FAULT
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] = 3
    total_runs: Annotated[int, Field(ge=1, le=100_000)] = 100_000  # in a trial, at most
    faulty_share: Annotated[Number, Field(gt=0, le=1)] = 1  # of the runs, at most
    shrink_s: Annotated[Number, Field(ge=0, le=3600)] = 60

    def workflow_in(self, lab: Lab) -> Workflow:
        raise NotImplementedError

    def judge_run(self, run: TrialHistory) -> Judgement:
        """Of the history of one run. It tells a search when to stop, and what to shrink to."""
        return judge_run(run)

    def needs_own_store(self) -> bool:
        return not self.is_service()

    def busy_ms(self) -> float:
        return 1000 * self.duration_s


class ChaosCell(SearchKeys, BundledKeys):
    def workflow_in(self, lab: Lab) -> Workflow:
        return self.bundled()
