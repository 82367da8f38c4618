"""Runs in Locust's environment. Sends the same requests with the generator's client and with the
usual one, and prints what the server got and what each client made of its replies."""

from gevent import monkey  # isort: skip

monkey.patch_all()

import gzip  # noqa: E402
import json  # noqa: E402
import sys  # noqa: E402
import threading  # noqa: E402
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer  # noqa: E402
from pathlib import Path  # noqa: E402

sys.path.insert(0, sys.argv[1])
from resumebench.scenarios.service.clients import open_client  # noqa: E402
from resumebench.scenarios.service.description import Service  # noqa: E402
from resumebench.scenarios.service.load_client import LoadClient  # noqa: E402

ASKS = b'{"ticket": "t"}'
REPLIES = {
    "redirect": (307, {"Location": "/api/plain"}, b""),
    "elsewhere": (307, {"Location": "http://elsewhere.invalid/"}, b""),
    "packed": (200, {"Content-Encoding": "gzip"}, gzip.compress(ASKS)),
    "stream": (200, {"Content-Type": "text/event-stream"}, b"data: %b\n\n" % ASKS),
    "refused": (409, {}, b'"no"'),
    "broken": (500, {}, b'"oops"'),
    "garbled": (200, {}, b"<html>"),
    "huge": (200, {}, b" " * 9_000_000),
    "cut": (200, {"Content-Length": "99"}, ASKS),
    "silent": None,
    "cookie": (200, {"Set-Cookie": "s=1"}, ASKS),
}
RUNS = ["plain", "a b/ü", "..", *REPLIES, "plain"]
got = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        got.append([self.path, sorted((k.lower(), v) for k, v in self.headers.items()), body])
        name = self.path.rpartition("/")[2].partition("?")[0]
        if reply := REPLIES.get(name, (200, {}, ASKS)):
            self.send_response_only(reply[0])
            for field in ({"Content-Length": str(len(reply[2]))} | reply[1]).items():
                self.send_header(*field)
            self.end_headers()
            self.wfile.write(reply[2])


def outcomes(start):
    found = []
    for run in RUNS:
        got.clear()
        try:
            said = start(run).questions
        except Exception as error:
            said = f"{type(error).__name__}: {error}".partition("had no reply")[0]
        found.append({"run": run, "said": said, "got": got[:]})
    return found


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}/api"
begin = {"send": "POST /{run}?v=1", "json": {"é": "{run}"}, "question": "ticket"}
requests = {
    "start": begin | {"headers": {"x-tenant": "own"}},
    "answer": {"send": "POST /{run}", "json": "{answer}"},
    "status": {"send": "GET /{run}", "question": "ticket", "finished": "done"},
}
service = {"urls": [url], "receiver_port": 1024, "effect": ["POST /pay"], "requests": requests}
service["headers"] = {"X-Tenant": "usual", "X-Other": "1"}
usual, fast = open_client(Service(**service), Path()), LoadClient(service, ".", [], [url])
both = lambda run: usual.start(url, run), lambda run: fast.call("start", 0, run, (), {})
print(json.dumps(list(map(outcomes, both))))
