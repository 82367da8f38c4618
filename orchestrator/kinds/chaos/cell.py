"""The keys of a search."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from resumebench.analysis.schedule import MOST_IN_FLIGHT, MOST_WORKERS
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.programs.cell import BundledKeys, CrashKeys, Number, Seconds
from resumebench.orchestrator.schedules.named import EVERY_FAULT
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.spelling import choose

DRAWN = [name for name, listed in (FAULTS | SENDS).items() if listed.weight]
# What the stored search of a user's program has of a check's keys.
_OF_A_CHECK = {"probe": "all", "fault": "all", "racers": 2, "delay_ms": 20, "explore_s": 0}
_NO_FAULT = "none"
_IN_EVERY_ORDER = ("kill", "freeze")
_EXHAUSTIVE_S = 1800
_Anywhere = Literal["approval", "pipeline", "tasks", "two_approvals"]
_OnLangGraph = Literal["unmarked", "catching", "retrying", "pausing"]


def _faults(typed: str) -> str:
    known = [EVERY_FAULT, _NO_FAULT, *DRAWN]
    names = [choose("fault", name.strip(), known) for name in typed.split("+")]
    return "+".join(dict.fromkeys(names))


class ChaosCell(CrashKeys, BundledKeys):
    keeps_description = True

    workflow: Literal[_Anywhere, _OnLangGraph] = "approval"  # type: ignore[assignment]
    saver: Literal["auto", "sync", "async"] = "auto"
    answer_by: Literal["thread", "ticket"] = "thread"  # with "ticket" no late answer is sent
    search: Literal["random", "exhaustive"] = "random"
    runs: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 20  # in flight at once
    duration_s: Seconds = 10  # after which no run begins
    faults: Annotated[str, AfterValidator(_faults)] = EVERY_FAULT
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] = 3
    total_runs: Annotated[int, Field(ge=1, le=100_000)] = 100_000  # in a trial, at most
    faulty_share: Annotated[Number, Field(gt=0, le=1)] = 1  # of the runs, at most
    shrink_s: Annotated[Number, Field(ge=0, le=3600)] = 60

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*super().known_keys(), *_OF_A_CHECK]

    @classmethod
    def with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        for key, default in _OF_A_CHECK.items():
            if keys.pop(key, default) != default:
                raise ValueError(f'"{key}" is for a check. A search has "faults".')
        # A service's relays tell runs apart only by which one is under way.
        if keys["program"].description and keys.setdefault("runs", 1) != 1:
            raise ValueError('a program of your own is searched with "runs" = 1.')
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

    def options(self) -> dict[str, Any]:
        """No fault cuts the power, and all runs would queue behind each one's fsync."""
        saver = self.model_dump(include={"saver"}, exclude_defaults=True)
        return {**super().options(), **saver, "unsynced": True}

    def busy_ms(self) -> float:
        return 1000 * self.duration_s
