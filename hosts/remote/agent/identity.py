"""What a machine is, read on the machine itself."""

import platform
from pathlib import Path
from typing import Any

from resumebench.hosts.remote.agent.limits import memory_gb, read, usable_cores


def boot_id() -> str:
    """The same for every container on one kernel. Empty where the system has none."""
    return read(Path("/proc/sys/kernel/random/boot_id"))


def _processor() -> str:
    for line in read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def describe() -> dict[str, Any]:
    namespace = Path("/proc/self/ns/net")
    return {
        "hostname": platform.node(),
        "boot_id": boot_id(),
        "network_namespace": str(namespace.readlink()) if namespace.is_symlink() else "",
        "clock_offsets": " ".join(read(Path("/proc/self/timens_offsets")).split()),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "processor": _processor(),
        "cores": usable_cores(),
        "memory_gb": memory_gb(),
        "python": platform.python_version(),
    }
