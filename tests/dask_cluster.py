"""A real Dask scheduler and its workers, on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import time

# Without an address of its own, Dask's HTTP server listens everywhere, dashboard or not.
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(found, what, timeout_s=180):
    end = time.monotonic() + timeout_s
    while not (value := found()):
        assert time.monotonic() < end, f"waited in vain for {what}"
        time.sleep(0.05)
    return value


class DaskCluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers, self.address = folder, [], ""

    def start(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._start(["scheduler", "--port", "0", "--scheduler-file", file])
        text = until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        self.address = json.loads(text and file.read_text())["address"]
        return self

    def add_worker(self, core=None, first="", **environment):
        """`first` is Python that its process runs before Dask."""
        first += f"\nos.sched_setaffinity(0, [{core}])" if core is not None else ""
        options = ["--no-nanny", "--nthreads", "2", "--local-directory", self.folder]
        self.workers.append(self._start(["worker", self.address, *options], first, environment))
        return self.workers[-1]

    def wait_for_workers(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            alive = sum(worker.poll() is None for worker in self.workers)
            until(lambda: len(client.nthreads()) == alive, "the workers")

    def _start(self, arguments, first="", environment=None):
        code = f"import os, sys\n{first}\nfrom dask.__main__ import main\nmain()"
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments), *PRIVATE],
            cwd=self.folder,
            env=os.environ | (environment or {}),
            stderr=self.enter_context((self.folder / "dask.log").open("a")),
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process
