"""What both gates do with questions and answers."""

import dataclasses
import enum
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import pytest
from gate_servers import wait_until
from gate_workflows import Bank

from resumegate import (
    AlreadyAnswered,
    Cancelled,
    Expired,
    InvalidAnswer,
    Refused,
    UnknownTicket,
    WrongState,
)


class Verdict(enum.Enum):
    APPROVE = "approve"


@dataclasses.dataclass
class Partial:
    cents: Decimal


def pays_and_then_fails_once(bank):
    save = Bank(ConnectionError())
    return lambda pay: (pay(bank), save())


def test_racing_answers_pay_once_and_the_log_names_each(open_desk):
    bank = Bank()
    desk = open_desk(lambda pay: pay(bank))
    ticket = desk.refund("run")

    def click(by):
        with suppress(AlreadyAnswered):
            desk.answer("run", ticket, by=by)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(click, "abcd"))
    log = desk.log("run")
    assert sorted(entry.verdict for entry in log) == ["AlreadyAnswered"] * 3 + ["accepted"]
    assert (sorted(entry.by for entry in log), len(bank.keys)) == (list("abcd"), 1)
    assert (desk.status("run").state, desk.stalled(), desk.pending()) == ("finished", {}, [])


def test_an_answer_to_nothing_or_of_another_type_uses_nothing_up(open_desk):
    desk = open_desk(lambda pay: pay(Bank()))
    ticket = desk.refund("run")
    with pytest.raises(UnknownTicket):
        desk.answer("run", "f" * 32)
    with pytest.raises(UnknownTicket):
        desk.answer("another run", ticket)
    for answer in ("no", {"approved": False}, [False], 1, None):
        with pytest.raises(InvalidAnswer, match="True or False"):
            desk.answer("run", ticket, answer)
    assert ([question.ticket for question in desk.pending()], desk.heard) == ([ticket], [])
    desk.answer("run", ticket, False)
    assert (desk.heard, desk.seen, desk.stalled()) == ([False], [], {})


def test_another_type_of_answer_is_checked_before_it_is_accepted(open_desk):
    desk = open_desk(lambda pay: pay(Bank()), {"answer_type": Literal["full", "half"]})
    ticket = desk.refund("run")
    for answer in ("Full", True):
        with pytest.raises(InvalidAnswer):
            desk.answer("run", ticket, answer)
    desk.answer("run", ticket, "half")
    assert [entry.verdict for entry in desk.log("run")] == ["InvalidAnswer"] * 2 + ["accepted"]


def test_only_the_same_answer_takes_a_run_over(open_desk):
    bank = Bank()
    desk = open_desk(pays_and_then_fails_once(bank), {"answer_type": Any})
    ticket = desk.refund("run")
    with pytest.raises(ConnectionError):
        desk.answer("run", ticket, {"ok": [True], "by": "ada"})
    for other in ({"ok": [1], "by": "ada"}, {"ok": (True,), "by": "ada"}, True):
        with pytest.raises(AlreadyAnswered):
            desk.answer("run", ticket, other)
    desk.answer("run", ticket, {"by": "ada", "ok": [True]})
    assert (len(bank.keys), desk.stalled()) == (1, {})


@pytest.mark.parametrize("answer", [Verdict.APPROVE, (Partial(Decimal("2.50")), {1: b"\xff"})])
def test_a_sweep_gives_an_answer_back_with_its_types(open_desk, answer):
    desk = open_desk(pays_and_then_fails_once(Bank()), {"answer_type": Any})
    with pytest.raises(ConnectionError):
        desk.answer("run", desk.refund("run"), answer)
    assert desk.sweep() == {}
    assert list(map(repr, desk.heard)) == [repr(answer)] * 2


def test_an_answer_that_could_not_be_given_back_is_refused(open_desk):
    desk = open_desk(lambda pay: pay(Bank()), {"answer_type": Any})
    ticket = desk.refund("run")
    with pytest.raises(TypeError, match="could not give this answer back"):
        desk.answer("run", ticket, object())
    assert desk.status("run").state == "parked"


def test_a_new_message_does_not_drop_an_accepted_yes(open_desk):
    class Crash(BaseException):
        pass

    bank, load = Bank(), Bank(Crash())
    desk = open_desk(lambda pay: (load(), pay(bank)))
    with pytest.raises(Crash):
        desk.approve("run")
    with pytest.raises(WrongState, match="accepted answer"):
        desk.new_message("run")
    assert list(desk.stalled()) == ["run"]
    assert (desk.sweep(), len(bank.keys)) == ({}, 1)
    desk.new_message("run")


def test_an_answer_is_withdrawn_only_before_a_call(open_desk):
    class Crash(BaseException):
        pass

    load = Bank(Crash())
    desk = open_desk(lambda pay: (load(), pay(Bank()), Bank(KeyError())()))
    ticket = desk.refund("run")
    with pytest.raises(Crash):
        desk.answer("run", ticket)
    desk.withdraw("run", ticket)
    assert ([question.ticket for question in desk.pending()], desk.sweep()) == ([ticket], {})
    with pytest.raises(KeyError):
        desk.answer("run", ticket)
    with pytest.raises(WrongState, match="cannot be withdrawn"):
        desk.withdraw("run", ticket)


def test_an_overdue_question_takes_no_answer_and_a_sweep_closes_it(open_desk):
    desk = open_desk(lambda pay: pay(Bank()), {"expires_s": 0.02})
    ticket = desk.refund("run")
    wait_until(lambda: desk.pending()[0].age_s > 0.02, "the question's end")
    for _ in range(2):
        with pytest.raises(Expired):
            desk.answer("run", ticket)
        assert desk.sweep() == {}
    assert (desk.heard, desk.pending(), desk.status("run").state) == ([False], [], "finished")
    assert "expired" in [entry.verdict for entry in desk.log("run")]


def test_a_cancel_closes_the_question_and_a_new_one_can_follow(open_desk):
    desk = open_desk(lambda pay: pay(Bank()))
    ticket = desk.refund("run")
    desk.cancel("run")
    with pytest.raises(Cancelled):
        desk.answer("run", ticket)
    assert (desk.status("run").state, desk.pending()) == ("cancelled", [])
    desk.approve("run")
    with pytest.raises(Refused):
        desk.answer("run", ticket)
    assert (len(desk.seen), desk.status("run").state) == (1, "finished")


def test_pending_pages_through_what_each_question_shows(open_desk):
    desk = open_desk(lambda pay: pay(Bank()))
    asked = {run: desk.refund(run, order=run) for run in ("a:1", "a:2", "b", "c")}
    desk.answer("b", asked.pop("b"))
    for size in (1, 2, 100):
        listed = []
        while page := desk.pending(size, after=listed[-1].cursor if listed else None):
            listed += page
        assert [(q.thread_id, q.ticket, q.value["order"]) for q in listed] == [
            (run, ticket, run) for run, ticket in asked.items()
        ]


def test_applications_that_share_a_database_keep_off_each_others_runs(open_desk):
    bank = Bank()
    shop = open_desk(pays_and_then_fails_once(bank), name="shop")
    payroll = open_desk(lambda pay: pay(bank), name="payroll")
    shop.refund("waiting")
    with pytest.raises(ConnectionError):
        shop.approve("run")
    assert (payroll.pending(), payroll.sweep(), payroll.prune(0), payroll.audit()) == (
        [],
        {},
        0,
        [],
    )
    assert (list(shop.stalled()), len(shop.pending()), payroll.heard) == (["run"], 1, [])
