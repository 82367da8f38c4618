"""A cell: one point of a scenario's grid. Each kind adds its own keys to these."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from resumebench.hosts.backends import BACKENDS, backend_named
from resumebench.orchestrator.lab import Arm, Lab
from resumebench.orchestrator.programs import description
from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.programs.program import Program
from resumebench.orchestrator.programs.sources import with_imports
from resumebench.orchestrator.programs.table import program_named
from resumebench.orchestrator.settings import WrongKey, explain
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.gates.table import gate_named
from resumebench.spelling import choose

# Whole numbers are written without ".0", as the user typed them.
Number = Annotated[float, PlainSerializer(lambda n: int(n) if n == int(n) else n)]
Milliseconds = Annotated[Number, Field(ge=0, le=600_000)]
Seconds = Annotated[Number, Field(gt=0, le=3600)]
Durability = Literal["default", "sync", "async", "exit"]
# The keys for which a project's own `set` gives way only to the scenario's.
_OF_A_PROJECT = (
    "backend",
    "gate",
    "lease_s",
    "timeout_s",
    "durability",
    "sink",
    "saver",
    "answer_by",
)


def _backend(typed: str, info: ValidationInfo) -> str:
    is_file = typed.strip().endswith(".py")
    name = backend_named(typed).name if is_file else choose("backend", typed, ["auto", *BACKENDS])
    return str(info.data["program"].entry.backends[0]) if name == "auto" else name


class Cell(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, validate_default=True
    )

    needs: ClassVar[tuple[str, ...]] = ()  # the abilities without which a program cannot run it
    keeps_description: ClassVar[bool] = False  # among its keys, so that it replays as it ran

    program: Annotated[InstanceOf[Program], Field(exclude=True, repr=False)]
    subject: str = "langgraph"
    backend: Annotated[str, AfterValidator(_backend)] = "auto"
    gate: Annotated[str, AfterValidator(lambda typed: gate_named(typed).name)] = "none"
    gate_keys: Annotated[tuple[tuple[str, Any], ...], Field(exclude=True)] = ()  # the gate's own
    isolation: Literal["warm", "fork", "cold"] = "warm"
    lease_s: Seconds = 1
    timeout_s: Seconds = 30
    node_ms: Milliseconds = 0

    @classmethod
    def known_keys(cls) -> list[str]:
        own = [key for key, field in cls.model_fields.items() if not field.exclude]
        return own + description.KEYS * cls.keeps_description

    @model_validator(mode="before")
    @classmethod
    def _with_its_program(cls, given: dict[str, Any]) -> dict[str, Any]:
        keys = dict(given)
        own = {
            key: keys.pop(key) for key in description.KEYS * cls.keeps_description if key in keys
        }
        if not isinstance(subject := keys.get("subject", ""), str):
            raise WrongKey("subject", f"must be text, not {subject!r:.60}.")
        try:
            program = keys.get("program") or program_named(
                subject, own, keys.pop("described", None)
            )
        except ValidationError as error:
            raise WrongKey(*explain(error)) from None
        except ValueError as error:
            raise WrongKey("subject", error) from None
        kept = program.description.defaults if program.description else {}
        for key in (key for key in _OF_A_PROJECT if key in kept and key in cls.model_fields):
            keys.setdefault(key, kept[key][0] if isinstance(kept[key], list) else kept[key])
        workflows, usual = program.entry.workflows, cls.model_fields.get("workflow")
        if workflows and usual and usual.default not in workflows:
            keys.setdefault("workflow", next(iter(workflows)))
        keys["gate_keys"] = cls._take_gate_keys(keys)
        return cls.with_defaults({**keys, "program": program, "subject": program.text})

    @classmethod
    def _take_gate_keys(cls, keys: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        key = "gate"
        try:
            gate = gate_named(typed if isinstance(typed := keys.get("gate"), str) else "none")
            own = dict(gate.keys)
            if taken := own.keys() & {*cls.model_fields, *cls.known_keys(), "kind", "reps", "seed"}:
                raise ValueError(f'"{min(taken)}" is a key already. Rename it in {gate.name}.')
            own |= keys.get("gate_keys", ())
            for key in own:
                gate.check(key, keys.setdefault(key, own[key]))
        except ValueError as error:
            raise WrongKey(key, error) from None
        return tuple((key, keys.pop(key)) for key in own)

    @classmethod
    def with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """For those that depend on other keys."""
        return keys

    @field_validator("*", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, str) and get_origin(annotation) is Literal:
            return choose(info.field_name or "", value, get_args(annotation))
        return value

    @field_validator("workflow", mode="wrap", check_fields=False)
    @classmethod
    def _or_the_programs_own(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        return value if value in list(info.data["program"].entry.workflows) else validate(value)

    @field_validator("lease_s")
    @classmethod
    def _a_lease_that_the_gate_takes(cls, lease_s: float, info: ValidationInfo) -> float:
        if info.data.get("gate") == "resumegate" and lease_s < 0.01:
            raise ValueError(f"resumegate's shortest lease is 0.01 s, not {lease_s:g}.")
        return lease_s

    def as_keys(self) -> dict[str, Any]:
        """As a manifest has it."""
        described = self.program.description if self.keeps_description else None
        keys = self.model_dump(mode="json") | dict(self.gate_keys)
        return keys | (described.as_keys() if described else {})

    def files(self) -> list[Path]:
        """The user's own, on which its results depend."""
        named = filter(None, [gate_named(self.gate).file, backend_named(self.backend).file])
        beside = (module for file in named for module in with_imports([file], [file.parent]))
        return [*self.program.files(), *beside]

    def options(self) -> dict[str, Any]:
        """What the program's `open` is told. Cells that agree on it share warm workers."""
        named = self.program.entry.workflows
        workflow = "approval" if "approval" in named else next(iter(named), "approval")
        return {"workflow": workflow, "lease_s": self.lease_s}

    def module(self) -> str | None:
        """The module that this cell's workers open, if it is not the program's own."""
        return None

    def arm(self) -> Arm:
        arm = Arm(
            self.program,
            self.backend,
            self.gate,
            self.options(),
            self.module(),
            **self.model_dump(include={"isolation", "lease_s", "timeout_s", "node_ms"}),
            idempotent="idempotent" in self.options(),
            gate_keys=self.gate_keys,
        )
        return self.program.fit(replace(arm, lease_s=max(arm.lease_s, arm.gate_entry.lease_s())))

    def workflow_in(self, lab: Lab) -> Workflow:
        return self.program.judged_workflow(lab, self.arm())

    def arm_in(self, lab: Lab) -> Arm:
        """With what the program has turned out to need, which may take plain runs of it."""
        return self.workflow_in(lab).fit(self.arm())

    def settled(self, lab: Lab) -> Self:
        """The cell under the keys that it will really run with."""
        if self.unsupported():
            return self
        arm = self.arm_in(lab)
        found = {"gate": arm.gate, "saver": arm.options.get("saver")}
        return self.changed({key: value for key, value in found.items() if value})

    def changed(self, keys: Mapping[str, Any]) -> Self:
        """Keys that it lacks are passed over, and None is a key's default."""
        fields = type(self).model_fields
        known = {k: fields[k].default if v is None else v for k, v in keys.items() if k in fields}
        gate = gate_named(known.get("gate", self.gate)).given(dict(self.gate_keys))
        return self.model_copy(update={**known, "gate_keys": gate.keys})

    def unsupported(self) -> str | None:
        """Why this cell cannot run as labelled, where that is known without trying."""
        arm, chosen = self.arm(), self.model_dump(exclude_defaults=True)
        if reason := lack(arm, self.needs):
            return f"this kind cannot run on {self.program}: {reason}"
        return self.program.unsupported(arm, chosen)

    def why_not_in_shards(self) -> str | None:
        """Shards can be merged only if each of them expands this cell in the same way."""
        return None

    def runs_first(self) -> bool:
        return False

    def asleep_ms(self) -> float:
        """About how long a trial does nothing but wait. Long sleepers run side by side."""
        return 0

    def may_overlap(self) -> bool:
        """Whether nothing in a trial is timed, so that such trials may fill the cores."""
        return False

    def busy_workers(self) -> int | None:
        """The most that work at once in a trial, each of which needs a core. None if it needs the
        whole machine, as one does whose result is a time."""
        return None

    def busy_ms(self) -> float:
        """About how much processor time a trial takes."""
        return 20


