"""However a run ends, nothing survives it, nothing is lost, and no secret is left behind."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
from watching import alive, command_line, descendants, wait_until

from resumebench.hosts.backends.pgbouncer import find_pgbouncer, open_bouncer
from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.backends.postgres_server import ThrowawayServer
from resumebench.hosts.backends.server import free_port
from resumebench.hosts.fleet import open_fleet
from resumebench.hosts.transports.local import LocalHost

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")

SMALL = ["race", "--set", "gate=none", "--set", "racers=2", "--set", "jitter_ms=0"]


def lines(out):
    history = out / "history.jsonl"
    return history.read_bytes().splitlines() if history.exists() else []


@pytest.fixture
def begin(tmp_path):
    """Starts a run, and returns its process once two trials are on disk."""
    started = []

    def start(*arguments, **env):
        out = tmp_path / "run"
        argv = [sys.executable, "-m", "resumebench", "run", *arguments, "--out", str(out)]
        process = subprocess.Popen(
            argv, env={**os.environ, **env}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        started.append(process)
        wait_until(lambda: len(lines(out)) >= 2 or process.poll() is not None, "two trials")
        assert process.poll() is None, process.stdout.read()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    with open_fleet([LocalHost()], tmp_path_factory.mktemp("logs"), lambda text: None) as fleet:
        yield ThrowawayServer(fleet)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_nothing_outlives_the_orchestrator(begin, postgres, ending):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        process = begin(*SMALL, "--set", "backend=postgres", "--set", "reps=9999", TMPDIR=scratch)
        family = descendants(process.pid)
        assert any("postgres" in command_line(pid) for pid in family)
        process.send_signal(ending)
        wait_until(lambda: not any(map(alive, family)), "every descendant gone", 60)
        assert list(Path(scratch).iterdir()) == []
    if ending in (signal.SIGINT, signal.SIGTERM):
        said = process.communicate(timeout=60)[0].decode()
        assert process.returncode == 128 + ending
        assert "--continue" in said
        assert "Traceback" not in said


def test_a_killed_run_is_completed_past_a_torn_line(begin, cli, tmp_path):
    arguments = [*SMALL, "--set", "node_ms=150", "--set", "reps=25"]
    out, process = tmp_path / "run", begin(*arguments)
    process.send_signal(signal.SIGSTOP)
    assert "another resumebench" in cli("run", *arguments, "--out", out, "--continue").stderr
    process.kill()
    process.wait()
    kept = lines(out)[:2]
    (out / "history.jsonl").write_bytes(b"\n".join([*kept, kept[0][:40]]))

    again = cli("run", *arguments, "--out", out)
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)
    other = cli("run", *arguments, "--set", "racers=3", "--out", out, "--continue")
    assert (other.returncode, '"racers" is [2], not [3]' in other.stderr) == (2, True)

    done = cli("run", *arguments, "--out", out, "--continue", "--json", "--strict")
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["cells"][0]["trials"] == 25
    assert lines(out)[:2] == kept
    assert sorted(json.loads(line)["rep"] for line in lines(out)) == list(range(25))


def test_a_given_server_is_left_as_found_and_its_password_unseen(begin, server, tmp_path):
    dsn = f"postgresql://{server.user}:{server.password}@127.0.0.1:{server.endpoint.port}/postgres"

    def contents():
        with psycopg.connect(dsn) as session:
            return [
                session.execute(query).fetchall()
                for query in (
                    "SELECT nspname FROM pg_namespace ORDER BY 1",
                    "SELECT oid FROM pg_class ORDER BY 1",
                    "SELECT * FROM checkpoints",
                )
            ]

    with psycopg.connect(dsn) as session:
        session.execute("CREATE TABLE checkpoints AS SELECT 'the user''s own' AS note")
    before = contents()
    arguments = ["race", "--set", "backend=postgres", "--set", "racers=2", "--set", "reps=8"]
    process = begin(*arguments, "--dsn", dsn)
    listed = [command_line(pid) for pid in (process.pid, *descendants(process.pid))]
    said = process.communicate(timeout=300)[0].decode()
    assert process.returncode == 0, said
    assert contents() == before
    written = [p.read_text(errors="replace") for p in tmp_path.rglob("*") if p.is_file()]
    assert not [text for text in (said, *listed, *written) if server.password in text]


def test_a_pooler_that_drops_the_search_path_is_refused_before_any_table(cli, postgres, tmp_path):
    if not (program := find_pgbouncer()):
        pytest.skip("needs pgbouncer")
    with open_fleet([LocalHost()], tmp_path, lambda text: None) as fleet:
        backend = Postgres(fleet, None)
        theirs = backend.new_store()
        with open_bouncer(program, fleet, theirs) as bouncer:
            dsn = bouncer.address(fleet.local_agent())
            done = cli("run", *SMALL, "--set", "backend=postgres", "--dsn", dsn)
        assert (done.returncode, "not a pooler" in done.stderr) == (2, True)
        with backend.session() as session:
            schemas = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'resumebench%'"
            assert session.execute(schemas).fetchall() == [(theirs.name,)]
            assert session.execute("SELECT * FROM pg_stat_user_tables").fetchall() == []


@pytest.mark.parametrize(
    ("dsn", "status", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", 4, "Connection refused"),
        ("host=127.0.0.1 port={port} password=hunter2", 4, "Connection refused"),
        ("postgres//me:hunter2@127.0.0.1", 2, "not a Postgres connection string"),
        ("postgresql://me:hunter2/x@127.0.0.1:{port}/db", 2, "%2F"),
    ],
)
def test_a_database_that_cannot_be_reached_is_named(cli, dsn, status, cause):
    result = cli("run", *SMALL, "--set", "backend=postgres", "--dsn", dsn.format(port=free_port()))
    assert result.returncode == status
    assert cause in result.stderr
    assert "hunter2" not in result.stderr
    assert "Traceback" not in result.stderr
