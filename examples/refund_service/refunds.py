"""A refund service with a flaw: each request goes straight to the graph.

resumebench check examples/refund_service/service.toml
"""

import json
import os
import sqlite3
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypedDict
from urllib.request import Request, urlopen

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt


class Refund(TypedDict, total=False):
    order: str
    approved: bool


def call_the_bank(order: str, headers: dict[str, str]) -> None:
    body = json.dumps({"order": order, "cents": 900}).encode()
    urlopen(Request(f"{os.environ['BANK_URL']}/refunds", body, headers), timeout=20).close()


def approve(refund: Refund) -> Refund:
    return {"approved": interrupt(f"Refund {refund['order']}?")}


def build(pay: Callable[..., Refund]) -> Any:
    saver = SqliteSaver(sqlite3.connect(os.environ["DATABASE"], 30, check_same_thread=False))
    builder = StateGraph(Refund).add_sequence([("approve", approve), ("pay", pay)])
    return builder.add_edge(START, "approve").compile(checkpointer=saver)


class Handler(BaseHTTPRequestHandler):
    """PUT /refunds/ORDER starts one, GET reads it, and POST answers or recovers it."""

    app: Any
    refusals: tuple[type[Exception], ...] = ()

    def respond(self) -> None:
        order = self.path.rpartition("/")[2]
        config = {"configurable": {"thread_id": order}}
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            if self.command == "PUT" and not self.app.get_state(config).values:
                self.app.invoke({"order": order}, config)
            elif self.command == "POST":
                answer = Command(resume={body["ticket"]: body["ok"]}) if body else None
                self.app.invoke(answer, config)
        except self.refusals as refusal:
            return self.send(409, {"error": type(refusal).__name__})
        state = self.app.get_state(config)
        tickets = [question.id for question in state.interrupts]
        return self.send(200 if state.values else 404, {"tickets": tickets, "done": not state.next})

    do_GET = do_PUT = do_POST = respond

    def send(self, status: int, reply: dict[str, Any]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def serve(app: Any, *refusals: type[Exception]) -> None:
    Handler.app, Handler.refusals = app, refusals
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()


def pay(refund: Refund) -> Refund:
    if refund["approved"]:
        call_the_bank(refund["order"], {})
    return refund


if __name__ == "__main__":
    serve(build(pay))
