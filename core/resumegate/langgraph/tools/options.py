"""What the user has said about an agent's tools, as the options of each call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphInterrupt

from resumegate.engine.calls.options import CallOptions, Predicate
from resumegate.engine.errors import Expired
from resumegate.langgraph.internals import is_invalid_answer

Identity = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class ToolOptions:
    read_only: frozenset[str] = frozenset()
    idempotent: frozenset[str] = frozenset()
    identity: Mapping[str, Identity] = field(default_factory=dict)
    across_runs: frozenset[str] = frozenset()
    no_effect: Predicate = lambda _: False
    expected: frozenset[str] = frozenset()
    """The tools that the agent must have from the start. A misspelt one would lack its options."""

    def guards(self, name: str) -> bool:
        return name not in self.read_only

    def of_call(
        self, name: str, args: Any, validated: dict[str, Any], place: list[Any]
    ) -> CallOptions:
        """`place` is the call's identity, unless the user gives it one."""
        own = self.identity[name](validated) if name in self.identity else None
        return CallOptions(
            name in self.idempotent,
            place if own is None else ["own", own],
            args,
            lambda error: is_about_a_question(error) or self.no_effect(error),
            across_runs=own is not None and name in self.across_runs,
            lasting=own is not None,
            exact=False,
        )


def is_about_a_question(error: BaseException) -> bool:
    """A tool asks before it acts, and runs again from its top."""
    return isinstance(error, (GraphInterrupt, Expired)) or is_invalid_answer(error)
