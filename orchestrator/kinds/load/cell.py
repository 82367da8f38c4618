"""The keys of kind `load`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.programs.cell import Milliseconds, Number, SaverKeys, Seconds

MOST_ORDERS = 200_000
_WORKERS = 2


class LoadCell(SaverKeys):
    lease_s: Seconds = 5  # long enough to be renewed by a worker that is overloaded
    rate_per_s: Annotated[Number, Field(gt=0, le=100_000)] = 20
    duration_s: Seconds = 5
    grace_s: Annotated[Number, Field(ge=0, le=600)] = 2
    workers: Annotated[int, Field(ge=1, le=128)] = _WORKERS
    duplicate_share: Annotated[Number, Field(ge=0, le=1)] = 0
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

    def module(self) -> str:
        return "resumebench.scenarios.cost.service"

    def options(self) -> dict[str, Any]:
        chosen = {"pool_size": self.pool_size, "subject_module": self.program.entry.module}
        return super().options() | chosen

    def unsupported(self) -> str | None:
        needs = ["kills"] * bool(self.kills) + ["workers"] * (self.workers != _WORKERS)
        return lack(self.arm(), needs) or super().unsupported()

    def orders(self) -> int:
        return max(1, round(self.rate_per_s * self.duration_s))

    def busy_ms(self) -> float:
        return 1000 * self.duration_s + 500
