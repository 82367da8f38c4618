"""What a machine is, read on the machine itself."""

import os
import platform
from pathlib import Path
from typing import Any


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def boot_id() -> str:
    """The same for every container on one kernel. Empty where the system has none."""
    return _read("/proc/sys/kernel/random/boot_id")


def _processor() -> str:
    for line in _read("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def core_numbers() -> list[int]:
    """Of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())


def describe() -> dict[str, Any]:
    namespace = Path("/proc/self/ns/net")
    return {
        "hostname": platform.node(),
        "boot_id": boot_id(),
        "network_namespace": str(namespace.readlink()) if namespace.is_symlink() else "",
        "clock_offsets": " ".join(_read("/proc/self/timens_offsets").split()),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "processor": _processor(),
        "cores": usable_cores(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30, 1),
        "python": platform.python_version(),
    }
