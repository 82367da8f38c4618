"""The keys of kind `load`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from resumebench.analysis.kinds.load import shapes
from resumebench.analysis.kinds.load.pace import MAX_UNANSWERED_SHARE
from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.programs.cell import Milliseconds, Number, SaverKeys, Seconds
from resumebench.orchestrator.programs.sources import with_imports

MOST_ORDERS = 200_000
_WORKERS = 2
_USUAL_LOADS = 8  # of a search
# Without it, a search would take a backlog that drains within grace_s for keeping up.
_ACHIEVED_IN_A_SEARCH = 0.95

Share = Annotated[Number, Field(ge=0, le=1)]


class LoadCell(SaverKeys):
    lease_s: Seconds = 5  # long enough to be renewed by a worker that is overloaded
    rate_per_s: Annotated[Number, Field(gt=0, le=100_000)] = 20
    duration_s: Seconds = 5
    grace_s: Annotated[Number, Field(ge=0, le=600)] = 2
    workers: Annotated[int, Field(ge=1, le=128)] = _WORKERS
    duplicate_share: Share = 0
    pool_size: Annotated[int, Field(ge=0, le=256)] = 0
    kills: Annotated[int, Field(ge=0, le=1000)] = 0
    stall_ms: Milliseconds = 0
    in_flight: Annotated[int, Field(ge=1, le=4096)] = 32
    generators: Annotated[int, Field(ge=1, le=32)] = 1
    shape: shapes.Name = "constant"
    base_share: Share = 0.2
    steps: Annotated[int, Field(ge=2, le=100)] = 5
    think_ms: Milliseconds = 0
    search: bool = False
    max_p99_ms: Annotated[Number, Field(gt=0)] | None = None
    min_achieved_share: Share = 0
    max_unanswered_share: Share = MAX_UNANSWERED_SHARE
    locustfile: str = ""
    users: Annotated[int, Field(ge=1, le=10_000)] = 10

    @classmethod
    def with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        return {"min_achieved_share": _ACHIEVED_IN_A_SEARCH, **keys} if keys.get("search") else keys

    @field_validator("locustfile")
    @classmethod
    def _a_python_file(cls, typed: str) -> str:
        if typed and not (typed.endswith(".py") and Path(typed).is_file()):
            raise ValueError(f"there is no Python file {typed}.")
        return typed

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.orders() > MOST_ORDERS:
            raise ValueError(
                f"rate_per_s and duration_s make {self.orders():,} orders in a trial; "
                f"the limit is {MOST_ORDERS:,}."
            )
        if self.stall_ms > 1000 * self.duration_s:
            raise ValueError("stall_ms is longer than duration_s, the load that it is to stall.")
        can_miss = self.max_p99_ms or self.min_achieved_share or self.max_unanswered_share < 1
        if self.search and not can_miss:
            raise ValueError("a search needs a threshold that can be missed, such as max_p99_ms.")
        return self

    def module(self) -> str:
        return "resumebench.scenarios.cost.service"

    def options(self) -> dict[str, Any]:
        chosen = {"pool_size": self.pool_size, "subject_module": self.program.entry.module}
        return super().options() | chosen

    def files(self) -> list[Path]:
        named = [Path(self.locustfile).resolve()] if self.locustfile else []
        return [*super().files(), *with_imports(named, [file.parent for file in named])]

    def unsupported(self) -> str | None:
        if self.locustfile and "deployments" not in self.arm().abilities:
            return "a locustfile needs a service of your own to send its requests to"
        needs = ["kills"] * bool(self.kills) + ["workers"] * (self.workers != _WORKERS)
        return lack(self.arm(), needs) or super().unsupported()

    def curve(self) -> shapes.Shape:
        return shapes.Shape(self.shape, self.base_share, self.steps)

    def orders(self) -> int:
        return max(1, round(self.rate_per_s * self.duration_s * self.curve().mean_level()))

    def busy_ms(self) -> float:
        return (1000 * self.duration_s + self.think_ms + 500) * (_USUAL_LOADS if self.search else 1)
