"""What the user has said about the named tools, as the options of each call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt

from resumegate.engine.calls.options import CallOptions, Predicate
from resumegate.engine.errors import Expired
from resumegate.langgraph.internals import is_invalid_answer

Identity = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class NamedTools:
    names: frozenset[str]
    idempotent: frozenset[str]
    identity: Mapping[str, Identity]
    no_effect: Predicate

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError(
                "OnceMiddleware needs the tools that have an effect. For an agent that has none, "
                "leave it out and pass replay_safe=True to gated"
            )
        if strangers := sorted({*self.idempotent, *self.identity} - self.names):
            raise ValueError(f"{strangers[0]!r} has an option, but is not among the named tools")

    def options(self, call: Any, validated: dict[str, Any], proposal: AIMessage) -> CallOptions:
        """`call` has the tool's name, the call's id, and the arguments to show in a doubt."""
        name = call["name"]
        own = self.identity[name](validated) if name in self.identity else None
        # Some models number their calls afresh in each message, and some give all the same id.
        identity = [proposal.id, call["id"]]
        if sum(other["id"] == call["id"] for other in proposal.tool_calls) > 1:
            identity.append(call["args"])

        def no_effect(error: BaseException) -> bool:
            asks = isinstance(error, (GraphInterrupt, Expired)) or is_invalid_answer(error)
            return asks or self.no_effect(error)  # It asks first, and runs again from its top.

        return CallOptions(
            name in self.idempotent,
            identity if own is None else ["own", own],
            call["args"],
            no_effect,
            lasting=own is not None,
            exact=False,
        )
