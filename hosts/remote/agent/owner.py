"""Names the process that made something, so that `clean` can tell whether it still runs."""

import json
import os
import platform
from pathlib import Path

from resumebench.hosts.remote.agent import identity


def _place() -> list[str]:
    """Process ids mean the same only within one of these."""
    namespace = Path("/proc/self/ns/pid")
    pids = str(namespace.readlink()) if namespace.is_symlink() else ""
    return [platform.node(), str(os.getuid()), pids]


def _birth(pid: int) -> str | None:
    """What tells a process from an earlier one with its id. None if there is no such process."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    return None if fields[0] == "Z" else f"{identity.boot_id()} {fields[19]}"


def runs(pid: int) -> bool:
    return _birth(pid) is not None


def this_process() -> str:
    return json.dumps({"place": _place(), "pid": os.getpid(), "birth": _birth(os.getpid())})


def has_ended(owner: str) -> bool:
    """True only if that is certain: not for another user's or another machine's process."""
    try:
        named = json.loads(owner)
        return bool(named["place"] == _place() and _birth(named["pid"]) != named["birth"])
    except (ValueError, KeyError, TypeError, OverflowError):
        return False
