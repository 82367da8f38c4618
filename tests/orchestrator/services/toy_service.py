"""A service with known answers: two questions, a payment behind each, and the flaw in FLAW."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

FLAW = os.environ.get("FLAW", "")
QUEUE = threading.Lock()


def sql(text, *values):
    with sqlite3.connect(f"{os.environ['DATA']}/runs.db", 30, isolation_level=None) as database:
        return database.execute(text, values).fetchall()


def is_late(run):
    """The plain runs and the control are all of cell 0."""
    return FLAW == "pays late" or (FLAW == "slows down" and not run.startswith("c0"))


def pay(run, step):
    if is_late(run):
        time.sleep(0.3)
    if FLAW == "asks a model":
        said = urlopen(f"{os.environ['BANK']}/v1/chat/completions", b'{"messages": []}', 60)
        assert json.load(said)["choices"][0]["message"]["content"] == "Pay it."
    if FLAW != "never pays":
        body, key = json.dumps([run, step]).encode(), {"Key": f"{run} {step}"}
        urlopen(Request(f"{os.environ['BANK']}/pay", body, key), timeout=60).close()


def answer(run, ticket):
    if FLAW == "exits":
        print("out of cheese", flush=True)
        os._exit(7)
    ((step,),) = sql("SELECT step FROM runs WHERE id = ?", run)
    if step > 2 or (ticket != step and FLAW not in ("any question", "queue")):
        return 409
    if is_late(run):
        threading.Thread(target=pay, args=(run, step)).start()
    else:
        pay(run, step)
    sql("UPDATE runs SET step = ? WHERE id = ? AND step = ?", step + 1, run, step)
    return 200


def redeliver():
    """As a queue does with a job that was never acknowledged."""
    time.sleep(0.3)
    for run, step in sql("SELECT id, step FROM runs WHERE step = 3 ORDER BY rowid DESC LIMIT 1"):
        pay(run, step - 1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        run, status = self.path[1:], 200
        print(self.headers.get("Authorization"), flush=True)
        if self.command == "PUT":
            sql("INSERT OR IGNORE INTO runs VALUES (?, 1)", run)
        elif self.command == "POST":
            ticket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["ticket"]
            with QUEUE if FLAW == "queue" else threading.Lock():
                status = answer(run, ticket)
        found = sql("SELECT step FROM runs WHERE id = ?", run)
        state = {"ticket": found[0][0]} if found and found[0][0] < 3 else {"done": True}
        self.send_response(status if found else 404)
        self.end_headers()
        self.wfile.write(
            b"{}" if FLAW == "queue" and self.command == "POST" else json.dumps(state).encode()
        )

    do_PUT = do_POST = do_GET


if FLAW == "has a parent":  # the server is a child, as under npm or gunicorn
    sys.exit(subprocess.call([sys.executable, *sys.argv], env={**os.environ, "FLAW": ""}))
sql("CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, step)")
if FLAW == "redelivers":
    threading.Thread(target=redeliver).start()
address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
ThreadingHTTPServer(address, Handler).serve_forever()
