"""The deployments of a service, and what is made of work that it does late."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from watching import wait_until

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.measures import Check
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote import activity
from resumebench.orchestrator.programs.service.overdue import Overdue
from resumebench.orchestrator.programs.service.pool import Pool
from resumebench.orchestrator.run import late_effects


class Deployments:
    """Stand-ins that are ready at once, and say that they took `start_s`."""

    def __init__(self, grows=True, start_s=0.01, room=99, to_come=0, only_one=False):
        self.made, self._lock = [], threading.Lock()
        self._start_s, self._room, self._only_one = start_s, room, only_one
        service = SimpleNamespace(replicas=2, recover_s=5)
        shared = SimpleNamespace(service=service, cores=2, trials_to_come=to_come)
        self.pool = Pool(shared, self._deploy, grows)
        self.pool.open_first()

    def _deploy(self, first):
        with self._lock:
            self.made.append(made := threading.Lock())
        if self._only_one and not first:
            raise BadInput("the port is taken")
        return SimpleNamespace(in_use=made, start_s=self._start_s, room_for_more=lambda: self._room)

    def run(self, trials, together=1):
        """Each keeps its deployment until that many have had one at once."""
        met, meeting = threading.Event(), []

        def trial(_):
            deployment = self.pool.take()
            assert deployment.in_use.acquire(blocking=False)
            meeting.append(deployment)
            if len(meeting) >= together:
                met.set()
            assert met.wait(60)
            deployment.in_use.release()
            self.pool.give_back(deployment)

        with ThreadPoolExecutor(trials) as threads:
            list(threads.map(trial, range(trials)))


@pytest.mark.parametrize(("keys", "most"), [({}, 8), ({"room": 3}, 3), ({"grows": False}, 1)])
def test_trials_never_share_a_deployment_and_get_no_more_than_the_bounds_allow(keys, most):
    deployments = Deployments(**keys)
    deployments.run(30, together=most)
    assert len(deployments.made) == most


def test_none_is_opened_that_would_be_ready_only_when_the_trials_are_over():
    deployments = Deployments(start_s=60)
    deployments.run(30)
    assert len(deployments.made) == 1


def test_they_are_opened_ahead_of_a_whole_check():
    deployments = Deployments(to_come=20)
    wait_until(lambda: len(deployments.made) == 8, "all are open")


def test_trials_take_turns_if_a_second_deployment_does_not_start():
    deployments = Deployments(only_one=True, to_come=20)
    deployments.run(30)
    assert len(deployments.made) <= 3


def test_a_trial_that_queues_is_let_go_when_the_run_ends():
    pool = Deployments(grows=False).pool
    pool.take()
    with ThreadPoolExecutor(1) as threads:
        queueing = threads.submit(pool.take)
        pool.close()
        with pytest.raises(InstrumentError):
            queueing.result(60)


def never_asked():
    raise AssertionError("an earlier watch has settled it")


def test_work_that_has_come_late_leaves_later_trials_unjudged_without_a_wait():
    overdue, now_s = Overdue(SimpleNamespace(recover_s=5)), time.monotonic()
    assert "Raise `recover_s`" in overdue.watch(now_s, now_s, lambda: True)
    assert "Raise `recover_s`" in overdue.watch(now_s, now_s, never_asked)


def test_a_watch_that_was_in_vain_is_not_kept_again():
    overdue, now_s = Overdue(SimpleNamespace(recover_s=5)), time.monotonic()
    assert not overdue.watch(now_s - 41, now_s - 41, lambda: False)
    assert not overdue.watch(now_s, now_s, never_asked)


def trial(cell, payments):
    run = f"c{cell}r0-1"
    where = {"run": run, "worker": "owner", "host": "local"}
    times = {"began_ns": 5, "ended_ns": 6, "state": State(status="finished")}
    look = Call(id=1, role="client", method="inspect", status="ok", **times, **where)
    paid = [Emission(step="pay", at_ns=n, **where) for n in range(payments)]
    dues = [Due(run=run, step="pay")]
    return TrialHistory(cell=cell, rep=0, runs=[run], dues=dues, calls=[look], emissions=paid)


def test_a_late_effect_leaves_its_own_probe_unjudged_and_hides_no_finding():
    history = [trial(0, payments=1), trial(1, payments=1), trial(2, payments=2)]
    strays = [f'POST /pay of run "c{cell}r0-1"' for cell in (2, 1, 1)]
    (amended,) = late_effects.unjudged(strays, history)
    assert amended.cell == 1 and Check.of(amended).unjudged.startswith("POST /pay came after")
    assert not list(late_effects.unjudged(strays, [*history, amended]))


def test_a_late_effect_of_no_probe_falls_to_the_control():
    history = [trial(0, payments=1), trial(1, payments=1)]
    (amended,) = late_effects.unjudged(['POST /pay of run "before the first"'], history)
    assert amended.cell == 0


@pytest.mark.skipif(not activity.CAN_SEE_THREADS, reason="needs /proc")
def test_a_service_is_not_at_rest_while_a_child_of_it_works():
    script = 'sh -c "echo up; while :; do :; done" & wait'
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, process_group=0) as parent:
        try:
            parent.stdout.readline()
            wait_until(lambda: activity.others_at_rest([parent.pid], lambda _: True), "it waits")
            assert not activity.others_at_rest([parent.pid])
        finally:
            os.killpg(parent.pid, signal.SIGKILL)
