"""A machine that really runs short is never held against the subject, and is told what to do."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo
from watching import command_line, descendants, wait_until

from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.fleet import open_fleet
from resumebench.hosts.transports.local import LocalHost

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")

RACE = ["run", "race", "--set=racers=2", "--set=jitter_ms=0", "--set=node_ms=50", "--json"]
GATED = [*RACE, "--set=gate=resumegate"]
AS_USER = os.geteuid() != 0


@dataclass
class Disk:
    """A small file system that exists only for the commands run through `enter`."""

    path: Path
    enter: list[str]
    seen: Path  # the same folder, from outside

    def fill(self, but_bytes=0):
        with contextlib.suppress(OSError), (self.seen / "filler").open("wb", 0) as filler:
            while filler.write(bytes(1 << 16)):
                pass
        os.truncate(self.seen / "filler", (self.seen / "filler").stat().st_size - but_bytes)

    def left(self):
        return {path.name for path in self.seen.iterdir()} - {"filler"}


@pytest.fixture
def disk():
    """It is not under tmp_path, which Postgres's account cannot enter."""
    script = 'mount -t tmpfs -o size=100m small "$0" && echo mounted && read line'
    if not shutil.which("nsenter"):
        pytest.skip("needs unshare and nsenter")
    with tempfile.TemporaryDirectory() as path:
        unshare = ["unshare", "-m", *(["-c", "--keep-caps"] * AS_USER), "sh", "-c", script, path]
        with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if not holder.stdout.readline():
                pytest.skip("needs a mount namespace of its own")
            enter = [
                "nsenter",
                f"-t{holder.pid}",
                "-m",
                *["-U", "--preserve-credentials"] * AS_USER,
            ]
            yield Disk(Path(path), enter, Path(f"/proc/{holder.pid}/root{path}"))


