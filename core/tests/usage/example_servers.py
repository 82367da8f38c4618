"""Runs an example service on loopback, and calls it as a member of its staff."""

import json
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "examples"
STAFF = {
    "ada": {"token": "token-of-ada", "roles": ["reviewer", "operator"]},
    "bob": {"token": "token-of-bob", "roles": ["operator"]},
}
SERVE = """
import socket, uvicorn
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(service.api, log_level="critical")).run([listener])
"""


class Server:
    def __init__(self, stack, program, folder):
        path = os.pathsep.join([str(EXAMPLES), os.environ.get("PYTHONPATH", "")])
        env = os.environ | {"PYTHONPATH": path, "STAFF": json.dumps(STAFF)}
        started = subprocess.Popen([sys.executable, "-c", program], stdout=-1, cwd=folder, env=env)
        self.process = stack.enter_context(started)
        stack.callback(self.process.kill)
        self.port = int(self.process.stdout.readline())

    def send(self, path, body=None, by="ada", method=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer token-of-{by}"} if by else {}
        method, text = method or ("GET" if body is None else "POST"), json.dumps(body)
        connection.request(method, path, None if body is None else text, headers)
        return closing(connection)

    def call(self, *request, **more):
        """The HTTP status, and the last line of the reply."""
        with self.send(*request, **more) as connection:
            response = connection.getresponse()
            lines = response.read().splitlines() if response.status != 500 else []
            return response.status, json.loads(lines[-1]) if lines else None
