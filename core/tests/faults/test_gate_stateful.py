"""Random histories of answers, faults and operator calls, against what the ledger allows."""

import itertools
from contextlib import contextmanager, suppress

import pytest
from gate_rig import SAVERS, instrumented
from gate_workflows import TWO_QUESTION_SHAPES
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from resumegate import Refused, once

FAULTS = st.none() | st.integers(0, 12)


class Fuse:
    """After so many store operations and effects, every further one fails, as if it had died."""

    left = None

    def at(self, point):
        if self.left is not None and point != "read":
            self.left -= 1
            if self.left < 0:
                raise ConnectionError(point)

    @contextmanager
    def around(self, name):
        self.at(name)
        yield
        self.at(name)


def machine_for(site, client, fuse, paid):
    threads = itertools.count()

    class History(RuleBasedStateMachine):
        @initialize()
        def park(self):
            paid.clear()
            self.config = {"configurable": {"thread_id": next(threads)}}
            self.seen = client.start(self.config)
            self.accepted = {}

        def attempt(self, fault, call):
            fuse.left, succeeded = fault, False
            with suppress(Refused, ConnectionError):
                call()
                succeeded = True
            fuse.left = None
            return succeeded

        @rule(question=st.sampled_from(["q1", "q2"]), value=st.booleans(), fault=FAULTS)
        def answer(self, question, value, fault):
            ticket = self.seen.get(question, "0" * 32)
            if self.attempt(fault, lambda: client.answer(ticket, value, self.config)):
                assert self.accepted.setdefault(question, value) == value

        @rule(fault=FAULTS)
        def go_on(self, fault):
            self.attempt(fault, lambda: client.invoke(None, self.config))

        @rule()
        def let_time_pass(self):
            site.expire_leases()

        @rule(fault=FAULTS)
        def operate(self, fault):
            for doubt in client.status(self.config).doubts[:1]:
                if any(question == doubt.once for question, _ in paid):
                    self.attempt(fault, lambda k=doubt.key: client.resolve(self.config, 0, key=k))
                else:
                    self.attempt(fault, lambda: client.retry(self.config))

        @invariant()
        def each_payment_is_single_and_as_accepted(self):
            for question in client.status(self.config).questions:
                assert self.seen.setdefault(question.value, question.ticket) == question.ticket
            names = {ticket: question for question, ticket in self.seen.items()}
            for entry in client.answer_log(self.config):
                if entry.verdict == "accepted":
                    assert (
                        self.accepted.setdefault(names[entry.ticket], entry.answer) == entry.answer
                    )
            assert len(set(paid)) == len(paid)
            assert set(paid) <= set(self.accepted.items())

        def teardown(self):
            if not hasattr(self, "seen"):
                return
            site.expire_leases()
            for _ in range(4):
                self.each_payment_is_single_and_as_accepted()
                self.operate(None)
                self.go_on(None)
                for question in client.status(self.config).questions[:1]:
                    self.seen.setdefault(question.value, question.ticket)
                    self.answer(question.value, True, None)
                if client.state(self.config) == "finished":
                    break
            assert client.state(self.config) == "finished"
            assert sorted(paid) == sorted(self.accepted.items())
            assert len(paid) == 2

    return History


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("sqlite", "two-questions"), ("sqlite", "functional"), ("pg", "nested-parallel")],
)
def test_no_history_duplicates_loses_or_strands(make_site, kind, shape):
    site, fuse, paid = make_site(kind), Fuse(), []

    def pay(question, answer):
        return once(question, lambda key: paid.append((question, answer)))

    faults = {"saver_class": instrumented(SAVERS[kind], fuse.at), "around_store": fuse.around}
    with site.open(TWO_QUESTION_SHAPES[shape](pay), replay_safe=True, wait_s=0, **faults) as client:
        run_state_machine_as_test(
            machine_for(site, client, fuse, paid),
            settings=settings(
                max_examples=20,
                stateful_step_count=10,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
