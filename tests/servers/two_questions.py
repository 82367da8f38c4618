"""Two questions in a row, each with a payment behind it. The real servers serve this."""

import json
import os
from urllib.request import Request, urlopen

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from typing_extensions import TypedDict


class Order(TypedDict, total=False):
    order: str


def paying(what):
    def node(state: Order):
        if interrupt(f"Pay the {what}?") is True:
            body = json.dumps({"order": state["order"]}).encode()
            urlopen(Request(f"{os.environ['BANK_URL']}/{what}", body), timeout=60).close()
        return {}

    return what, node


builder = StateGraph(Order).add_sequence([paying("deposit"), paying("balance")])
builder.add_edge(START, "deposit")
graph = builder.compile()
