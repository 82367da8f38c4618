"""How many machines one run on a Dask cluster can feed: cluster_share.py [TRIALS]

One real worker runs short races as fast as it can. Meanwhile the processor time of the scheduler
and of the run's own process is read from the system, less what each uses while idle. Each is one
Python process, which has at most one core, so the busier of them sets the limit.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from resumebench.orchestrator.plan.scenario import scenario_with
from resumebench.orchestrator.run.runner import Settings, Watcher, record

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IDLE_S = 5


class Meter(Watcher):
    """Reads the clocks at the first trial and at the last."""

    def __init__(self, processes: dict[str, psutil.Process]) -> None:
        self.processes = processes
        self.readings: list[dict[str, float]] = []

    def read(self) -> dict[str, float]:
        used = {name: sum(process.cpu_times()[:2]) for name, process in self.processes.items()}
        return used | {"wall": time.monotonic()}

    def planned(self, expected_ms):
        self.trials, self.done = len(expected_ms), 0

    def finished(self, expected_ms):
        self.done += 1
        if self.done in (1, self.trials):
            self.readings.append(self.read())


def shares(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    wall_s = after["wall"] - before["wall"]
    return {name: (after[name] - before[name]) / wall_s for name in before}


def main(trials: int = 1200) -> None:
    with ExitStack() as scope:
        folder = Path(scope.enter_context(tempfile.TemporaryDirectory()))

        def dask(*arguments: str) -> psutil.Process:
            argv = [sys.executable, "-m", "dask", *arguments, *PRIVATE]
            process = subprocess.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL)
            scope.callback(process.wait)
            scope.callback(process.kill)
            return psutil.Process(process.pid)

        scheduler = dask("scheduler", "--port", "0", "--scheduler-file", "address.json")
        meter = Meter({"scheduler": scheduler, "run": psutil.Process()})
        file, until = folder / "address.json", time.monotonic() + 60
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < until, "the scheduler did not start"
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        time.sleep(1)  # it is still setting up
        before = meter.read()
        time.sleep(IDLE_S)
        idle = shares(before, meter.read())
        dask("worker", address, "--no-nanny", "--local-directory", str(folder))
        keys = {"racers": 2, "jitter_ms": 0, "node_ms": 0, "reps": trials // 2}
        settings = Settings(folder / "run", cluster=address)
        _, failures = record(scenario_with("race", keys), settings, meter)
        assert not failures, failures
    first, last = meter.readings
    busy, rate = shares(first, last), (meter.trials - 1) / (last["wall"] - first["wall"])
    print(f"One worker ran {rate:.0f} trials a second.")
    for name in meter.processes:
        share = busy[name] - idle[name]
        print(
            f"{name}: {share:.2%} of a core for it ({1000 * share / rate:.2f} ms a trial), "
            f"and {idle[name]:.2%} while idle: enough for {(1 - idle[name]) / share:.0f} workers."
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
