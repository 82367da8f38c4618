"""A yes permits one call: the one that its question named, within its block."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from approvals_rig import ask, crash_after

from resumegate import (
    AlreadyAnswered,
    Approvals,
    InDoubt,
    NotPermitted,
    UnknownTicket,
    Unsupported,
    WrongState,
)
from resumegate.approvals import calling
from resumegate.approvals.asking import note_parked
from resumegate.approvals.holds import Wanted
from resumegate.engine.calls.options import CallOptions

REFUND = "refund", {"cents": 250}


@pytest.fixture
def refund(approvals, bank):
    def call(call_id="c1", run=None, name="refund", cents=250, **options):
        return approvals.once(
            run, call_id, bank.pay, name=name, details={"cents": cents}, **options
        )

    return call


@pytest.mark.parametrize(
    ("answer", "call", "why"),
    [
        (True, {"cents": 9000}, "not those that were approved"),
        (True, {"cents": 250.0}, "not those that were approved"),
        (True, {"name": "wire"}, "no answer permits it"),
        (True, {"cents": 900}, "not those that were approved"),  # The other question names this.
        (False, {}, "with a no"),
        (False, {"identity": "A-1"}, "with a no"),
        (False, {"name": "wire"}, "no answer permits it"),
    ],
)
def test_a_call_without_its_own_yes_is_not_made(approvals, bank, refund, answer, call, why):
    ask(approvals, permits=REFUND)
    ask(approvals, "q2", permits=("refund", {"cents": 900}))
    with pytest.raises(NotPermitted, match=why), approvals.answer("run", "q1", answer):
        refund(**call)
    assert (bank.paid, len(approvals.pending()), approvals.stalled()) == ([], 2, {})


def test_a_named_call_is_not_made_outside_its_block(approvals, bank, refund):
    ask(approvals, permits=REFUND)
    with pytest.raises(NotPermitted, match="not made within"):
        refund(run="run")
    with pytest.raises(NotPermitted, match="not made within"), approvals.turn("run"):
        refund()
    with approvals.answer("run", "q1", True):
        refund()
        later = contextvars.copy_context()
    with pytest.raises(Unsupported, match="after its block has ended"):
        later.run(refund, "c2")
    with pytest.raises(NotPermitted):
        later.run(refund, "c2", "run")
    assert len(bank.paid) == 1


def test_a_call_that_needs_no_approval_says_so_within_a_block(approvals, bank, refund):
    ask(approvals, permits=REFUND)
    refund("c0", "run", name="look up")
    with approvals.answer("run", "q1", False):
        with suppress(NotPermitted):
            refund()
        refund(name="apologise", needs_approval=False)
    assert [call.name for entry in approvals.audit("run") for call in entry.calls] == [
        "look up",
        "apologise",
    ]
    assert (len(bank.paid), approvals.status("run").state) == (2, "finished")


def test_the_permit_is_the_calls_identity(approvals, bank, refund):
    ask(approvals, "q1", "q2", permits=REFUND)
    with approvals.answer("run", "q1", True), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(refund, "abcd", ["run"] * 4)) == [{"receipt": 1}] * 4
    with approvals.answer("run", "q2", True):
        assert refund("a") == {"receipt": 2}


@pytest.mark.parametrize("permits", [REFUND, "refund"])
def test_one_yes_does_not_pay_two_identities(approvals, bank, refund, permits):
    ask(approvals, permits=permits)
    crash_after(approvals, lambda: refund(identity="A-1"))
    with pytest.raises(NotPermitted, match="used by another"), approvals.answer("run", "q1", True):
        refund(identity="A-2")
    assert len(bank.paid) == 1


def test_two_equal_permits_pay_twice_whatever_the_ids_become(approvals, bank, refund):
    ask(approvals, permits=[REFUND, REFUND])
    crash_after(approvals, lambda: refund("a"))
    with approvals.answer("run", "q1", True):
        assert [refund(each)["receipt"] for each in "baac"] == [2, 1, 1, 1]


def test_a_name_alone_permits_what_agrees_with_the_question(approvals, bank, refund):
    approvals.ask("run", "q1", {"cents": 250, "why": "late"}, permits="refund")
    with pytest.raises(NotPermitted), approvals.answer("run", "q1", True):
        refund(cents=9000)
    with pytest.raises(WrongState), approvals.answer("run", "q1", True):
        refund()
        approvals.once(None, "c2", bank.pay, name="refund", details={"order": "A-2"})
    assert len(bank.paid) == 1


def test_the_application_says_what_another_answer_means(approvals, bank, refund):
    ask(approvals, "q1", "q2", permits=REFUND, answer_type=str | int)
    with pytest.raises(NotPermitted, match="permits=True"), approvals.answer("run", "q1", "yes"):
        refund()
    with approvals.answer("run", "q1", "yes", permits=True):
        refund()
    with approvals.answer("run", "q2", 100, permits=("refund", {"cents": 100})):
        refund("c2", cents=100)
    assert [call.details["cents"] for entry in approvals.log("run") for call in entry.calls] == [
        250,
        100,
    ]


def test_a_turns_questions_are_answered_together(approvals, bank, refund):
    for question, cents in (("q1", 250), ("q2", 900), ("q3", 5)):
        ask(approvals, question, permits=("refund", {"cents": cents}))
    answers = {"q1": True, "q2": False, "q3": True}

    def handle(run, question, answer, error=None):
        with approvals.answer(run, question, answer):
            for cents in (250, 900, 5):
                with suppress(NotPermitted):
                    error or refund(cents, cents=cents)
                if error or (cents, len(bank.paid), len(tries)) == (250, 1, 0):
                    raise error or tries.append(1) or OSError

    tries = []
    with pytest.raises(UnknownTicket):
        handle("run", "q1", answers | {"q4": True})
    with pytest.raises(KeyError):
        handle("run", "q1", answers, KeyError)
    assert len(approvals.pending()) == 3
    with pytest.raises(OSError):
        handle("run", "q1", answers)
    assert (approvals.sweep(handle), approvals.pending(), len(bank.paid)) == ({}, [], 2)
    with pytest.raises(AlreadyAnswered):
        handle("run", "q2", True)


def test_an_unused_yes_is_listed_and_can_be_sent_again_or_withdrawn(approvals, bank, refund):
    ask(approvals, permits=REFUND)
    for _ in range(2):
        with approvals.answer("run", "q1", True):
            pass
        assert "'refund' has no result" in approvals.stalled()["run"].error
    approvals.withdraw("run", "q1")
    with approvals.answer("run", "q1", False):
        pass
    assert (approvals.stalled(), bank.paid) == ({}, [])


def test_only_an_answer_whose_sender_sees_the_error_is_given_back(approvals):
    def handle(run, question, answer):
        with approvals.answer(run, question, answer):
            raise PermissionError

    ask(approvals)
    with pytest.raises(PermissionError):
        handle("run", "q1", True)
    assert (approvals.status("run").state, approvals.log("run")[0].verdict) == (
        "parked",
        "given_back",
    )
    crash_after(approvals)
    assert approvals.sweep(handle)["run"].next == ("q1",)


def test_a_sweep_does_not_give_anew_a_yes_that_was_withdrawn_meanwhile(approvals, bank, refund):
    def handle(run, question, answer):
        approvals.withdraw(run, question)
        with approvals.answer(run, question, answer):
            refund()

    ask(approvals, permits=REFUND)
    crash_after(approvals)
    with ThreadPoolExecutor(1) as pool:
        approvals.sweep(lambda *answer: pool.submit(handle, *answer).result())
    assert (bank.paid, approvals.status("run").state) == ([], "parked")


def test_a_task_that_is_about_to_call_keeps_its_answer_from_being_given_back(approvals, bank):
    async def handle():
        with suppress(KeyError, InDoubt, NotPermitted):
            async with approvals.answer("run", "q1", True):
                task = asyncio.create_task(approvals.aonce(None, "c1", bank.pay))
                await asyncio.sleep(0)
                raise KeyError
        await asyncio.wait([task])

    ask(approvals)
    asyncio.run(handle())
    assert approvals.status("run").next == ("q1",)


def test_an_id_names_one_question_for_ever(approvals):
    ask(approvals, "q1", "q1", permits=REFUND)
    with pytest.raises(WrongState, match="something else"):
        ask(approvals, permits=("refund", {"cents": 9000}))
    with approvals.answer("run", "q1", False):
        pass
    ask(approvals, permits=REFUND)
    with pytest.raises(WrongState, match="something else"):
        approvals.ask("run", "q1", "Wire it?")
    assert approvals.pending() == []


@pytest.mark.parametrize("is_the_same", [True, False])
@pytest.mark.parametrize("after", ["a takeover", "a cancel"])
def test_a_question_about_a_call_that_was_made_unseen_is_held(
    approvals, bank, refund, after, is_the_same
):
    ask(approvals, permits=REFUND)
    crash_after(approvals, refund)
    if after == "a cancel":
        approvals.cancel("run")
    else:
        with approvals.answer("run", "q1", True):
            refund()
    ask(approvals, "q2", permits=REFUND)
    [doubt] = approvals.stalled()["run"].doubts
    with pytest.raises(InDoubt), approvals.answer("run", "q2", True):
        pytest.fail("entered")
    approvals.resolve("run", doubt.key, "as before") if is_the_same else approvals.retry(
        "run", doubt.key
    )
    with approvals.answer("run", "q2", True):
        assert refund("c2") == ("as before" if is_the_same else {"receipt": 2})
    assert approvals.stalled() == {}


def test_names_scope_runs_and_keys(store, bank):
    for name in ("shop", "payroll", None):
        ask(approvals := Approvals(store, name=name))
        with approvals.answer("run", "q1", True):
            approvals.once(None, "c1", bank.pay, identity="A-1", across_runs=True)
        assert [entry.thread_id for entry in approvals.audit()] == ["run"]
        approvals.close()
    assert len(set(bank.paid)) == 3


def parked(approvals, run, cents=250):
    """As an adapter asks, under an id that its model always uses."""
    permit = "refund", {"cents": cents}
    return approvals._block(note_parked(approvals._gate, "toy", run, "call_0", cents, permit, None))


def test_a_question_whose_run_was_not_known_is_found_by_its_id_and_taken_once(
    approvals, bank, refund
):
    def handle(run):
        with suppress(UnknownTicket), approvals.answer(run, "call_0", True):
            refund()

    parked(approvals, None), parked(approvals, "the framework's own id")
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(handle, "abcde"))
    assert (len(bank.paid), approvals.pending()) == (2, [])
    parked(approvals, None), parked(approvals, None, 9000)
    with (
        pytest.raises(UnknownTicket, match="cannot tell which"),
        approvals.answer("f", "call_0", True),
    ):
        pytest.fail("entered")


def test_an_id_that_a_framework_uses_again_gets_another_ticket_and_is_listed(
    approvals, bank, refund
):
    assert parked(approvals, "run") == parked(approvals, "run") == "call_0"
    with approvals.answer("run", "call_0", True):
        refund()
    ticket = parked(approvals, "run", 900)
    assert ticket in approvals.stalled()["run"].error
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "call_0", True):
        pytest.fail("a late duplicate approved the next question")
    with approvals.answer("run", ticket, True):
        refund(cents=900)
    parked(approvals, "run")
    assert (len(bank.paid), approvals.status("run").state) == (2, "in_doubt")


def test_a_call_that_follows_one_answer_takes_no_other_answers_permit(approvals, bank):
    ask(approvals, "yes", "no", permits="*")
    for question in ("yes", "no"):
        with approvals.answer("run", question, question == "yes"):
            pass
    wanted = Wanted("1", "call", CallOptions(), True, after="no")
    with pytest.raises(NotPermitted, match="with a no"):
        calling.once(approvals._gate, "run", wanted, bank.pay)
