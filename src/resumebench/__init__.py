"""Race and crash agent workflows at their human approvals, and count the side effects."""

# Workers and production code import this file, so it imports nothing until it is asked to.
from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from resumebench.errors import BadInput
    from resumebench.orchestrator.api import Run, load, run
    from resumebench.orchestrator.run.check import Checked, check

__all__ = ["BadInput", "Checked", "Run", "check", "effect", "load", "run"]

_HOMES = {
    "BadInput": "resumebench.errors",
    "Checked": "resumebench.orchestrator.run.check",
    "Run": "resumebench.orchestrator.api",
    "check": "resumebench.orchestrator.run.check",
    "load": "resumebench.orchestrator.api",
    "run": "resumebench.orchestrator.api",
}
_record: Callable[[str, str | None], None] | None = None  # set in the workers of a check


def effect(name: str = "effect", *, key: str | None = None) -> bool:
    """Mark the place of a side effect. `key` is the idempotency key that its receiver honours.

    Under `resumebench check` this counts one firing and returns True, so that the caller can skip
    the real thing. Anywhere else it does nothing and returns False.
    """
    if _record is None:
        return False
    _record(name, key)
    return True


def __getattr__(name: str) -> object:
    if name in _HOMES:
        import importlib

        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
