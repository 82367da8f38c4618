"""The tasks that a Dask worker runs: they start its node, and carry lines to and from it.

They take and give only plain values, so that the scheduler needs no resumebench.
"""

import contextlib
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

from resumebench.hosts.remote.agent import identity, limits
from resumebench.orchestrator.run.code import this_resumebench

SILENCE_S = 30  # after which a node takes its run to be gone
# A worker hands in what has ended this often. More often would load the scheduler, and would take
# the worker's cores from the trials.
_HAND_IN_S = 0.5
_MUTE_S = 120  # after which a node is taken to hang. It may import from a slow disk at first.
_END_S = 20
# Dask sets these for its workers. They would make a subject behave unlike in a local run.
_OF_DASK = ("MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED")
_NODE = "resumebench.orchestrator.run.cluster.node"


class _Node:
    def __init__(self, run: str) -> None:
        self.run = run
        self._heard_at = time.monotonic()
        self._lines = queue.SimpleQueue[bytes]()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (as long as the process lasts)
        # -P: the user's folder may have modules with the names of ours.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", _NODE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={name: value for name, value in os.environ.items() if name not in _OF_DASK},
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self._heard_at = time.monotonic()
                if line.endswith(b"\n") and line.strip():
                    self._lines.put(line)
        self.process.wait()
        self._lines.put(b"")

    def send(self, line: bytes) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):  # its end is found when its lines are read
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()

    def news(self) -> tuple[bytes, str]:
        lines, until = [], time.monotonic() + _HAND_IN_S
        with contextlib.suppress(queue.Empty):
            while line := self._lines.get(timeout=max(0, until - time.monotonic())):
                lines.append(line)
                if line.startswith(b'{"done"'):  # so that it need not wait for its next shard
                    break
            else:
                size = os.fstat(errors := self._errors.fileno()).st_size
                said = os.pread(errors, 1000, max(0, size - 1000)).decode(errors="replace")
                return b"".join(lines), f"its node ended with {self.process.returncode}. {said}"
        if time.monotonic() - self._heard_at > _MUTE_S:
            self.process.kill()
            return b"".join(lines), f"its node was silent for {_MUTE_S} s."
        return b"".join(lines), ""


_node: _Node | None = None
_starting = threading.Lock()


def describe() -> dict[str, Any]:
    return {
        **this_resumebench(),
        "kernel": identity.boot_id() or identity.describe()["hostname"],
        "cores": limits.core_numbers(),
    }


def start(run: str, job: bytes) -> bool:
    """False while the node of another run is there."""
    global _node
    with _starting:
        if _node and _node.process.poll() is None:
            return False
        _node = _Node(run)
        _node.send(job)
        return True


def exchange(run: str, request: bytes) -> tuple[bytes, str]:
    """The node's new lines, and how it ended if it has. `request` may be empty."""
    if not (_node and _node.run == run):
        return b"", "it was restarted."
    _node.send(request)
    return _node.news()


def stop(run: str) -> None:
    if _node and _node.run == run:
        _node.process.terminate()
        try:
            _node.process.wait(_END_S)
        except subprocess.TimeoutExpired:
            _node.process.kill()
