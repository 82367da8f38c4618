"""A service with known answers: one question that shows an amount, and one payment behind it.

It is right unless WAY says otherwise. DATA is a folder, where each order is a file.
"""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

WAY, DATA = os.environ["WAY"], Path(os.environ["DATA"])
REDELIVERY_S = 3.5


def post(path, body, headers=None):
    request = Request(os.environ["BANK"] + path, json.dumps(body).encode(), headers or {})
    return json.load(urlopen(request, timeout=60))


def pay(order):
    cents = 90_000 if WAY == "pays more" else 900
    # The status reply has a "state" too, which is no part of what the question shows.
    post("/pay", {"order": order, "cents": cents, "state": "sent"}, {"Key": order})


def sum_up(order):
    """If the model fails, the whole turn is tried again."""
    call = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    said = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c"}]
    try:
        post("/v1/chat/completions", {"messages": said})
    except OSError:
        post("/pay", {"order": order, "cents": 900, "state": "sent"})


def put(order, state):
    (new := DATA / f".{order}.{threading.get_native_id()}").write_text(state)
    new.replace(DATA / order)


def is_a_yes(body):
    if WAY == "yes by default":
        return body.get("ok", True)
    return body.get("ok", False) is not False if WAY == "null is a yes" else body.get("ok") is True


def answer(order, body):
    if WAY == "forgets":
        return
    if WAY in ("sticks", "swallows"):
        print("ERROR: the tool is not registered", flush=True)
        put(order, "paying" if WAY == "sticks" else "done")
        return
    if WAY == "outbox":
        (DATA / f"{order}.job").touch()
    put(order, "paying" if WAY in ("doubts", "long lease") else "done")
    if is_a_yes(body):
        try:
            pay(order)
            if WAY == "starts over":
                sum_up(order)
        except OSError:
            put(order, "in_doubt")
            return
    elif WAY == "pays later after a no":
        threading.Timer(1, pay, [order]).start()
    (DATA / f"{order}.job").unlink(missing_ok=True)
    put(order, "done")


def redeliver(orders):
    """What a dead replica has left is taken up some time after the next start."""
    time.sleep(REDELIVERY_S)
    for order in orders:
        pay(order)
        put(order, "done")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        order, _, action = self.path[1:].partition("/")
        file, status = DATA / order, 200
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.command == "PUT" and not file.exists():
            if WAY == "never asks":
                pay(order)
            put(order, "done" if WAY == "never asks" else "asking")
        elif action == "say" and WAY == "pays at every turn":
            post("/pay", {"order": order, "cents": 900, "state": "sent"})
        elif action == "answer" and file.read_text() == "asking":
            answer(order, body)
        elif action == "answer":
            status = 409
        state = file.read_text() if order and file.exists() else None
        ticket = {"id": "t1", "cents": 900} if state == "asking" else None
        self.send_response(status if state else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"state": state, "ticket": ticket, "path": "/a/b"}).encode())

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass


print(f"started on {DATA}", flush=True)
left = [file.name for file in DATA.glob("c*") if file.read_text() == "paying"]
jobs = [file.stem for file in DATA.glob("*.job")]
threading.Thread(target=redeliver, args=[left if WAY == "long lease" else jobs]).start()
ThreadingHTTPServer.allow_reuse_address = WAY != "binds plainly"
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
