"""Runs on a real Dask scheduler, whose workers and itself are killed along the way."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dask_cluster import DaskCluster, until

import resumebench
from resumebench.analysis.history import group_by
from resumebench.analysis.run import HISTORY, read_run
from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.run.cluster import scheduler

pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
CORES = sorted(os.sched_getaffinity(0))
GATE = str(Path(__file__).parents[2] / "toy_gate.py")


@pytest.fixture
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster.start()


@pytest.fixture
def sweep(toy, cluster, tmp_path):
    """Starts a run, and returns when it has recorded some more of its trials."""
    started = []

    def start(*more):
        keys = [f"subject={toy('unguarded')}", f"gate=none,{GATE}", "racers=2,3", "jitter_ms=0"]
        sets = [f"--set={key}" for key in [*keys, "node_ms=30", "reps=40"]]
        argv = ["run", "race", *sets, "--cluster", cluster.address, "--out=run", "--json", *more]
        before, pipes = recorded(tmp_path), dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        run = subprocess.Popen(
            [sys.executable, "-m", "resumebench", *argv], cwd=tmp_path, text=True, **pipes
        )
        started.append(run)
        until(lambda: recorded(tmp_path) > before or run.poll() is not None, "a trial")
        return run

    yield start
    for run in started:
        run.kill()
        run.communicate()


def recorded(folder):
    history = folder / "run" / HISTORY
    return history.read_bytes().count(b"\n") if history.exists() else 0


def whole_run(process, folder):
    said, complained = process.communicate(timeout=400)
    assert process.returncode == 0, complained
    run = read_run(folder / "run")
    assert Counter(t.id for t in run.history) == {
        f"c{c}r{r}": 1 for c in range(4) for r in range(40)
    }
    verdicts = {(cell["gate"], cell["verdict"]) for cell in json.loads(said)["cells"]}
    assert verdicts == {("none", "violated"), (GATE, "held")}
    pairs = group_by(run.history, lambda t: (run.manifest.cells[t.cell]["racers"], t.rep))
    assert all(one.machine == other.machine for one, other in pairs.values())
    assert {trial.machine for trial in run.history} <= run.manifest.machines.keys()
    return run, complained


@pytest.mark.slow
@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_a_killed_worker_costs_only_its_unfinished_trials(cluster, sweep, tmp_path):
    for core in CORES[:2]:
        cluster.add_worker(core)
    cluster.wait_for_workers()
    process = sweep()
    until(lambda: len({t.machine for t in read_run(tmp_path / "run").history}) == 2, "both")
    cluster.workers[0].kill()
    before = (tmp_path / "run" / HISTORY).read_bytes()
    _, complained = whole_run(process, tmp_path)
    assert (tmp_path / "run" / HISTORY).read_bytes().startswith(before)
    assert "was lost: it has left the cluster" in complained and "Traceback" not in complained


@pytest.mark.slow
def test_a_lost_scheduler_stops_the_run_and_another_completes_it(cluster, sweep, tmp_path):
    cluster.add_worker()
    process = sweep()
    cluster.scheduler.kill()
    _, complained = process.communicate(timeout=400)
    assert process.returncode == 4
    assert f"The Dask scheduler at {cluster.address} was lost." in complained
    assert "--continue" in complained and "Traceback" not in complained
    assert 0 < recorded(tmp_path) < 160 and (tmp_path / "run" / "report.html").exists()

    cluster.close()
    (cluster.folder / "scheduler.json").unlink()
    cluster.start().add_worker()
    cluster.add_worker()
    cluster.wait_for_workers()
    process = sweep("--continue")
    # Its lab fails, though the worker lives on.
    (node,) = (node for one in cluster.workers[1:] for node in psutil.Process(one.pid).children())
    for agent in node.children():
        agent.terminate()
    _, complained = whole_run(process, tmp_path)
    assert 'was lost: host "local"' in complained
    assert "Dask workers in use: 1; 1 more on the same cores can take over" in complained


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "said"),
    [
        (
            "sys.path[:] = [p for p in sys.path if not os.path.isdir(p + '/resumebench')]",
            "does not have resumebench. Install",
        ),
        (
            "import resumebench.orchestrator.run.code as c; c.gate_folder = c.Path.cwd",
            r"has resumebench \S+ with code \w+, and here it is",
        ),
    ],
    ids=["none", "other code"],
)
def test_a_worker_must_have_this_resumebench(cluster, tmp_path, first, said):
    cluster.add_worker(first=first)
    with pytest.raises(BadInput, match=rf"Dask worker tcp://127.0.0.1:\d+ {said}"):
        resumebench.run("race", cluster=cluster.address, out=tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_subject_that_a_worker_cannot_use_is_explained(cluster, tmp_path, monkeypatch):
    from distributed import Client

    cluster.add_worker()
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("import nothing_here\ndef open(setup, probe): ...\n")
    with Client(cluster.address, set_as_default=False) as client:
        keys = {"subject": "own.py", "cluster": client, "progress": False}
        with pytest.raises(InstrumentError, match=r"cannot load own.py.*nothing_here") as raised:
            resumebench.run("race", **keys)
        logs = Path(str(raised.value).partition("Full log: ")[2])
        assert "Traceback" in (logs / "local.log").read_text()
        digests = "resumebench.orchestrator.run.runner.digests_of"
        monkeypatch.setattr(digests, lambda files: {"own.py": "another"})
        with pytest.raises(BadInput, match=r"own.py is not in .* there, or is not the same"):
            resumebench.run("race", **keys)


@pytest.mark.slow
def test_slow_answers_on_a_busy_machine_lose_no_worker(cluster, monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL_S", 0.001)
    cluster.add_worker()
    with scheduler.connect(cluster.address) as connected, ThreadPoolExecutor(8) as pool:
        (worker,) = until(connected.workers, "the worker")
        answers = list(pool.map(lambda _: connected.call(worker, "stop", "no run"), range(100)))
    assert answers == [None] * 100


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", "http://127.0.0.1:8787", "tcp://127.0.0.1:99999", "a b:1"]
)
def test_what_is_no_address_is_refused(address, tmp_path):
    with pytest.raises(BadInput, match="is not the address of a Dask scheduler"):
        resumebench.run("race", cluster=address, out=tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()


def test_an_address_without_a_scheduler_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_CONNECT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(BadInput, match=f"No Dask scheduler answers at {address}"):
            resumebench.run("race", cluster=address, out=tmp_path / "run", progress=False)
