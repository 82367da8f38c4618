"""What both gates do with calls, their errors, their keys and their results."""

import datetime
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from desks import opening
from gate_workflows import Bank, Declined

from resumegate import InDoubt, LeaseLost, Lookup, Refused, WrongState


def catching(bank, **options):
    def work(pay):
        with suppress(OSError, ValueError, Declined):
            pay(bank, **options)

    return work


@pytest.mark.parametrize("error", [OSError("HTTP 500"), json.JSONDecodeError("", "<html>", 0)])
def test_any_error_leaves_a_doubt_that_outlives_a_cancel(open_desk, error):
    bank = Bank(error)
    desk = open_desk(catching(bank))
    with suppress(InDoubt):
        desk.approve("run")
    with suppress(WrongState):
        desk.cancel("run")
    with pytest.raises(InDoubt):
        desk.approve("run")
    assert [doubt.key for doubt in desk.sweep()["run"].doubts] == bank.keys
    assert desk.prune(0) == 0


@pytest.mark.parametrize("no_effect", [Declined, lambda error: error.args == (402,)])
def test_a_decline_leaves_nothing_and_the_next_yes_gets_a_new_key(open_desk, no_effect):
    bank = Bank(Declined(402))
    desk = open_desk(catching(bank, no_effect=no_effect, identity="A-1", idempotent=True))
    for _ in range(3):
        desk.approve("run")
        assert desk.stalled() == {}
    assert len(bank.keys) == len(set(bank.keys)) == 2


@pytest.mark.parametrize("happened", [True, False])
def test_an_operator_settles_a_doubt_and_a_retry_keeps_the_key(open_desk, happened):
    bank = Bank(TimeoutError())
    desk = open_desk(lambda pay: pay(bank))
    with pytest.raises(TimeoutError):
        desk.approve("run")
    assert (list(desk.sweep()), desk.doubt("run").details) == (["run"], {"cents": 250})
    with pytest.raises(WrongState, match=bank.keys[0]):
        desk.retry("run", "no such key")
    desk.resolve("run", bank.keys[0], "found") if happened else desk.retry("run", bank.keys[0])
    assert (desk.sweep(), desk.seen) == ({}, ["found" if happened else bank.keys[0]])
    assert bank.keys == bank.keys[:1] * (2 - happened)


def test_a_lookup_settles_a_doubt(open_desk):
    bank = Bank(TimeoutError())
    lookups = {"refund": Lookup(lambda key: key in bank.keys and "found")}
    desk = open_desk(lambda pay: pay(bank), lookups=lookups)
    with pytest.raises(TimeoutError):
        desk.approve("run")
    assert (desk.sweep(), desk.seen, len(bank.keys)) == ({}, ["found"], 1)


def test_a_key_is_trusted_for_a_time_that_counts_from_its_first_use(open_desk):
    bank = Bank(*[TimeoutError()] * 3)
    desk = open_desk(lambda pay: pay(bank, idempotent=True), key_ttl_s=1000)
    with pytest.raises(TimeoutError):
        desk.approve("run")
    for _ in range(2):
        desk.age_calls(600)
        left = desk.sweep()
    assert (left["run"].state, len(bank.keys)) == ("in_doubt", 2)
    desk.retry("run", bank.keys[0])  # The operator's word begins the key's time anew.
    assert (list(desk.sweep()), desk.status("run").state) == (["run"], "interrupted")
    assert len(set(bank.keys)) == 1


def test_keys_differ_between_stores(desk_class, make_site):
    bank = Bank()
    for site in (make_site("sqlite"), make_site("sqlite"), make_site("pg")):
        with opening(desk_class, site) as open_desk:
            open_desk(lambda pay: pay(bank, identity="A-1")).approve("run")
    assert len(set(bank.keys)) == 3


