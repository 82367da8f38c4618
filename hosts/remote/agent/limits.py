"""How much of its machine this process may really use, as in a container or a batch job."""

import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in those files, of its control group and of each one above it that has a limit.
    The controller is "" for version 2 of control groups."""
    for line in read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (
                ROOT / "sys/fs/cgroup" / controller / g for g in (group, *group.parents)
            ):
                words = " ".join(read(folder / name) for name in names).split()
                if words and all(map(str.isdigit, words)):  # no limit is "max", or -1
                    yield list(map(int, words))


def core_numbers() -> list[int]:
    """Of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """No more than its quota of processor time keeps busy."""
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return max(1, min([len(core_numbers()), *(quota // period for quota, period in quotas)]))


def whole_cores() -> int:
    """The hardware threads of one core slow each other down, so they count as one."""
    topology = str(ROOT / "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list")
    return min(usable_cores(), len({read(Path(topology.format(n))) or n for n in core_numbers()}))


def memory_gb() -> float:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    caps = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return round(min([installed, *(cap for (cap,) in caps)]) / 2**30, 1)
