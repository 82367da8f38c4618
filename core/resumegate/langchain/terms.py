"""What the user has said about the named tools, as the terms of each call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt
from pydantic import ValidationError

from resumegate.engine.errors import Expired
from resumegate.engine.terms import Errors, Terms
from resumegate.langgraph.internals import is_invalid_answer

Identity = Callable[[dict[str, Any]], Any]


class _ToolTerms(Terms):
    def failure(self, error: BaseException, unrelated: BaseException | None) -> str:
        return "no_effect" if is_invalid_answer(error) else super().failure(error, unrelated)


@dataclass(frozen=True)
class NamedTools:
    names: frozenset[str]
    idempotent: frozenset[str]
    identity: Mapping[str, Identity]
    no_effect: Errors | None

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError(
                "OnceMiddleware needs the tools that have an effect. For an agent that has none, "
                "leave it out and pass replay_safe=True to gated"
            )
        if strangers := sorted({*self.idempotent, *self.identity} - self.names):
            raise ValueError(f"{strangers[0]!r} has an option, but is not among the named tools")

    def terms(self, call: Any, validated: dict[str, Any], proposal: AIMessage) -> Terms:
        """`call` has the tool's name, the call's id, and the arguments to show in a doubt."""
        name = call["name"]
        own = self.identity[name](validated) if name in self.identity else None
        # Some models number their calls afresh in each message, and some give all the same id.
        identity = [proposal.id, call["id"]]
        if sum(other["id"] == call["id"] for other in proposal.tool_calls) > 1:
            identity.append(call["args"])
        return _ToolTerms(
            name in self.idempotent,
            identity if own is None else ["own", own],
            call["args"],
            self.no_effect,
            lasting=own is not None,
            harmless=(GraphInterrupt, Expired),  # It asks first, and runs again from its top.
            doubtful=(ValidationError,),  # LangChain would have the model mend its arguments.
        )
