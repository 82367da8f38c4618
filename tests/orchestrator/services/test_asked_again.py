"""A service that acknowledges a yes and keeps its question open."""

import json
import sys

SERVER = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Asks(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ticket": "t", "done": false}')
    do_POST = do_PUT = do_GET

HTTPServer(("127.0.0.1", int(sys.argv[1])), Asks).serve_forever()
"""
SERVICE = """
env = { BANK = "{receiver}" }
replicas = 1
wait_s = 1
recover_s = 0
effect = ["POST /pay"]
requests.start.send = "PUT /{run}"
requests.answer.send = "POST /{run}?ok={answer}"
requests.status = { send = "GET /{run}", question = "ticket", finished = "done" }
"""


def test_its_yes_is_lost_and_is_sent_only_once(cli, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    command = json.dumps([sys.executable, "server.py", "{port}"])
    (tmp_path / "service.toml").write_text(f"command = {command}{SERVICE}")
    done = cli("check", tmp_path / "service.toml", "--json", "--out", tmp_path / "run")
    assert [found["rule"] for found in json.loads(done.stdout)["findings"]] == ["lost"]
    (trial,) = map(json.loads, (tmp_path / "run/history.jsonl").read_text().splitlines())
    assert [call["method"] for call in trial["calls"]].count("resume") == 1
