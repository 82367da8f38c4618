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


def others_at_rest() -> bool:
    """Whether there was an instant at which every other thread was asleep. One look cannot tell,
    as a thread that has been looked at may be woken by the next."""
    first = _sleepers()
    return first is not None and first == _sleepers()


def _sleepers() -> dict[str, bytes] | None:
    """How often each other thread has left a core. None if one of them is awake."""
    found = {}
    for thread in {entry.name for entry in _THREADS.iterdir()} - {str(threading.get_native_id())}:
        try:
            with Path(f"{_THREADS}/{thread}/status").open("rb", buffering=0) as file:
                status = file.read(1 << 14)
        except OSError:
            return None
        if b"State:\tS" not in status:
            return None
        found[thread] = status.partition(b"voluntary_ctxt_switches")[2]
    return found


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
