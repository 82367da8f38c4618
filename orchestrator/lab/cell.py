"""A cell: one point of a scenario's grid. Each kind adds its own keys to these."""

from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)

from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.subjects.catalog import GATES
from resumebench.spelling import choose

MOST_RACERS = 512

# Whole numbers are written without ".0", as the user typed them.
Number = Annotated[float, PlainSerializer(lambda n: int(n) if n == int(n) else n)]
Milliseconds = Annotated[Number, Field(ge=0, le=600_000)]
Seconds = Annotated[Number, Field(gt=0, le=3600)]


def _backend(typed: str, info: ValidationInfo) -> str:
    name = choose("backend", typed, ["auto", *BACKENDS])
    if name == "auto" and "subject" in info.data:
        return parse_subject(info.data["subject"]).entry.backends[0]
    return name


class Cell(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, validate_default=True
    )

    takes_a_service: ClassVar[bool] = False

    subject: Annotated[str, AfterValidator(lambda text: parse_subject(text).text)] = "langgraph"
    backend: Annotated[str, AfterValidator(_backend)] = "auto"
    gate: Annotated[str, AfterValidator(lambda typed: choose("gate", typed, GATES))] = "none"
    isolation: Literal["warm", "fork", "cold"] = "warm"
    lease_s: Seconds = 1
    timeout_s: Seconds = 30
    node_ms: Milliseconds = 0

    @field_validator("*", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, str) and get_origin(annotation) is Literal:
            return choose(info.field_name or "", value, get_args(annotation))
        return value

    @field_validator("subject")
    @classmethod
    def _a_service_only_where_it_fits(cls, subject: str) -> str:
        if parse_subject(subject).service and not cls.takes_a_service:
            raise ValueError(
                "a service is for `resumebench check`, and for race, window, load and chaos."
            )
        return subject

    @field_validator("lease_s")
    @classmethod
    def _a_lease_that_the_gate_takes(cls, lease_s: float, info: ValidationInfo) -> float:
        if info.data.get("gate") == "resumegate" and lease_s < 0.01:
            raise ValueError(f"resumegate's shortest lease is 0.01 s, not {lease_s:g}.")
        return lease_s

    def options(self) -> dict[str, Any]:
        """What the subject's `open` is told. Cells that agree on it share warm workers."""
        return {"workflow": "approval", "lease_s": self.lease_s}

    def is_service(self) -> bool:
        return parse_subject(self.subject).service is not None

    def measures_a_service(self) -> bool:
        """Whether it has a service, and can do without its commits, and so run on any hosts."""
        return False

    def sets_itself_up(self) -> bool:
        """Whether its first trial starts its service, or sends its code to the hosts."""
        return self.measures_a_service()

    def wants_commits(self) -> bool:
        """Whether a service's commits are to be points, where its hosts allow that."""
        return not self.measures_a_service()

    def module(self) -> str | None:
        """The module that this cell's workers hold, if it is not the subject's own."""
        return None

    def unsupported(self) -> str | None:
        """Why this cell cannot run as labelled, where that is known without trying."""
        entry = parse_subject(self.subject).entry
        if self.backend not in entry.backends:
            return f"{self.subject} stores its runs in {' or '.join(entry.backends)}"
        if self.gate not in entry.gates:
            return f"{self.gate} does not fit {self.subject}"
        return None

    def runs_first(self) -> bool:
        return False

    def asleep_ms(self) -> float:
        """About how long a trial does nothing but wait. Long sleepers run side by side."""
        return 0

    def may_overlap(self) -> bool:
        """Whether nothing in a trial is timed, so that such trials may fill the cores."""
        return False

    def busy_ms(self) -> float:
        """About how much processor time a trial takes."""
        return 20

    def needs_own_store(self) -> bool:
        """Whether each trial has an empty store, and so workers that serve no other trial."""
        return False

    def idempotent_sink(self) -> bool:
        return False
