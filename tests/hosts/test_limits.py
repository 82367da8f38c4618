"""A process counts only the cores and the memory that it may really use."""

import pytest

from resumebench.hosts.remote.agent import limits

V2, V1 = "0::/job/step", "4:memory:/job\n2:cpu,cpuacct:/job"
SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(limits, "core_numbers", lambda: list(range(16)))

    def having(groups, files, others=None):
        written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/self/cgroup": groups, **written, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if text else "")

    return having


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 16),
        (V2, {"job/step/cpu.max": "max 100000"}, 16),
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "450000 100000"}, 4),
        (V2, {"cpu.max": "50000 100000"}, 1),  # a container sees its own group as the root
        (V2, {"cpu.max": "6400000 100000"}, 16),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_quota_limits_the_cores(machine, groups, files, cores):
    machine(groups, files)
    assert (limits.usable_cores(), limits.whole_cores()) == (cores, cores)


def test_two_threads_of_a_core_are_one_whole_core(machine):
    machine(V2, {}, {SIBLINGS.format(n): f"{n % 8},{n % 8 + 8}" for n in range(16)})
    assert (limits.usable_cores(), limits.whole_cores()) == (16, 8)


@pytest.mark.parametrize(
    ("groups", "name"), [(V2, "job/memory.max"), (V1, "memory/job/memory.limit_in_bytes")]
)
def test_a_cap_limits_the_memory(machine, groups, name):
    machine(groups, {name: str(2**29)})
    assert limits.memory_gb() == 0.5
