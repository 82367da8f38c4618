"""A refund agent as it is often first written. `resumebench check`, run here, finds its flaws."""

from langgraph.types import interrupt

from payments import notify_reviewer, refund
from support import Claim, agent_with


def review(claim: Claim) -> Claim:
    notify_reviewer(f"Please review the refund of {claim['item']} in {claim['order']}.")
    return {"approved": interrupt({"refund": claim["item"], "cents": claim["cents"]})}


def pay(claim: Claim) -> Claim:
    if not claim["approved"]:
        return {}
    receipt = refund(claim["order"], claim["item"], claim["cents"])
    return {"refunds": [receipt["id"]]}


graph = agent_with(review, pay).compile()
