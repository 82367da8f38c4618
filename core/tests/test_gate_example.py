"""The example service, the command and the docs' first example, run as a user would."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from gate_rig import CONFIG
from gate_workflows import one_node

from resumegate import once
from resumegate.cli import main

ROOT = Path(__file__).parents[2]


def request(port, method, path, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, json.dumps(body) if body else None)
        response = connection.getresponse()
        return response.status, json.load(response)


def test_two_copies_of_the_service_charge_once(tmp_path):
    argv = [sys.executable, ROOT / "examples/approval_service.py", tmp_path / "db", "--port", "0"]
    with ExitStack() as stack:
        servers = []
        for _ in range(2):
            servers.append(stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE)))
            stack.callback(servers[-1].kill)
        ports = [int(server.stdout.readline().split()[-1]) for server in servers]

        def answer(port, ticket):
            return request(port, "POST", "/orders/7/answers", {"ticket": ticket, "approve": True})

        assert request(ports[0], "GET", "/orders/7")[0] == 404
        ticket = request(ports[0], "PUT", "/orders/7", {"total": 250})[1]["questions"][0]["ticket"]
        assert [answer(ports[1], bad)[0] for bad in ("0" * 32, "nonsense")] == [404, 400]
        with ThreadPoolExecutor(4) as pool:
            replies = sorted(pool.map(answer, ports * 2, [ticket] * 4), key=lambda reply: reply[0])
        assert [code for code, _ in replies] == [200, 409, 409, 409]
        assert replies[-1][1]["accepted"] is True
        assert request(ports[1], "PUT", "/orders/7", {"total": 250})[1]["state"] == "finished"
        for server in servers:
            server.kill()
        assert b"".join(server.stdout.read() for server in servers).count(b"charged 250") == 1


@pytest.fixture
def command(sqlite, monkeypatch, capsys):
    """Runs the command on a run whose charge is in doubt."""

    def charge(key):
        sqlite.emit(key)
        if sqlite.first_time("timeout"):
            raise TimeoutError
        return "second"

    def run(name, *args):
        code = main([name, f"{__name__}:APP", *args])
        return code, "".join(capsys.readouterr())

    monkeypatch.setattr(sys, "path", list(sys.path))
    with sqlite.open(one_node(lambda *_: once("charge", charge))) as run.client:
        with pytest.raises(TimeoutError):
            run.client.answer(run.client.start()["q1"])
        monkeypatch.setitem(globals(), "APP", lambda: run.client.graph)
        yield run


def test_the_command_shows_and_resolves_a_doubt(sqlite, command):
    [key] = sqlite.effects()
    shown = f"'order-1': in doubt\n  in doubt  once('charge') in pay, key {key}\n"
    assert command("status") == (0, shown)
    code, output = command("resolve", "order-1", '"first"', "--by", "ada", "--json")
    assert (code, json.loads(output)["log"][-1]["by"]) == (0, "ada")
    assert command.client.get_state(CONFIG).values == {"log": ["first"]}
    assert command("retry", "order-1")[0] == 1
    assert command("prune", "--older-than", "0s") == (0, "pruned 1 run\n")


@pytest.mark.parametrize(("name", "state"), [("retry", "finished"), ("cancel", "cancelled")])
def test_the_command_retries_and_cancels(command, name, state):
    code, output = command(name, "order-1")
    assert (code, output.splitlines()[0]) == (0, f"'order-1': {state}")


def test_the_command_names_a_bad_app_and_hides_passwords(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "leaky.py").write_text("raise OSError('postgresql://u:hush@db password=hush')")
    assert main(["status", "missing.py:app"]) == 2
    assert main(["status", f"{tmp_path}/leaky.py:app"]) == 3
    errors = capsys.readouterr().err
    assert "there is no file missing.py" in errors
    assert "hush" not in errors
