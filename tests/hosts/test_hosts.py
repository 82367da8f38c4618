"""One suite for every kind of host: local processes, containers and SSH servers."""

import contextlib
import dataclasses
import json
import os
import queue
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib

import pytest
from host_fixtures import SECOND_CLOCK_AHEAD_S
from psycopg.conninfo import make_conninfo
from watching import wait_until

from resumebench.analysis.report.hosts_figures import sections, what_they_were
from resumebench.analysis.run import read_history
from resumebench.errors import HostLost
from resumebench.hosts.backends.postgres import Postgres, drop_abandoned, open_postgres
from resumebench.hosts.environments import Environment, interpreter
from resumebench.hosts.fleet import open_fleet
from resumebench.hosts.host import Endpoint
from resumebench.hosts.hosts_file import Container
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan.scenario import load_scenario

RACE = {"kind": "race", "backend": "postgres", "racers": 2}
ECHO = """
import socket, sys
server = socket.create_server((sys.argv[1], 0))
print("port", server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read(3_000_000))
"""
FETCH = """
import os, socket, sys
sent = os.urandom(3_000_000)
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as server:
    server.sendall(sent)
    print(server.makefile("rb").read() == sent)
"""


@pytest.fixture
def fleet(hosts, tmp_path):
    with open_fleet(hosts, tmp_path, lambda text: None) as opened:
        yield opened


def printed(connection, code, *arguments, python=None):
    process = connection.spawn("test", [python or connection.python, "-c", code, *arguments])
    assert process.wait(120) == 0, process.lines
    return process.lines[-1]


def test_stock_pays_twice_and_the_gate_once_in_ten_of_ten(hosts, measure):
    scenario = load_scenario("cross-host")
    summary = measure({"hosts": hosts}, kind="race", reps=scenario.reps, **scenario.values())

    stock, gated = summary["cells"]
    assert (stock["gate"], stock["emissions"], stock["overlapped_trials"]) == ("none", [2] * 10, 10)
    assert (gated["emissions"], gated["overlapped_trials"]) == ([1] * 10, 10)
    assert (stock["verdict"], gated["verdict"]) == ("violated", "held")
    run = summary["run"]
    for trial in summary["typed"].cells[stock["cell"]].valid:
        assert {e.host for e in trial.approved_emissions()} == {host.name for host in hosts}
    assert {
        "local": "processes on one machine",
        "docker": "containers on one kernel, in 2 network namespaces",
        "ssh": "on one kernel, in 2 network namespaces",
    }[hosts[0].kind] in what_they_were(run.manifest.hosts)
    traces = sections(summary["typed"])[0].figure.data
    assert sum(len(trace.x) for trace in traces if trace.marker.symbol == "diamond") == 30


def test_every_host_reaches_a_service_on_any_other(fleet):
    first, second = fleet.connections
    for server in (fleet.local_agent(), first):
        address = server.host.private_address
        echo = server.spawn("echo", [server.python, "-c", ECHO, address])
        service = Endpoint(address, int(echo.wait_for_line("port", 60).split()[1]))
        for client in (second, fleet.local_agent()):
            found = fleet.route(client, service, at=server)
            assert printed(client, FETCH, found.address, str(found.port)) == "True"


def test_text_stays_text(fleet):
    connection, text = fleet.connections[0], "a b 'c' \"d\" $(e) `f`; ü"
    path, content = f"{connection.folder()}/{text}", random.Random(0).randbytes(700_000)
    connection.upload(path, content)
    code = "import sys, zlib; print(sys.argv[1], zlib.crc32(open(sys.argv[1], 'rb').read()))"
    assert printed(connection, code, path) == f"{path} {zlib.crc32(content)}"


def test_a_pinned_environment_and_its_overlay_are_made_and_then_reused(fleet):
    wanted = Environment(("six==1.16.0",), overlay=("remit-contract==0.1.2",))
    found = interpreter(fleet.connections[0], wanted)
    code = "from importlib.metadata import version; import six, sys\n"
    code += "sys.path.append(sys.argv[1]); print(six.__version__, version('remit-contract'))"

    # With no call to make it again: a new container must find it in its image.
    again = fleet.reconnect(fleet.connections[0])
    assert printed(again, code, *found.paths, python=found.python) == "1.16.0 0.1.2"
    assert interpreter(again, wanted) == found


