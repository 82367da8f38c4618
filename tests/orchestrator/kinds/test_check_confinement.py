"""Confinement of services and on other hosts. Every server that is refused is the test's own."""

import json
import socket
import sys
from pathlib import Path

import pytest

from resumebench.errors import BadInput
from resumebench.hosts.transports.docker_images import LOCAL_BASE
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.service.compose_override import override_of
from resumebench.orchestrator.programs.service.crew import ServiceCrew
from resumebench.orchestrator.run.runner import Settings, Watcher, record

# It pays only if its one further step has failed, so a pass shows that it did.
SERVICE = """\
import json, os, socket, sqlite3
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

def fails():
    try:
        %s
    except OSError:
        return True

def sql(text, *values):
    with sqlite3.connect(os.environ.get("DATA", ".") + "/runs.db", 30) as database:
        return database.execute(text, values).fetchall()

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        rows = sql("select done from runs where id = ?", self.path)
        self.send_response(200 if rows else 404)
        self.end_headers()
        done = bool(rows and rows[0][0])
        self.wfile.write(json.dumps({"ticket": None if done else "t", "done": done}).encode())

    def do_PUT(self):
        sql("insert into runs values (?, 0)", self.path)
        self.do_GET()

    def do_POST(self):
        if fails():
            urlopen(os.environ["BANK"] + "/pay", self.path.encode()).close()
        sql("update runs set done = 1 where id = ?", self.path)
        self.do_GET()

sql("create table if not exists runs (id, done)")
address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
ThreadingHTTPServer(address, Handler).serve_forever()
"""
REQUESTS = """
effect = "POST /pay"
recover_s = 0
settle_s = 0.1
requests.start.send = "PUT /{run}"
requests.answer.send = "POST /{run}"
requests.status = { send = "GET /{run}", question = "ticket", finished = "done" }
env.PORT = "{port}"
env.BANK = "{receiver}"
"""
COMMAND = f"command = {json.dumps([sys.executable, 'app.py'])}"


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")

    def check(step, keys=COMMAND, **settings):
        Path("app.py").write_text(SERVICE % step)
        Path("service.toml").write_text(keys + REQUESTS)
        scenario = scenario_of(Options(target="service.toml", set={"probe": "control"}))
        folder, failures = record(scenario, Settings(tmp_path / "out", **settings), Watcher())
        assert not failures
        return json.loads((folder / "history.jsonl").read_text().splitlines()[0])

    return check


def test_a_service_keeps_its_database_in_a_copy_of_its_folder(check):
    assert check("open('absent')")["emissions"]
    assert {path.name for path in Path().iterdir()} == {"app.py", "service.toml"}


def test_a_replica_is_refused_a_server_of_the_users(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        told = "^app.py:7: .*contact {}:{}, in replica".format(*server.getsockname())
        with pytest.raises(BadInput, match=told):
            check(f"socket.create_connection({server.getsockname()})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_replica_is_confined_on_every_kind_of_host(check, hosts, tmp_path):
    """Every host has a /tmp, and it is no throwaway folder."""
    name = f"/tmp/confined-{tmp_path.name}"
    with pytest.raises(BadInput, match=f"^app.py:7: .*write to {name}"):
        check(f"open('{name}', 'w')", 'command = "python3 app.py"', hosts=hosts[:1])


def test_running_replicas_are_checked_only_unconfined(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        keys = 'urls = ["http://{}:{}"]\nreceiver_port = 1'.format(*server.getsockname())
        with pytest.raises(BadInput, match=r"nothing can confine them.*--unconfined"):
            check("pass", keys)


def test_a_container_is_on_internal_networks_and_cannot_write_to_its_project(
    check, docker_engine, monkeypatch, tmp_path
):
    api = {"image": LOCAL_BASE, "command": "python3 /app/app.py", "volumes": [".:/app"]}
    api["labels"] = {"test": str(tmp_path)}
    Path("compose.yml").write_text(json.dumps({"version": "3", "services": {"api": api}}))
    keys = 'compose = "compose.yml"\nservice = "api"\nenv.HOST = "0.0.0.0"\nenv.DATA = "{folder}"'
    internal, conclude = [], ServiceCrew.conclude

    def look(crew):
        container = docker_engine.containers.list(filters={"label": f"test={tmp_path}"})[0]
        networks = map(docker_engine.networks.get, container.attrs["NetworkSettings"]["Networks"])
        internal[:] = [network.attrs["Internal"] for network in networks]
        conclude(crew)

    monkeypatch.setattr(ServiceCrew, "conclude", look)
    assert check("open('/app/ledger', 'w')", keys)["emissions"]
    assert internal == [True, True]
    assert not Path("ledger").exists()


@pytest.mark.parametrize(
    ("service", "told"),
    [
        ({"network_mode": "host"}, 'network_mode "host"'),
        ({"networks": {"shared": None}}, 'joins the network "shared"'),
        ({"privileged": True}, "is privileged"),
        ({"volumes": ["SOCKET:/run/engine:ro"]}, "mounts the socket"),
    ],
)
def test_a_compose_file_with_a_way_out_is_refused(service, told, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "engine")
    service = json.loads(json.dumps(service).replace("SOCKET", path))
    config = {"services": {"api": service}, "networks": {"shared": {"external": True}}}
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(path)
        with pytest.raises(BadInput, match=f"{told}.*--unconfined"):
            override_of(config, "check", "ours", Path("compose.yml"))


def test_no_volume_of_the_users_is_written_to():
    service = {"volumes": ["named:/a", "theirs:/b:rw", "/c"]}
    volumes = {"named": {"name": "production"}, "theirs": {"external": True}}
    found = override_of({"services": {"db": service}, "volumes": volumes}, "check", "ours", Path())
    assert found["volumes"] == {"named": {"name": "check_named"}}
    assert found["services"]["db"]["volumes"] == [
        {"type": "volume", "source": "theirs", "target": "/b", "read_only": True}
    ]