def test_a_renamed_call_does_not_begin_beside_its_open_self(open_desk):
    bank, names = Bank(TimeoutError()), iter(["refund", "refund_order"])
    desk = open_desk(lambda pay: pay(bank, next(names), idempotent=True))
    with pytest.raises(TimeoutError):
        desk.approve("run")
    assert [doubt.key for doubt in desk.sweep()["run"].doubts] == bank.keys


def test_a_result_is_replayed_with_its_types(open_desk):
    result = {"owed": Decimal("0.00"), "on": datetime.date(2027, 1, 2), "ids": (1, {2})}
    bank, save = Bank(result=result), Bank(ConnectionError())
    desk = open_desk(lambda pay: (pay(bank), save()))
    with pytest.raises(ConnectionError):
        desk.approve("run")
    assert (desk.sweep(), list(map(repr, desk.seen))) == ({}, [repr(result)] * 2)


def test_a_result_that_cannot_be_replayed_as_it_was_waits_for_an_operator(open_desk):
    bank, save = Bank(result=threading.Event()), Bank(ConnectionError())
    desk = open_desk(lambda pay: (pay(bank), save()))
    with pytest.raises(ConnectionError):
        desk.approve("run")
    assert "it was made" in desk.sweep()["run"].doubts[0].reason
    desk.resolve("run", bank.keys[0], "by hand")
    assert (desk.sweep(), desk.seen[1:], len(bank.keys)) == ({}, ["by hand"], 1)


@pytest.mark.parametrize("pruned", [False, True])
def test_an_identity_with_other_details_stops_the_run(open_desk, pruned):
    bank = Bank()
    desk = open_desk(
        lambda pay: pay(lambda key: bank(key) and None, identity="A-1"), not_binding=["why"]
    )
    desk.approve("run", why="late")
    assert desk.prune(0 if pruned else 60) == pruned
    desk.approve("run", why="very late")
    with pytest.raises(WrongState, match="the whole value" if pruned else "'cents'"):
        desk.approve("run", cents=9000)
    assert (len(bank.keys), len(desk.seen)) == (1, 2)


def test_an_identity_across_runs_is_paid_once_by_racing_runs(open_desk):
    bank = Bank()
    desk = open_desk(lambda pay: pay(bank, identity="A-1", across_runs=True))
    tickets = {run: desk.refund(run) for run in "abcd"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(desk.answer, tickets, tickets.values()))
    assert (desk.seen, desk.stalled()) == (bank.keys * 4, {})
    with pytest.raises(WrongState, match="other details"):
        desk.approve("e", cents=9000)
    for run in tickets:
        desk.forget(run)
    with pytest.raises(Refused, match="forgotten"):
        desk.approve("f")
    assert len(bank.keys) == 1


def test_a_doubt_on_one_run_holds_the_same_identity_on_another(open_desk):
    bank = Bank(TimeoutError())
    desk = open_desk(lambda pay: pay(bank, identity="A-1", across_runs=True))
    with pytest.raises(TimeoutError):
        desk.approve("first")
    ticket = desk.refund("second")
    with pytest.raises(InDoubt, match="'first'"):
        desk.answer("second", ticket)
    desk.retry("first", bank.keys[0])
    desk.answer("second", ticket)
    assert (desk.sweep(), desk.seen, len(bank.keys)) == ({}, bank.keys[1:] * 2, 2)


def test_a_call_that_hangs_is_listed_while_its_worker_lives(open_desk):
    begun, may_end = threading.Event(), threading.Event()
    desk = open_desk(lambda pay: pay(lambda key: begun.set() or may_end.wait(60)))
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(desk.approve, "run")
        assert begun.wait(60) and desk.stalled() == {}
        desk.age_calls(601)
        status = desk.sweep()["run"]
        assert (status.state, status.doubts[0].once) == ("running", "refund")
        desk.cancel("run")
        may_end.set()
        assert isinstance(worker.exception(60), LeaseLost)
    assert desk.doubt("run").once == "refund"
