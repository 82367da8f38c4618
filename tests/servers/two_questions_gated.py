"""two_questions.py behind the gate, for a server that supplies the checkpointer."""

import json
import os
from urllib.request import Request, urlopen

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from resumegate import Approvals, current_call
from resumegate.adapters.langgraph_server import ask, effect

IDEMPOTENT = "IDEMPOTENT_BANK" in os.environ
approvals = Approvals(os.environ["GATE_URL"], lease_s=2)


class Order(TypedDict, total=False):
    order: str


def paying(what):
    @effect(approvals, name=what, idempotent=IDEMPOTENT)
    def pay(order):
        body = json.dumps({"order": order}).encode()
        headers = {"Idempotency-Key": current_call().key} if IDEMPOTENT else {}
        urlopen(Request(f"{os.environ['BANK_URL']}/{what}", body, headers), timeout=60).close()

    def node(state: Order):
        if ask(approvals, f"Pay the {what}?") is True:
            pay(state["order"])
        return {}

    return what, node


builder = StateGraph(Order).add_sequence([paying("deposit"), paying("balance")])
builder.add_edge(START, "deposit")
graph = builder.compile()