@pytest.fixture
def begin(tmp_path):
    with contextlib.ExitStack() as scope:

        def start(*arguments, enter=(), **env):
            process = subprocess.Popen(
                [*enter, sys.executable, "-m", "resumebench", *arguments],
                env={**os.environ, **env},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            scope.enter_context(process)
            scope.callback(process.kill)
            return process

        yield start


def await_trials(process, folder):
    history = folder / "history.jsonl"

    def recorded():
        assert process.poll() is None, process.communicate()
        return history.exists() and history.read_bytes().count(b"\n") >= 2

    wait_until(recorded, "two trials")


def ends(process, status, *words):
    """Returns what it printed as its result."""
    printed, said = process.communicate(timeout=120)
    assert process.returncode == status, said
    assert all(word in said for word in words), said
    assert not any(word in said for word in ("Traceback", "defect", "was lost")), said
    return printed


def only_void_after_once(printed):
    [cell] = json.loads(printed)["cells"]
    assert (set(cell["outcomes"]), cell["outcomes"]["void"]) == ({"once", "void"}, 1)
    assert cell["verdict"] != "violated"


def test_a_store_whose_disk_fills_voids_its_trial(begin, disk, backend, tmp_path):
    keys = [f"--set=backend={backend}", "--set=reps=9999", f"--out={tmp_path}/run"]
    process = begin(*GATED, *keys, enter=disk.enter, TMPDIR=disk.path)
    await_trials(process, tmp_path / "run")
    disk.fill()
    only_void_after_once(ends(process, 4, "Free some space", "--continue"))
    assert not disk.left()


def test_a_full_disk_is_seen_even_if_the_subject_keeps_quiet(begin, disk, toy, tmp_path):
    keys = [f"--set=subject={toy('fills_quietly')}", "--set=gate=none", f"--out={tmp_path}/run"]
    process = begin(*RACE, *keys, enter=disk.enter, TMPDIR=disk.path)
    [cell] = json.loads(ends(process, 4, f"{disk.path} is full"))["cells"]
    assert cell["outcomes"] == {"void": 1}


@pytest.mark.parametrize(("flaw", "remedy"), [("lacks_memory", "-v"), ("lacks_descriptors", "-n")])
def test_a_worker_at_its_limits_voids_its_trial(measure, toy, flaw, remedy):
    summary = measure(failing=True, kind="race", subject=toy(flaw), reps=3)
    assert summary["cells"][0]["outcomes"] == {"void": 1}
    assert f"ulimit {remedy}" in summary["failures"][0]


@pytest.mark.parametrize(
    ("backend", "free_kb"),
    [("sqlite", 0), ("sqlite", 64), ("postgres", 8000)],
    indirect=["backend"],
)
def test_a_tmpdir_too_full_to_begin_is_named_and_nothing_is_left(
    begin, disk, backend, free_kb, tmp_path
):
    disk.fill(but_bytes=free_kb * 1024)
    keys = [f"--set=backend={backend}", f"--out={tmp_path}/run"]
    process = begin(*GATED, *keys, enter=disk.enter, TMPDIR=disk.path)
    ends(process, 4, str(disk.path), "Free some space", "TMPDIR")
    assert not disk.left() and not (tmp_path / "run").exists()


def test_a_run_whose_folder_fills_can_be_continued_and_reported(begin, disk):
    arguments = [*GATED, "--set=reps=30", f"--out={disk.path}/run"]
    disk.fill()
    ends(begin(*arguments, enter=disk.enter), 4, f"cannot write in {disk.path}/run", "Free some")
    assert not disk.left()

    (disk.seen / "filler").unlink()
    await_trials(process := begin(*arguments, enter=disk.enter), disk.seen / "run")
    disk.fill()
    ends(process, 4, f"cannot write in {disk.path}/run", "Free some space")
    ends(begin("report", disk.path / "run", enter=disk.enter), 4, "Free some space")

    (disk.seen / "filler").unlink()
    [cell] = json.loads(ends(begin(*arguments, "--continue", enter=disk.enter), 0))["cells"]
    assert cell["outcomes"] == {"once": 30}
    assert not list(disk.seen.rglob(".*"))


def test_a_read_only_folder_is_bad_input(begin, disk):
    shutil.copytree(Path(__file__).parents[2] / "analysis/released/paper/window", disk.seen / "run")
    enter = [*disk.enter, *["unshare", "-c", "--keep-caps"] * AS_USER, *["unshare", "-m"]]
    enter += ["sh", "-c", 'mount -o remount,bind,ro "$0" && exec "$@"', disk.path]
    for arguments in (["report", disk.path / "run"], [*RACE, f"--out={disk.path}/new"]):
        ends(begin(*arguments, enter=enter), 2, "Read-only", "a folder that you can write to")


@pytest.mark.parametrize("cap_mb", [150, 320])
def test_a_memory_cap_is_named(cli, cap_mb):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (cap_mb << 20, cap_mb << 20))

    done = cli(*RACE, "--out=run", preexec_fn=cap)
    assert (done.returncode, "ulimit -v" in done.stderr) == (4, True), done.stderr
    assert "Traceback" not in done.stderr


def test_a_postgres_process_that_is_killed_as_for_memory_voids_its_trial(begin, postgres, tmp_path):
    process = begin(*GATED, "--set=backend=postgres", "--set=reps=9999", f"--out={tmp_path}/run")
    await_trials(process, tmp_path / "run")
    [writer] = [pid for pid in descendants(process.pid) if "walwriter" in command_line(pid)]
    os.kill(writer, signal.SIGKILL)
    printed, said = process.communicate(timeout=120)
    assert (process.returncode, "terminated by signal 9" in said) == (4, True), said
    assert set(json.loads(printed)["cells"][0]["outcomes"]) == {"once", "void"}


def test_a_given_server_that_drops_its_connections_voids_the_trial(begin, postgres, tmp_path):
    with open_fleet([LocalHost()], tmp_path, lambda text: None) as fleet:
        theirs = Postgres(fleet, None)
        dsn = make_conninfo(**theirs.parts_for(fleet.connections[0]))
        keys = ["--set=backend=postgres", "--set=reps=9999", f"--out={tmp_path}/run"]
        await_trials(process := begin(*GATED, *keys, "--dsn", dsn), tmp_path / "run")
        with theirs.session() as session:
            session.execute(
                """SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity
                   WHERE client_port IS NOT NULL AND pid <> pg_backend_pid()
                   ORDER BY backend_start) AS others"""
            )
        only_void_after_once(ends(process, 4, "--dsn dropped"))
