"""The same agent, mended. `resumebench check mended.py:build`, run here, passes."""

from typing import Any

from langgraph.types import interrupt

from payments import notify_reviewer, refund
from resumegate import gated, once
from support import Claim, agent_with


def notify(claim: Claim) -> None:
    """A node of its own, because `review` runs again from its top when it is answered."""
    notify_reviewer(f"Please review the refund of {claim['item']} in {claim['order']}.")


def review(claim: Claim) -> Claim:
    return {"approved": interrupt({"refund": claim["item"], "cents": claim["cents"]})}


def pay(claim: Claim) -> Claim:
    if not claim["approved"]:
        return {}
    receipt = once(
        "refund",
        lambda key: refund(claim["order"], claim["item"], claim["cents"], idempotency_key=key),
        idempotent=True,
    )
    return {"refunds": [receipt["id"]]}


def build(checkpointer: Any) -> Any:
    graph = agent_with(notify, review, pay).compile(checkpointer=checkpointer)
    # A crash inside `notify` holds the run for an operator. Any other heals by itself.
    return gated(graph, replay_safe={"assistant", "tools", "review", "pay"})
