"""Faults combined in ways that no named fault is."""

import pytest

from resumebench.analysis.rules.table import judge
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.faults.deploys import Deploy
from resumebench.orchestrator.faults.disks import FillDisk
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.failover import Failover
from resumebench.orchestrator.faults.schedule import (
    GoOn,
    Heal,
    Recover,
    RunTo,
    Send,
    StopAt,
    Strike,
    TakeOver,
)
from resumebench.orchestrator.faults.stores import CrashStore, Delay, DropConnections
from resumebench.orchestrator.faults.workers import Freeze, Kill, Raise
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.lab.run_trial import run_trial
from resumebench.orchestrator.workflow.bundled import APPROVAL, CrashCell


@pytest.fixture(scope="module")
def play(postgres):
    def run(*schedule, gate="none"):
        cell = CrashCell(workflow="approval", backend="postgres", gate=gate, lease_s=0.3)
        result = run_trial(lab, lambda _, crew, __: follow(schedule, crew, APPROVAL), cell)
        assert not result.failure
        return result.history

    with open_passing_lab([LocalHost()]) as lab:
        yield run


def landed(history):
    return [fault.name for fault in sorted(history.faults, key=lambda fault: fault.at_ns)]


def test_two_faults_share_a_link_even_as_the_first_users_of_a_store(play):
    history = play(Strike(Delay(2)), StopAt("after"), Strike(DropConnections()), Recover())
    assert landed(history) == ["Delay", "DropConnections"]
    assert judge(history).outcome == "duplicated"
    assert history.measures["schedule"] == [
        {"is": "Strike", "fault": {"is": "Delay", "round_trip_ms": 2}},
        {"is": "StopAt", "moment": "after"},
        {"is": "Strike", "fault": {"is": "DropConnections"}},
        {"is": "Recover"},
    ]


@pytest.mark.parametrize(("gate", "outcome"), [("none", "duplicated"), ("resumegate", "in_doubt")])
def test_the_store_crashes_under_a_frozen_owner(play, gate, outcome):
    faults = Strike(CrashStore()), Strike(Freeze())
    history = play(StopAt("after"), *faults, Heal(), Recover(), gate=gate)
    assert landed(history) == ["CrashStore", "Freeze", "SIGCONT"]
    assert judge(history).outcome == outcome


def test_a_frozen_owner_is_killed_after_a_takeover(play):
    history = play(StopAt("before"), Strike(Freeze()), TakeOver(), Strike(Kill()), Recover())
    assert landed(history) == ["Freeze", "SIGKILL"]
    assert judge(history).outcome == "once"


def test_a_fault_can_land_in_a_forced_write_order(play):
    history = play(RunTo("after pay", "behind"), Strike(Raise()), Recover())
    assert landed(history) == ["Raise"]
    assert judge(history).outcome == "duplicated"


def test_a_failover_overlaps_a_full_disk_and_a_crash(play):
    faults = Strike(FillDisk()), GoOn(), Strike(Failover()), Strike(CrashStore())
    history = play(StopAt("after"), *faults, Recover(), gate="resumegate")
    if history.unsupported:
        pytest.skip(history.unsupported)
    assert landed(history) == ["FillDisk", "Failover", "CrashStore", "promoted", "space freed"]
    assert judge(history).outcome == "once"


@pytest.mark.parametrize(("gate", "outcome"), [("none", "lost"), ("resumegate", "stranded")])
def test_a_deploy_renames_the_node_of_a_parked_run(play, gate, outcome):
    history = play(Send(1), Strike(Deploy(to="step_renamed")), Recover(), gate=gate)
    assert judge(history).outcome == outcome
    assert any("OtherGraph" in call.error for call in history.calls) == (gate == "resumegate")


def test_a_fault_with_nothing_to_hit_voids_the_trial(play):
    history = play(StopAt("after"), GoOn(), Strike(Raise()), Recover())
    assert (history.void, history.faults) == (
        "the worker stood at no point where it could raise",
        (),
    )
