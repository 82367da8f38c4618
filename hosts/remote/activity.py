"""Reads from the kernel whether threads and processes are running, asleep or stopped."""

import contextlib
import mmap
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

_STOP_S = 10
_THREADS = Path("/proc/self/task")
_CGROUP = Path("/sys/fs/cgroup")
_ASLEEP = re.compile(rb"State:\t[STZ]")  # or stopped, or ended

CAN_SEE_THREADS = _THREADS.exists()
_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
# Before Linux 5.16, `wchan` may name no place for any thread.
_NAMES_PLACES = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 16)

_parent_of: dict[str, int] = {}


def others_asleep() -> bool:
    """Whether every other thread of this process waits for something other than a core or disk."""
    if not CAN_SEE_THREADS:
        return True
    return set(_states(_THREADS, but=str(threading.get_native_id()))) <= {"S"}


def others_at_rest(processes: Sequence[int] = (), but: Callable[[int], bool] | None = None) -> bool:
    """Whether there was an instant at which every other thread was asleep, and all those of these
    processes and their descendants. One look cannot tell, as a thread that has been looked at may
    be woken by the next. `but` picks descendants that do not count."""
    first = _sleepers(processes, but)
    return first is not None and first == _sleepers(processes, but)


def resident_bytes(processes: Sequence[int]) -> int:
    """Of these and their descendants. 0 where that cannot be seen."""
    pages = 0
    with contextlib.suppress(OSError):  # one has just ended
        for process in {thread.parents[1] for thread in _threads_below(processes)}:
            pages += int((process / "statm").read_text().split()[1])
    return pages * mmap.PAGESIZE


def spare_bytes() -> int | None:
    """The memory that is available, also within a container's limit. None if it is unknown."""
    spare = []
    with contextlib.suppress(OSError, IndexError):
        spare.append(
            1024 * int(Path("/proc/meminfo").read_text().split("Available:")[1].split()[0])
        )
    with contextlib.suppress(OSError, ValueError):  # without a limit, it reads "max"
        limit, used = (int((_CGROUP / f"memory.{n}").read_text()) for n in ("max", "current"))
        spare.append(limit - used)
    return min(spare, default=None)


def _sleepers(
    processes: Sequence[int], but: Callable[[int], bool] | None
) -> dict[Path, bytes] | None:
    """How often each thread has left a core. None if one of them is awake."""
    found, this = {}, str(threading.get_native_id())
    try:
        others = [thread for thread in _THREADS.iterdir() if thread.name != this]
        for thread in [*others, *_threads_below(processes, but)]:
            with (thread / "status").open("rb", buffering=0) as file:
                status = file.read(1 << 14)
            if not _ASLEEP.search(status) or (b"Seccomp:\t2" in status and _awaits_agent(thread)):
                return None
            found[thread] = status.partition(b"voluntary_ctxt_switches")[2]
    except OSError:  # one has just ended
        return None
    return found


def _threads_below(
    processes: Sequence[int], but: Callable[[int], bool] | None = None
) -> list[Path]:
    threads = [thread for pid in processes for thread in Path(f"/proc/{pid}").glob("task/*")]
    if _LISTS_CHILDREN:
        lists = [path.read_text() for thread in threads for path in thread.glob("children")]
        children = [int(pid) for listed in lists for pid in listed.split()]
    else:
        children = _children_by_scan(processes) if processes else []
    children = [pid for pid in children if not (but and but(pid))]
    return threads + _threads_below(children, but) if children else threads


def _children_by_scan(parents: Sequence[int]) -> list[int]:
    """For a kernel that does not list them. Each process's parent is read only once."""
    global _parent_of
    known, found = _parent_of, {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208, which is much slower
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            found[name] = known[name] if name in known else int(_stat(Path("/proc", name))[1])
    _parent_of = found
    return [int(name) for name, parent in found.items() if parent in parents]


def _stat(task: Path) -> list[str]:
    """Its state, its parent, and so on."""
    return (task / "stat").read_text(errors="replace").rpartition(")")[2].split()


def _awaits_agent(thread: Path) -> bool:
    """A confined thread sleeps in a system call until the agent has judged that. The kernel
    names no place for one that is still falling asleep, nor for one that we may not look into."""
    with contextlib.suppress(OSError):
        place = (thread / "wchan").read_bytes()
        unsure = place == b"0" and _NAMES_PLACES and bool((thread / "cwd").readlink())
        return unsure or b"seccomp" in place
    return False


def title(pid: int) -> str:
    """What `ps` shows of a process, or "" if it has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    return ""


def await_stop(pid: int) -> bool:
    """Whether SIGSTOP has reached every thread of a process, or does so soon."""
    deadline_s = time.monotonic() + _STOP_S
    while not (stopped := _is_stopped(pid)) and time.monotonic() < deadline_s:
        time.sleep(0.002)
    return stopped


def _is_stopped(pid: int) -> bool:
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
            state = _stat(threads / thread)[0]
            states.append("R" if state == "S" and _awaits_agent(threads / thread) else state)
    return states
