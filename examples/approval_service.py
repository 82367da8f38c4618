"""A small approval service behind resumegate. Any number of copies may share one database.

    python examples/approval_service.py orders.db --port 8000

    curl -X PUT  localhost:8000/orders/17 -d '{"total": 250}'
    curl -X POST localhost:8000/orders/17/answers -d '{"ticket": "...", "approve": true}'
    curl         localhost:8000/orders/17

It has no authentication, so it listens on loopback only.
"""

import argparse
import json
import sqlite3
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypedDict
from urllib.parse import unquote

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import resumegate
from resumegate import Gated, gated, once

LARGEST_BODY_BYTES = 10_000
HTTP_STATUS: dict[type, HTTPStatus] = {
    resumegate.AlreadyAnswered: HTTPStatus.CONFLICT,
    resumegate.UnknownTicket: HTTPStatus.NOT_FOUND,
    resumegate.TicketRequired: HTTPStatus.PRECONDITION_REQUIRED,
    resumegate.Busy: HTTPStatus.SERVICE_UNAVAILABLE,
    resumegate.LeaseLost: HTTPStatus.SERVICE_UNAVAILABLE,
    resumegate.InDoubt: HTTPStatus.LOCKED,
    resumegate.Cancelled: HTTPStatus.GONE,
    resumegate.InvalidState: HTTPStatus.UNPROCESSABLE_ENTITY,
}


class Order(TypedDict, total=False):
    total: int
    approved: bool
    receipt: str


def charge(total: int, key: str) -> str:
    """Stands for a payment provider, which would take `key` as its idempotency key."""
    print(f"charged {total} under key {key}", flush=True)
    return f"receipt-{key[:8]}"


def approve(state: Order) -> Order:
    return {"approved": interrupt(f"Pay {state['total']}?")}


def pay(state: Order) -> Order:
    if not state["approved"]:
        return {}
    return {"receipt": once("charge", lambda key: charge(state["total"], key))}


def build(database: str = "orders.db") -> Gated:
    """Also the APP of the command: resumegate status examples/approval_service.py:build"""
    saver = SqliteSaver(sqlite3.connect(database, timeout=30, check_same_thread=False))
    builder = StateGraph(Order).add_sequence([approve, pay]).add_edge(START, "approve")
    return gated(builder.compile(checkpointer=saver), replay_safe={"approve", "pay"})


class BadRequest(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    app: Gated
    timeout = 30

    def do_GET(self) -> None:
        self.respond([], lambda config: None)

    def do_PUT(self) -> None:
        self.respond([], self.place_order)

    def do_POST(self) -> None:
        self.respond(["answers"], self.answer)

    def place_order(self, config: RunnableConfig) -> None:
        order = self.body(total=int)
        # New input would start the order again, so a resent PUT must not get that far.
        if self.app.status(config).state == "unknown":
            self.app.invoke(order, config)

    def answer(self, config: RunnableConfig) -> None:
        body = self.body(ticket=str, approve=bool)
        # Under a key that is no ticket at all, the map itself would be taken for the answer.
        if len(body["ticket"]) != 32 or set(body["ticket"]) - set("0123456789abcdef"):
            raise BadRequest("a ticket is 32 hex digits")
        self.app.invoke(Command(resume={body["ticket"]: body["approve"]}), config)

    def body(self, **fields: type) -> dict[str, Any]:
        try:
            length = int(self.headers.get("Content-Length", 0))
            body = json.loads(self.rfile.read(length)) if 0 < length <= LARGEST_BODY_BYTES else None
        except ValueError:
            body = None
        if not isinstance(body, dict) or {k: type(v) for k, v in body.items()} != fields:
            wanted = ", ".join(f"{name} ({kind.__name__})" for name, kind in fields.items())
            raise BadRequest(f"send a JSON object with {wanted}")
        return body

    def respond(self, suffix: list[str], action: Callable[[RunnableConfig], None]) -> None:
        parts = self.path.strip("/").split("/")
        if len(parts) < 2 or parts[0] != "orders" or parts[2:] != suffix:
            return self.send(HTTPStatus.NOT_FOUND, {"error": "no such route"})
        config: RunnableConfig = {"configurable": {"thread_id": unquote(parts[1])}}
        try:
            action(config)
        except BadRequest as error:
            return self.send(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        except resumegate.Refused as refusal:
            reply: dict[str, Any] = {"error": type(refusal).__name__, "state": refusal.state}
            if isinstance(refusal, resumegate.AlreadyAnswered):
                reply["accepted"] = refusal.answer
            return self.send(HTTP_STATUS.get(type(refusal), HTTPStatus.CONFLICT), reply)
        status = self.app.status(config)
        code = HTTPStatus.NOT_FOUND if status.state == "unknown" else HTTPStatus.OK
        return self.send(code, asdict(status) | {"order": self.app.get_state(config).values})

    def send(self, code: HTTPStatus, reply: dict[str, Any]) -> None:
        body = json.dumps(reply).encode() + b"\n"
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description="An approval service behind resumegate.")
    parser.add_argument("database")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    Handler.app = build(args.database)
    with ThreadingHTTPServer(("127.0.0.1", args.port), Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
