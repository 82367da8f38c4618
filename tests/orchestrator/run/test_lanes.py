"""Trials share a machine's cores, and never a core, a store or a server."""

import os
import random
import signal
from pathlib import Path

import pytest

from resumebench.hosts.remote.agent import limits
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan import cores
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.plan.slots import plan
from resumebench.orchestrator.run import lanes
from resumebench.orchestrator.run.lane import Reply

TESTS = Path(__file__).parents[2]
TOY = str(TESTS / "toy_subject.py")


def slots_of(reps=5000, **keys):
    return plan(parse_scenario(keys, "", "").cells, reps, 0)


@pytest.mark.parametrize(
    ("keys", "count", "expected"),
    [
        ({"kind": "race", "racers": 2}, 16, 5),
        ({"kind": "race", "racers": 2, "backend": "postgres"}, 16, 3),
        ({"kind": "race", "racers": [2, 16]}, 16, 5),
        ({"kind": "race", "racers": 8}, 16, 1),
        ({"kind": "race", "racers": 1}, 2, 1),
        ({"kind": "race", "racers": 2, "reps": 10}, 16, 1),  # over before a lane has started
        ({"kind": "race", "gate": ["none", str(TESTS.parent / "examples/own_gate.py")]}, 64, 1),
        ({"kind": "kill"}, 8, 4),
        ({"kind": "fault", "fault": "kill_winner", "backend": "postgres"}, 16, 2),
        ({"kind": "fault", "fault": "postgres_crash", "backend": "postgres"}, 64, 1),
        *(({"kind": kind}, 64, 1) for kind in ("overhead", "window", "growth", "load", "chaos")),
    ],
)
def test_how_many_lanes_a_run_gets(keys, count, expected):
    assert cores.lanes_for(slots_of(**keys), count, memory_gb=64) == expected


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, 5), ({"racers": [2, 16]}, 2), ({"subject": ["dbos", TOY]}, 2)]
)
def test_lanes_fit_in_memory(keys, expected):
    slots = slots_of(**{"kind": "race", "racers": 2} | keys)
    assert cores.lanes_for(slots, 64, memory_gb=4) == expected


@pytest.mark.parametrize("seed", range(10))
def test_the_trials_under_way_never_need_more_cores_than_there_are(monkeypatch, seed):
    draw, under_way, most = random.Random(seed), {}, []
    count, slots = draw.randint(6, 24), slots_of(5, kind="race", racers=[1, 2, 4, 8, 32])
    cells = {slot.index: slot.cell for slot in slots}

    class Lane:
        def send(self, request):
            assert self not in under_way
            under_way[self] = cells[request[0]].racers + 1
            assert len(under_way) == 1 or sum(under_way.values()) <= count
            most.append(len(under_way))

    def replies(running):
        for one in draw.sample(running, draw.randint(0, len(running))):
            del under_way[one]
            yield one, Reply("result")

    monkeypatch.setattr(lanes, "_replies", replies)
    ran = lanes.in_lanes(slots, [Lane() for _ in range(4)], count, lambda slot: slot.rep != 3)
    assert sorted((s.index, s.rep) for s, _ in ran) == sorted(
        (s.index, s.rep) for s in slots if s.rep != 3
    )
    assert max(most) > 1


@pytest.fixture
def started(monkeypatch):
    """On a machine with room for two races of two. Gives the lanes that a run starts."""
    monkeypatch.setattr(limits, "whole_cores", lambda: 6)
    monkeypatch.setattr(cores, "_WORTH_A_LANE_MS", 1)
    found, begin = [], lanes.Lane.__init__

    def noted(self, *args):
        begin(self, *args)
        found.append(self)

    monkeypatch.setattr(lanes.Lane, "__init__", noted)
    return found


RACE = {"kind": "race", "subject": TOY, "racers": 2, "node_ms": 40, "reps": 6}


def test_lanes_run_each_trial_once(measure, started):
    result = measure(**RACE)
    assert sorted(trial.rep for trial in result["run"].history) == list(range(6))
    assert all(
        t.side_by_side and t.machine in result["run"].manifest.machines
        for t in result["run"].history
    )
    assert result["cells"][0]["verdict"] == "held"
    assert [one.process.returncode is not None for one in started] == [True, True]


def test_an_effect_that_strays_in_a_lane_fails_the_run(measure, started, toy):
    result = measure(failing=True, **RACE | {"subject": toy("strays")})
    assert (len(started), result["cells"][0]["verdict"]) == (2, "inconclusive")
    assert "when no trial was under way" in result["failures"][0]


@pytest.mark.parametrize(
    "settings", [{"serial": True}, {"hosts": [LocalHost("a"), LocalHost("b")]}]
)
def test_no_lanes(measure, started, settings):
    assert not any(trial.side_by_side for trial in measure(settings, **RACE)["run"].history)
    assert not started


def test_a_lane_that_dies_stops_the_run_and_costs_no_finished_trial(measure, started, monkeypatch):
    send = lanes.Lane.send

    def fatal(self, request):
        if request == (0, 4):
            os.kill(self.process.pid, signal.SIGKILL)
        send(self, request)

    monkeypatch.setattr(lanes.Lane, "send", fatal)
    result = measure(failing=True, **RACE)
    assert "which ran trials beside others, ended" in result["failures"][0]
    reps = {trial.rep for trial in result["run"].history}
    assert len(reps) >= 3
    assert 4 not in reps
    assert all(one.process.returncode is not None for one in started)


@pytest.mark.parametrize(("racers", "expected"), [(2, ["ab", "cd", "ae"]), (5, ["abcde"] * 3)])
def test_races_rotate_over_hosts_that_outnumber_their_racers(measure, racers, expected):
    hosts = [LocalHost(name) for name in "abcde"]
    result = measure({"hosts": hosts}, kind="race", subject=TOY, racers=racers, reps=3)
    used = [
        "".join(sorted(call.host for call in t.calls_as("racer"))) for t in result["run"].history
    ]
    assert used == expected
