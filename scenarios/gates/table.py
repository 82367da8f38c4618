"""The gates that can be named. A new one is a module and a line in GATES, or a user's file."""

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.scenarios.declarations import declared
from resumebench.scenarios.subjects.catalog import Entry
from resumebench.secrets import redact
from resumebench.spelling import choose

# A claim that lasts longer than this has stranded its run, as far as a client is concerned.
_LONGEST_AWAITED_S = 60
_Key = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
_SORTS = {bool: "true or false", int: "a number", float: "a number", str: "text"}


@dataclass(frozen=True)
class GateEntry:
    name: str
    module: str = ""  # of this package
    # What a subject has to offer, for a gate that binds inside the framework. Without one, the
    # gate goes around any subject.
    hook: str = ""
    packages: tuple[str, ...] = ()  # that are laid beside the subject's environment
    refuses: bool = True  # whether it turns a second answer away
    backend: str = ""  # a server of its own, if it cannot use the subject's store
    file: Path | None = None  # the user's, instead of a module
    keys: tuple[tuple[str, Any], ...] = ()  # its own, each with its value

    def fits(self, subject: Entry) -> bool:
        return not self.hook or self.hook in subject.hooks

    def given(self, values: Mapping[str, Any]) -> "GateEntry":
        """With these in place of its defaults. Keys of other gates are passed over."""
        return replace(self, keys=tuple((k, values.get(k, usual)) for k, usual in self.keys))

    def check(self, key: str, value: Any) -> None:
        """Raises ValueError, with a message for the user."""
        usual, sort = dict(self.keys)[key], _SORTS.get(type(value))
        wanted = sort or "a number or text" if usual is None else _SORTS[type(usual)]
        if value != usual and sort != wanted:
            raise ValueError(f"must be {wanted}, not {json.dumps(value, default=str)[:60]}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"must be a finite number, not {value}.")
        if isinstance(value, str) and redact(value) != value:
            raise ValueError(
                "it holds a password, and keys are written to the run folder. Have the gate read "
                "the password from an environment variable."
            )

    def lease_s(self) -> float:
        """For how long, by its own keys, a dead worker's claim keeps a client waiting."""
        times = (value for key, value in self.keys if key.endswith(("ttl_s", "lease_s")))
        numbers = (time for time in times if isinstance(time, int | float))
        return max((time for time in numbers if time <= _LONGEST_AWAITED_S), default=0)


_REMIT = ("remit-contract==0.1.2",)
_MYCELIUM = ("mycelium-runtime==1.38.5",)
_POWERTOOLS = ("aws-lambda-powertools[redis]==3.42.2", "boto3")
# A name that ends in "-default" has the maker's defaults, where those are not the safest settings.
RIVALS = tuple(
    GateEntry(name, f"rivals.{module}", packages=packages, refuses=False, backend=backend)
    for name, module, packages, backend in (
        ("exactly-once", "exactly_once", ("exactly-once==0.2.1",), ""),
        ("agent-once", "agent_once", ("agent-once==0.1.0",), ""),
        ("mycelium", "mycelium", _MYCELIUM, ""),
        ("mycelium-default", "mycelium", _MYCELIUM, ""),
        ("tbay", "tbay", ("tbay[postgres]==0.3.0",), ""),
        ("powertools", "powertools", _POWERTOOLS, "redis"),
        ("powertools-default", "powertools", _POWERTOOLS, "redis"),
    )
)
GATES = {
    gate.name: gate
    for gate in (
        GateEntry("none", refuses=False),
        GateEntry("resumegate", hook="resumegate"),  # it travels with the worker
        GateEntry("remit", "remit", "saver", _REMIT),
        # Its wrapper with the gate off, as the paper timed it.
        GateEntry("remit-unclaimed", "remit", "saver", _REMIT, refuses=False),
        GateEntry("resumegate-plain", hook="plain"),  # before a workflow not rewritten for it
        GateEntry("claim-on-write", "claims", "saver"),
        GateEntry("claim-on-read", "claims", "saver"),
        *RIVALS,
    )
}


def gates_for(subject: Entry) -> list[str]:
    """Those that bind inside it, and "none". The rivals go around any subject."""
    return [name for name, gate in GATES.items() if gate.fits(subject) and gate not in RIVALS]


def gate_named(typed: str) -> GateEntry:
    """Raises ValueError, with a message for the user."""
    if not typed.strip().endswith(".py"):
        return GATES.get(typed) or GATES[choose("gate", typed, GATES)]
    if not (path := Path(typed.strip())).is_file():
        raise ValueError(f'gate file "{path}" does not exist.')
    return _in_file(path, path.absolute(), path.read_bytes())


@functools.cache
def _in_file(path: Path, absolute: Path, content: bytes) -> GateEntry:
    keys = declared(path, "KEYS", dict[_Key, bool | int | float | str | None], {"claim_ttl_s": 30})
    return GateEntry(
        str(path),
        hook=declared(path, "HOOK", Literal["saver"], "saver") or "",
        packages=declared(path, "PACKAGES", tuple[str, ...], ["redis"]) or (),
        file=absolute,
        keys=tuple((keys or {}).items()),
    )
