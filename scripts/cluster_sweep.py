"""Whether a cluster that loses a worker agrees with a local run: cluster_sweep.py [TRIALS]

A Dask scheduler and three workers run in containers, on an internal network of their own, with this
checkout and its environment mounted read-only. Each worker gets cores of its own, as far as they
go. The first is killed when half of the trials are in. Exits 1 unless every trial is there once,
every pair ran on one machine, and each cell has the verdict of the local run.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import docker

import resumebench
from resumebench.analysis.history import group_by
from resumebench.analysis.run import HISTORY, read_run
from resumebench.analysis.shards import pair_numbers

ROOT = Path(__file__).resolve().parents[1]
IMAGE = os.environ.get("RESUMEBENCH_IMAGE", "resumebench-base")
# Two gates by two numbers of racers. On one core too, racers overlap in a node of this length.
SWEEP = ["race", "--set=racers=2,3", "--set=jitter_ms=0", "--set=node_ms=20"]
CELLS = 4
WORKERS = 3
MOST_S = 3600


def start(scope: contextlib.ExitStack, network: Any, name: str, dask: str, **more: Any) -> Any:
    folders = {str(ROOT), sys.prefix, sys.base_prefix} - {"/usr"}
    private = f"--host {name} --no-dashboard --dashboard-address 127.0.0.1:0"
    container = network.client.containers.create(
        IMAGE,
        [sys.executable, "-m", "dask", *dask.split(), *private.split()],
        name=name,
        hostname=name,
        network=network.name,
        volumes=[f"{folder}:{folder}:ro" for folder in folders],
        init=True,
        **more,
    )
    scope.callback(container.remove, force=True)
    container.start()
    return container


def on_cluster(run: list[str], out: Path, trials: int) -> None:
    with contextlib.ExitStack() as scope:
        name = f"resumebench-sweep-{secrets.token_hex(3)}"
        network = docker.from_env().networks.create(name, internal=True)
        scope.callback(network.remove)
        (scheduler := start(scope, network, name, "scheduler")).reload()
        address = f"tcp://{scheduler.attrs['NetworkSettings']['Networks'][name]['IPAddress']}:8786"
        cores = sorted(os.sched_getaffinity(0))
        shares = [cores[n::WORKERS] or cores[:1] for n in range(WORKERS)]
        workers = [
            start(
                scope,
                network,
                f"{name}-{n}",
                f"worker {address}",
                cpuset_cpus=str(share)[1:-1].replace(" ", ""),
            )
            for n, share in enumerate(shares)
        ]
        until = time.monotonic() + MOST_S
        while not all(b"Registered to" in worker.logs() for worker in workers):
            assert time.monotonic() < until - MOST_S + 300, workers[0].logs().decode()
            time.sleep(0.5)
        process = subprocess.Popen([*run, f"--out={out}", f"--cluster={address}"])
        scope.callback(process.kill)
        while recorded(out) < trials // 2 and process.poll() is None and time.monotonic() < until:
            time.sleep(0.5)
        assert process.poll() is None, "the run ended before the kill"
        at_work = {machine.hostname for machine in read_run(out).manifest.machines.values()}
        victim = next(
            worker for worker in workers if worker.name in at_work and worker is not workers[1]
        )
        victim.kill()
        print(f"Killed {victim.name} after {recorded(out):,} trials.", flush=True)
        assert process.wait(MOST_S) == 0


def recorded(out: Path) -> int:
    return (out / HISTORY).read_bytes().count(b"\n") if (out / HISTORY).exists() else 0


def main(trials: int = 2000) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the containers are removed
    folder = Path(tempfile.mkdtemp(prefix="cluster-sweep-"))
    reps = trials // CELLS
    command = [sys.executable, "-m", "resumebench", "run", *SWEEP, f"--set=reps={reps}"]
    on_cluster(command, folder / "cluster", trials)
    subprocess.run([*command, f"--out={folder / 'local'}"], check=True, timeout=MOST_S)
    print(f"Both runs are in {folder}.")
    sys.exit(not agree(folder / "cluster", folder / "local"))


def agree(*folders: Path) -> bool:
    run = read_run(folders[0])
    numbers = pair_numbers(run.manifest)
    pairs = group_by(run.history, lambda trial: (numbers[trial.cell], trial.rep)).values()
    spread, local = (resumebench.load(folder).cells for folder in folders)
    checks = {
        "each trial once": sorted((trial.cell, trial.rep) for trial in run.history)
        == [(cell, rep) for cell in range(CELLS) for rep in range(run.manifest.reps)],
        "each pair on one machine": all(len({t.machine for t in pair}) == 1 for pair in pairs),
        "the same verdicts": list(spread["verdict"]) == list(local["verdict"]),
    }
    print("Trials by machine:", dict(Counter(trial.machine for trial in run.history)))
    print(*(f"{what}: {'yes' if holds else 'NO'}" for what, holds in checks.items()), sep="\n")
    return all(checks.values())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
