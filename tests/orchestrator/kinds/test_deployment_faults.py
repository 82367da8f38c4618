"""Real SIGTERMs, deploys, failovers, clock jumps and full disks."""

import errno
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from resumebench.errors import BadInput
from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.faults import faketime
from resumebench.orchestrator.kinds.fault import expand
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.schedules.named import NAMED_FAULTS

SHORT = {"kind": "fault", "workflow": "approval", "lease_s": 0.3, "reps": 1}
# Stock LangGraph's outcome, and the gate's.
EXPECTED = {
    "sigterm_drains": ("once", "once"),
    "sigterm_overruns": ("duplicated", "in_doubt"),
    "deploy_parked": ("once", "once"),
    "deploy_in_flight": ("once", "once"),
    "deploy_in_doubt": ("duplicated", "in_doubt"),
    "receiver_refuses": ("once", "in_doubt"),
    "receiver_loses_reply": ("duplicated", "in_doubt"),
    "receiver_late": ("duplicated", "in_doubt"),
    "receiver_500": ("duplicated", "in_doubt"),
    "host_clock_ahead": ("duplicated", "once"),
    "host_clock_behind": ("once", "once"),
    "disk_full": ("duplicated", "in_doubt"),
}
ON_POSTGRES = {
    "postgres_crash_in_recovery": "once",
    "failover_sync": "once",
    "failover_async": "duplicated",
    "store_clock_ahead": "once",
    "store_clock_behind": "once",
    "disk_full": "once",
}


@pytest.fixture(scope="module")
def tools():
    if not list(Path("/usr").glob("lib/*/faketime/libfaketimeMT.so.1")):
        pytest.skip("needs libfaketime")


@pytest.fixture(scope="module")
def on_sqlite(measure, tools):
    return measure(**SHORT, fault=list(EXPECTED), gate=["none", "resumegate"])


@pytest.fixture(scope="module")
def on_postgres(measure, postgres, tools):
    return measure(**SHORT, fault=list(ON_POSTGRES), gate="resumegate", backend="postgres")


def cells(summary, gate="resumegate"):
    found = {c["fault"]: c for c in summary["cells"] if c["gate"] == gate and c["fault"] != "none"}
    if lacks := [cell["evidence"] for cell in found.values() if cell["verdict"] == "unsupported"]:
        assert "user namespace" in lacks[0]
        pytest.skip(lacks[0])
    return found


def history(summary, fault):
    return next(t for t in summary["run"].history if t.cell == cells(summary)[fault]["cell"])


def test_every_named_fault_is_tried():
    names = list(NAMED_FAULTS)
    assert {*EXPECTED, *ON_POSTGRES} == set(names[names.index("sigterm_drains") :])


@pytest.mark.parametrize(("arm", "gate"), [(0, "none"), (1, "resumegate")])
def test_each_fault_lands_with_its_known_outcome(on_sqlite, arm, gate):
    found = {name: cell["outcomes"] for name, cell in cells(on_sqlite, gate).items()}
    assert found == {name: {outcomes[arm]: 1} for name, outcomes in EXPECTED.items()}


def test_only_an_asynchronous_failover_makes_the_gate_pay_twice(on_postgres):
    found = {name: cell["outcomes"] for name, cell in cells(on_postgres).items()}
    assert found == {name: {outcome: 1} for name, outcome in ON_POSTGRES.items()}
    lagging = history(on_postgres, "failover_async").faults[0].detail
    assert lagging["log_bytes_lost"] > 0 and not lagging["commits_waiting"]
    assert history(on_postgres, "failover_sync").faults[0].detail["commits_waiting"] > 0


def test_a_worker_is_killed_only_if_it_overruns_its_grace_time(on_sqlite):
    assert [f.name for f in history(on_sqlite, "sigterm_drains").faults] == ["sigterm_drains"]
    assert cells(on_sqlite)["sigterm_drains"]["errors"] == []
    asked, killed = history(on_sqlite, "sigterm_overruns").faults
    assert killed.name == "SIGKILL" and killed.at_ns - asked.at_ns >= 0.2e9


def test_callers_meet_the_real_errors(on_sqlite, on_postgres):
    assert cells(on_postgres)["disk_full"]["errors"] == ["DiskFull"]
    assert any("disk is full" in call.error for call in history(on_sqlite, "disk_full").calls)
    assert cells(on_sqlite)["receiver_loses_reply"]["errors"] == ["ReplyLost"]


def test_a_jump_ends_a_live_lease_and_leaves_the_history_on_true_time(on_sqlite, on_postgres):
    for summary, fault in (on_sqlite, "host_clock_ahead"), (on_postgres, "store_clock_ahead"):
        assert cells(summary)[fault]["errors"] == ["LeaseLost"]
        trial = history(summary, fault)
        assert all(0 <= call.ended_ns <= trial.duration_ns for call in trial.calls)


def test_all_leaves_out_the_failover_that_nothing_survives():
    scenario = parse_scenario({**SHORT, "backend": "postgres"}, "", "")
    names = {cell.fault for cell in expand(scenario.cells, None)}
    assert set(NAMED_FAULTS) - names == {"failover_async", "sqlite_locked"}


def test_an_unknown_edition_lists_those_that_exist():
    with pytest.raises(BadInput, match="steps_added and step_renamed"):
        parse_scenario({**SHORT, "deploy_to": "renamed"}, "", "")


def test_only_the_stores_own_disk_is_excused_from_being_a_shortage():
    database = sqlite3.connect(":memory:")
    database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError) as full:
        database.execute("CREATE TABLE t (a)")
    assert shortage.behind(full.value) and not shortage.behind(full.value, small_disk=True)
    assert shortage.behind(OSError(errno.ENOSPC, "a log file"), small_disk=True)


def test_python_can_sleep_under_libfaketime_and_leaves_nothing_when_killed(tools, tmp_path):
    Path(faketime.offset_file(str(tmp_path))).write_text("+0\n")
    env = {name: value for name, value in faketime.environment(str(tmp_path)).items() if value}
    code = f"import os, time, {faketime.__name__} as f; f.settle_in(); time.sleep(0.001)"
    process = subprocess.Popen([sys.executable, "-c", f"{code}; os._exit(0)"], env=env)
    assert process.wait(60) == 0
    assert not list(Path("/dev/shm").glob(f"*faketime*_{process.pid}"))
