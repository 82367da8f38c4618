"""The keys of kind `load`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from resumebench.orchestrator.kinds.measured_service import TakesAService
from resumebench.orchestrator.lab.cell import Milliseconds, Number, Seconds
from resumebench.orchestrator.lab.subjects import parse_subject

MOST_ORDERS = 200_000


class LoadCell(TakesAService):
    not_for_a_service = ("workers", "saver", "pool_size", "stall_ms")

    lease_s: Seconds = 5  # long enough to be renewed by a worker that is overloaded
    rate_per_s: Annotated[Number, Field(gt=0, le=100_000)] = 20
    duration_s: Seconds = 5
    grace_s: Annotated[Number, Field(ge=0, le=600)] = 2
    workers: Annotated[int, Field(ge=1, le=128)] = 2
    duplicate_share: Annotated[Number, Field(ge=0, le=1)] = 0
    saver: Literal["sync", "async"] = "sync"
    pool_size: Annotated[int, Field(ge=0, le=256)] = 0
    kills: Annotated[int, Field(ge=0, le=1000)] = 0
    stall_ms: Milliseconds = 0
    in_flight: Annotated[int, Field(ge=1, le=4096)] = 32
    generators: Annotated[int, Field(ge=1, le=32)] = 1

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.orders() > MOST_ORDERS:
            raise ValueError(
                f"rate_per_s × duration_s makes {self.orders():,} orders in a trial; "
                f"the limit is {MOST_ORDERS:,}."
            )
        if self.stall_ms > 1000 * self.duration_s:
            raise ValueError("stall_ms is longer than duration_s, the load that it is to stall.")
        return self

    def module(self) -> str | None:
        return None if self.is_service() else "resumebench.scenarios.cost.service"

    def options(self) -> dict[str, Any]:
        held = parse_subject(self.subject).entry.module
        chosen = {"saver": self.saver, "pool_size": self.pool_size}
        return {**super().options(), **chosen, "subject_module": held}

    def orders(self) -> int:
        return max(1, round(self.rate_per_s * self.duration_s))

    def busy_ms(self) -> float:
        return 1000 * self.duration_s + 500
