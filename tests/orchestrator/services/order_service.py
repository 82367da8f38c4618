"""A service with known answers, which needs only Python. Its orders have two questions.

FLAW is "none"; "unlocked", where two answers can both pay; "unaddressed", where an answer
settles whichever question is open; or "anonymous", where a payment does not name its order.
Replicas share their orders only if they share FOLDER.
"""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

FLAW = os.environ["FLAW"]
QUESTIONS = ["deposit", "balance"]


def sql(statement, *values):
    path = os.path.join(os.environ.get("FOLDER", "."), "orders.db")  # noqa: PTH118
    with closing(sqlite3.connect(path, 30, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        return db.execute(statement, values).fetchall()


def pay(order, what):
    order = "" if FLAW == "anonymous" else order
    fields = {"what": what, "order": order}
    key = {"Idempotency-Key": f"{order} {what}"}
    urlopen(Request(f"{os.environ['BANK_URL']}/pay", json.dumps(fields).encode(), key)).close()


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.path = f"/{uuid.uuid4().hex}"
        sql("INSERT INTO orders VALUES (?, ?, 0, 0)", self.path, self.body()["order"])
        self.do_GET()

    def do_POST(self):
        step = QUESTIONS.index(self.body()["ticket"])
        ((order, paid),) = sql("SELECT name, paid FROM orders WHERE id = ?", self.path)
        step = paid if FLAW == "unaddressed" else step
        claim = "UPDATE orders SET taken = ? + 1 WHERE id = ? AND taken = ? RETURNING 1"
        if (
            step != paid
            or step > 1
            or not (FLAW == "unlocked" or sql(claim, step, self.path, step))
        ):
            return self.reply(409, {})
        pay(order, QUESTIONS[step])
        sql("UPDATE orders SET paid = max(paid, ? + 1) WHERE id = ?", step, self.path)
        return self.do_GET()

    def do_GET(self):
        for (paid,) in sql("SELECT paid FROM orders WHERE id = ?", self.path):
            state = {"id": self.path[1:], "tickets": QUESTIONS[paid:][:1], "done": paid == 2}
            return self.reply(200, state)
        return self.reply(404, {})

    def body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def reply(self, status, fields):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    sql("CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, name, taken, paid)")
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
