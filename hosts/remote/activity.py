"""Reads from the kernel whether threads and processes are running, asleep or stopped."""

import contextlib
import subprocess
import threading
from pathlib import Path

_THREADS = Path("/proc/self/task")

CAN_SEE_THREADS = _THREADS.exists()


def others_asleep() -> bool:
    """Whether every other thread of this process waits for something other than a core or disk."""
    if not CAN_SEE_THREADS:
        return True
    return set(_states(_THREADS, but=str(threading.get_native_id()))) <= {"S"}


def is_stopped(pid: int) -> bool:
    """Whether SIGSTOP has reached every thread of a process."""
    if CAN_SEE_THREADS:
        return set(_states(Path(f"/proc/{pid}/task"))) == {"T"}
    listing = subprocess.run(
        ["ps", "-o", "state=", "-p", str(pid)], capture_output=True, timeout=10
    )
    return listing.stdout.strip().startswith(b"T")


def _states(threads: Path, but: str = "") -> list[str]:
    states = []
    for thread in {entry.name for entry in threads.iterdir()} - {but}:
        with contextlib.suppress(OSError, IndexError):  # the thread has just ended
            states.append((threads / thread / "stat").read_text().rpartition(")")[2].split()[0])
    return states