class SaverKeys(Cell):
    saver: Literal["sync", "async"] = "sync"

    def options(self) -> dict[str, Any]:
        """A key at its default is left out, so that any program can run the cell."""
        return super().options() | self.model_dump(include={"saver"}, exclude_defaults=True)


class CrashKeys(Cell):
    """For a workflow that is killed or disturbed at its points."""

    durability: Durability = "default"
    sink: Literal["plain", "idempotent"] = "plain"

    def options(self) -> dict[str, Any]:
        chosen = self.model_dump(include={"durability"}, exclude_defaults=True)
        keyed = {"idempotent": True} if self.sink == "idempotent" else {}
        return {**super().options(), "crashes": True, **chosen, **keyed}

    def busy_ms(self) -> float:
        return 90


class BundledKeys(Cell):
    # "tasks" is the pipeline without its question and payment, as in the paper's SIGKILL probes.
    workflow: Literal["approval", "pipeline", "tasks"] = "pipeline"
    api: Literal["graph", "functional"] = "graph"

    def options(self) -> dict[str, Any]:
        options = {**super().options(), "workflow": self.workflow}
        if self.workflow == "tasks":
            options |= {"workflow": "pipeline", "question": False}
        return options | self.model_dump(include={"api"}, exclude_defaults=True)