def test_a_lost_host_fails_its_calls_and_can_be_brought_back(fleet):
    first, second = fleet.connections
    sleeper = second.spawn("sleep", ["sleep", "600"])
    if second.host.kind == "docker":
        fleet.kill(second)
    else:
        with contextlib.suppress(HostLost):
            second.spawn("kill", ["sh", "-c", "kill -TERM $PPID"])
    assert sleeper.wait(60) is None
    with pytest.raises(HostLost, match=second.host.name):
        second.request("ping")

    fleet.reconnect(second)
    assert fleet.connections[0] is first
    assert printed(fleet.connections[1], "print('back')") == "back"


def test_a_database_that_ends_unasked_loses_the_run_but_a_crash_does_not(fleet):
    with open_postgres(fleet, None) as backend:
        backend.server.crash()
        backend.server.start()
        backend.new_store()
        assert not any(connection.lost for connection in fleet.connections)

        backend.server._server.process.signal("SIGQUIT")
        wait_until(lambda: all(c.lost for c in fleet.connections), "the hosts are given up")
        assert "Postgres" in fleet.connections[0].lost


def test_a_dsn_on_loopback_is_tunnelled_and_clean_drops_only_a_dead_runs_schemas(
    ssh_hosts, measure, tmp_path
):
    with open_fleet([LocalHost()], tmp_path, lambda text: None) as fleet:
        backend = Postgres(fleet, None)
        dsn = make_conninfo(**backend.parts_for(fleet.local_agent()))
        summary = measure({"hosts": ssh_hosts, "dsn": dsn}, reps=1, node_ms=1000, **RACE)
        assert summary["cells"][0]["emissions"] == [2]

        live = backend.new_store().name
        code = "import sys; from resumebench.hosts.backends.postgres import Postgres\n"
        code += "print(Postgres(None, sys.argv[1]).new_store().name)"
        left = printed(fleet.local_agent(), code, dsn)
        with backend.session() as session:
            session.execute("CREATE SCHEMA resumebench_of_the_user")
            assert list(drop_abandoned(dsn)) == [f"schema {left}"]
            names = {name for (name,) in session.execute("SELECT nspname FROM pg_namespace")}
    assert {n for n in names if n.startswith("resumebench")} == {live, "resumebench_of_the_user"}


@pytest.mark.parametrize(
    ("keys", "verdicts"),
    [
        ({"kind": "overhead", "runs": 2}, ["held"]),
        ({"kind": "growth", "turns": 4}, ["held"]),
        ({"kind": "upgrade", "change": ["added", "renamed"]}, ["held", "violated"]),
        ({"kind": "conformance", "probe": ["cold-restart", "fork"]}, ["held", "violated"]),
    ],
    ids=["overhead", "growth", "upgrade", "conformance"],
)
def test_other_kinds_run_on_mixed_hosts(measure, docker_hosts, ssh_hosts, keys, verdicts):
    mixed = [docker_hosts[0], ssh_hosts[1]]
    summary = measure(settings={"hosts": mixed}, backend="postgres", reps=1, **keys)
    assert [cell["verdict"] for cell in summary["cells"]] == verdicts


def test_a_search_runs_on_mixed_hosts(measure, docker_hosts, ssh_hosts):
    keys = {"kind": "chaos", "gate": "resumegate", "faults": "kill+container_kill", "lease_s": 1}
    keys |= {"runs": 6, "total_runs": 12, "duration_s": 600, "timeout_s": 120}
    summary = measure({"hosts": [docker_hosts[0], ssh_hosts[1]]}, backend="postgres", **keys)

    (cell,), (trial,) = summary["cells"], summary["run"].history
    assert cell["verdict"] == "held"
    assert len({call.host for call in trial.calls if call.status == "died"}) == 2


def test_eight_mixed_hosts_with_four_racers_each(docker_hosts, ssh_hosts, measure):
    hosts = [*docker_hosts, Container("c"), Container("d"), *ssh_hosts]
    hosts += [LocalHost("e"), LocalHost("f")]
    keys = {**RACE, "racers": 32, "node_ms": 5000, "gate": ["none", "resumegate"]}
    summary = measure({"hosts": hosts}, reps=1, **keys)

    assert [cell["emissions"] for cell in summary["cells"]] == [[32], [1]]
    for trial in summary["run"].history:
        dealt = [call.host for call in trial.calls_as("racer")]
        assert all(dealt.count(host.name) == 4 for host in hosts)


