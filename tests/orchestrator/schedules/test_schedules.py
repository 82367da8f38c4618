"""Faults combined in ways that no named fault is."""

import pytest

from resumebench.analysis.measures import Disturbances
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import REPLIED, Moment, Schedule, Step
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kill import KillCell
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.programs.bundled import APPROVAL
from resumebench.orchestrator.schedules.interpreter import follow

BEFORE, AFTER = Moment.BEFORE, Moment.AFTER


@pytest.fixture(scope="module")
def play(postgres):
    def run(*steps, gate="none"):
        cell = KillCell(workflow="approval", backend="postgres", gate=gate, lease_s=0.3)
        schedule = Schedule.of(*steps)
        result = run_trial(lab, lambda _, crew, __: follow(schedule, crew, APPROVAL), cell)
        assert not result.failure
        assert Schedule(**Disturbances.of(result.history).schedule) == schedule
        return result.history

    with open_passing_lab([LocalHost()]) as lab:
        yield run


def landed(history):
    return [fault.name for fault in sorted(history.faults, key=lambda fault: fault.at_ns)]


def test_two_faults_share_a_link_even_as_the_first_users_of_a_store(play):
    slow = Step(at="before s1", fault="slow_link", settings={"round_trip_ms": 2}, lasts=1)
    history = play(slow, Step(at=AFTER, fault="drop_connections"))
    assert landed(history) == ["slow_link", "drop_connections"]
    assert judge(history).outcome == "duplicated"


@pytest.mark.parametrize(("gate", "outcome"), [("none", "duplicated"), ("resumegate", "in_doubt")])
def test_the_store_crashes_under_a_frozen_owner(play, gate, outcome):
    freeze, crash = Step(at=AFTER, fault="freeze", lasts=1), Step(at=AFTER, fault="postgres_crash")
    history = play(freeze, crash.model_copy(update={"stays": True}), gate=gate)
    assert landed(history) == ["freeze", "postgres_crash", "SIGCONT"]
    assert judge(history).outcome == outcome


def test_a_frozen_owner_is_killed_after_a_takeover(play):
    history = play(
        Step(at=BEFORE, fault="freeze", lasts=2), Step(host=1), Step(at=BEFORE, fault="kill")
    )
    assert landed(history) == ["freeze", "SIGKILL"]
    assert judge(history).outcome == "once"


def test_a_fault_can_land_in_a_forced_write_order(play):
    history = play(Step(request=1, at="after pay", order="behind", fault="raise"))
    assert landed(history) == ["raise"]
    assert judge(history).outcome == "duplicated"


def test_a_crash_follows_a_failover_and_a_full_disk(play):
    history = play(
        Step(at="before s1", fault="failover_sync", for_s=1),
        Step(at=AFTER, host=1, fault="disk_full"),
        Step(request=1, at=REPLIED, host=2, fault="postgres_crash"),
        gate="resumegate",
    )
    if history.unsupported:
        pytest.skip(history.unsupported)
    assert landed(history) == [
        "failover_sync",
        "promoted",
        "disk_full",
        "space freed",
        "postgres_crash",
    ]
    assert judge(history).outcome in ("once", "in_doubt")


@pytest.mark.parametrize(("gate", "outcome"), [("none", "lost"), ("resumegate", "stranded")])
def test_a_deploy_renames_the_node_of_a_parked_run(play, gate, outcome):
    deploy = Step(at=REPLIED, fault="deploy", settings={"to": "step_renamed"}, for_s=0)
    history = play(deploy, gate=gate)
    assert judge(history).outcome == outcome
    assert any("OtherGraph" in call.error for call in history.calls) == (gate == "resumegate")


def test_a_fault_with_nothing_to_hit_voids_the_trial(play):
    history = play(Step(at=REPLIED, fault="raise"))
    assert (history.void, history.faults) == (
        "the worker stood at no point where it could raise",
        (),
    )