@contextlib.contextmanager
def slow_link(address, one_way_s):
    """A port on loopback that leads to the SSH server, and holds every byte back on the way."""

    def carry(source, sink):
        chunks = queue.SimpleQueue()

        def deliver():
            with contextlib.suppress(OSError):
                for due_s, chunk in iter(chunks.get, None):
                    time.sleep(max(0, due_s - time.monotonic()))
                    sink.sendall(chunk)

        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=deliver, daemon=True).start()
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                chunks.put((time.monotonic() + one_way_s, chunk))
        chunks.put(None)

    def serve():
        with listener.accept()[0] as client, socket.create_connection((address, 22)) as server:
            threading.Thread(target=carry, args=(server, client), daemon=True).start()
            carry(client, server)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def test_racers_meet_though_one_clock_is_seconds_off_behind_a_slow_link(
    ssh_servers, ssh_hosts, measure, tmp_path
):
    near, far = ssh_hosts
    (tmp_path / "known").write_text(f"127.0.0.1 {ssh_servers[1].host_key}")
    with open_fleet([far], tmp_path, lambda text: None) as fleet:
        clock = fleet.connections[0].clock
        assert abs(clock.offset_ns - SECOND_CLOCK_AHEAD_S * 1e9) <= clock.error_ns

    with slow_link(far.destination.address, 0.05) as port:
        detour = {"address": "127.0.0.1", "port": port, "known_hosts": tmp_path / "known"}
        far = dataclasses.replace(far, destination=dataclasses.replace(far.destination, **detour))
        summary = measure({"hosts": [near, far]}, reps=2, node_ms=2000, **RACE)

    assert summary["cells"][0]["emissions"] == [2, 2]
    assert summary["cells"][0]["overlapped_trials"] == 2
    for trial in summary["run"].history:
        racer = next(call for call in trial.calls_as("racer") if call.host == far.name)
        assert racer.clock_error_ns >= 50e6  # half the round trip cannot be known
        assert -racer.clock_error_ns <= racer.began_ns - racer.due_ns < 2e9


@pytest.fixture
def begin(tmp_path):
    """Starts a run as a command, and returns once it has recorded a trial."""
    started = []

    def start(hosts_path, reps, *more):
        argv = [sys.executable, "-m", "resumebench", "run", "cross-host", "--hosts", hosts_path]
        argv += ["--set=gate=none", f"--set=reps={reps}", "--serial", "--out", tmp_path / "run"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(process := subprocess.Popen([*argv, *more], **pipes))
        wait_until(lambda: read_history(tmp_path / "run") or process.poll(), "a trial", 300)
        assert process.poll() is None, process.stderr.read()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def made_by(process, listing):
    label = "resumebench.owner"
    made = listing(filters={"label": label})
    return [item for item in made if json.loads(item["Labels"][label])["pid"] == process.pid]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_nothing_remote_outlives_the_orchestrator_and_clean_spares_the_living(
    ending, begin, cli, docker_engine, docker_hosts, ssh_servers, hosts_file
):
    process = begin(hosts_file({"kind": "docker"}, ssh_servers[0].table), 999)
    api, machine = docker_engine.api, ssh_servers[0].container

    def workers():
        return [row for row in machine.top()["Processes"] if "resumebench" in row[-1]]

    assert len(made_by(process, api.containers)) == 2  # a host, and Postgres
    assert not any(container["Ports"] for container in made_by(process, api.containers))
    assert workers()
    os.kill(process.pid, ending)
    wait_until(lambda: not made_by(process, api.containers) and not workers(), "all are gone", 60)
    wait_until(lambda: not machine.exec_run("ls /tmp").output, "its folders are gone")

    assert cli("clean").returncode == 0
    assert len(made_by(process, api.networks)) == (ending == signal.SIGSTOP)
    machine.reload()
    assert machine.status == "running"
    process.kill()
    assert cli("clean").returncode == 0
    assert not made_by(process, api.networks)


def test_a_host_lost_in_mid_run_voids_its_trial_and_the_run_continues(
    begin, docker_engine, docker_hosts, hosts_file, tmp_path
):
    path = hosts_file({"kind": "local"}, {"kind": "docker", "name": "the box"})
    process = begin(path, 4)
    process.send_signal(signal.SIGSTOP)  # so that it cannot finish first
    host = min(made_by(process, docker_engine.api.containers), key=lambda c: c["Names"])
    docker_engine.api.kill(host["Id"])
    process.send_signal(signal.SIGCONT)

    assert "was lost" in process.communicate(timeout=120)[1]
    assert process.returncode == 4
    assert read_history(tmp_path / "run")[-1].void

    continued = begin(path, 4, "--continue", "--json")
    assert json.loads(continued.communicate(timeout=300)[0])["cells"][0]["emissions"] == [2] * 4
    assert not made_by(continued, docker_engine.api.networks)
