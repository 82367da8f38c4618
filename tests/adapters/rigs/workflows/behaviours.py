"""What every workflow adapter must do: behaviours.py FRAMEWORK. It writes found.json.

A rig adds the cases of its own framework, as functions whose names begin with `test_`.
One with the name of a case here takes its place.
"""

import asyncio
import importlib
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from decimal import Decimal

from shop import BY_ORDER, LEDGER, MAIL, Declined, Stage, raises, refund, run_cases, wait

from resumegate import (
    AlreadyAnswered,
    InDoubt,
    NotPermitted,
    Refused,
    UnknownTicket,
    WrongState,
)
from resumegate.engine.fingerprints import key_of

rig = importlib.import_module(f"on_{sys.argv[1]}")
Shop = rig.Shop
HAS_EFFECTS = hasattr(Shop.adapter, "effect")


@dataclass
class Receipt:
    amount: Decimal


def test_a_yes_pays_once_and_leaves_nothing_open():
    for named in (None, [refund()]):
        shop = Shop(Stage([refund()], named))
        question = shop.ask()
        assert [each.thread_id for each in shop.approvals.pending()] == ["run"]
        assert shop.answer("run", question, True) is None
        with suppress(AlreadyAnswered):
            shop.answer("run", question, True)
        assert (shop.made, shop.approvals.pending(), shop.approvals.stalled()) == ([250], [], {})
        [call] = shop.approvals.log("run")[0].calls
        assert (call.details, call.key) == (refund()[1], shop.keys[0])


def test_runs_that_began_outside_a_block_can_be_answered():
    shop = Shop(Stage([refund()]))
    questions = {run: shop.ask(run, in_a_turn=False) for run in "ab"}
    for run, question in questions.items():
        shop.answer(run, question, True)
    assert (shop.made, shop.approvals.pending()) == ([250, 250], [])


def test_only_a_yes_permits():
    answers = [False, None, "no", "No.", "Yes, but only half", 1, {"approved": False}, "Yes."]
    for said in answers:
        shop = Shop(Stage([refund()]))
        shop.ask()
        with suppress(NotPermitted):
            shop.say(said)
        assert shop.made == [250] * (said == "Yes."), said


def test_a_yes_for_250_does_not_pay_9000():
    shop = Shop(Stage([refund(9000)], named=[refund(250)]), swallows=True)
    shop.ask()
    with raises(NotPermitted, "not those that were approved"):
        shop.say(True)
    assert shop.made == []


def test_a_yes_for_one_order_does_not_pay_another():
    shop = Shop(Stage([refund(order="B")], named=[refund(order="A")]), **BY_ORDER)
    shop.ask()
    with raises(NotPermitted, "not those that were approved"):
        shop.say(True)
    assert shop.made == []


def test_a_yes_permits_one_call_unless_it_names_more():
    both = [refund(1, "A"), refund(2, "B")]
    shop = Shop(Stage(both), **BY_ORDER)
    shop.ask()
    with raises(NotPermitted, "a yes permits one"):
        shop.say(True)
    assert (shop.made, bool(shop.approvals.stalled())) == ([1], shop.has_blocks)
    shop = Shop(Stage(both, named=both), **BY_ORDER)
    shop.ask()
    shop.say(True)
    assert (shop.made, shop.approvals.stalled()) == ([1, 2], {})


def test_another_questions_yes_does_not_undo_a_no():
    shop = Shop(Stage([], named=[refund()]), Stage([refund()]))
    shop.ask()
    shop.say(False)
    with suppress(NotPermitted):
        shop.say(True)
    assert shop.made == []


def test_an_earlier_yes_does_not_outlast_a_later_no():
    shop = Shop(Stage([]), Stage([refund()]))
    shop.ask()
    shop.say(True)
    with suppress(NotPermitted):
        shop.say(False)
    assert shop.made == []


def test_a_call_before_any_question_is_refused_unless_it_needs_no_approval():
    shop = Shop(Stage([MAIL, refund()], asks=False))
    with raises(NotPermitted) if HAS_EFFECTS else nullcontext():  # A model is told to ask.
        shop.ask()
    assert shop.made == ["Sorry."]


def test_a_mail_after_a_no():
    shop = Shop(Stage([MAIL], named=[refund()]))
    shop.ask()
    shop.say(False)
    assert (shop.made, shop.approvals.stalled()) == (["Sorry."], {})


def test_a_lost_reply_waits_for_an_operator_even_if_it_is_caught():
    shop = Shop(Stage([refund(), MAIL]), swallows=True)
    shop.ask()
    shop.errors.append(TimeoutError("no reply"))
    for _ in range(2):
        with raises(InDoubt):
            shop.say(True)
    [doubt] = shop.approvals.stalled()["run"].doubts
    assert (doubt.details, doubt.key, shop.made) == (refund()[1], shop.keys[0], [250])
    shop.approvals.resolve("run", doubt.key, "found")
    shop.go_on()
    assert (shop.made, shop.waiting("run"), "found" in shop.told) == ([250, "Sorry."], [], True)


def test_an_idempotent_call_is_made_again_under_its_key():
    shop = Shop(Stage([refund()], named=[refund()]), idempotent=True)
    shop.ask()
    shop.errors.append(TimeoutError("no reply"))
    with raises((TimeoutError, RuntimeError)):
        shop.say(True)
    shop.go_on()
    assert (shop.made, len(set(shop.keys)), shop.approvals.stalled()) == ([250, 250], 1, {})


def test_an_mcp_call_needs_a_yes_sends_its_key_and_its_error_leaves_a_doubt():
    shop = Shop(Stage([("refund", {"order": 1})]))
    shop.use_the_mcp_bank()
    shop.ask("no"), shop.ask("yes")
    with suppress(NotPermitted):
        shop.say(False, "no")
    shop.say(True, "yes")
    shop.stages[0].calls = [("refund", {"order": 2})]
    shop.ask()
    for _ in range(2):
        with raises(InDoubt):
            shop.say(True)
    [doubt] = shop.approvals.status("run").doubts
    [paid] = shop.approvals.log("yes")[0].calls
    assert LEDGER.read_text().split() == ["1", paid.key, "2", doubt.key]


def test_no_effect_takes_a_predicate():
    shop = Shop(Stage([refund()]), no_effect=lambda error: "no funds" in str(error))
    shop.ask("a"), shop.ask("b")
    shop.errors += [Declined("no funds"), Declined("who knows")]
    assert shop.say(True, "a") is None
    with raises(InDoubt):
        shop.say(True, "b")
    assert list(shop.approvals.stalled()) == ["b"]


def test_an_identity_across_runs():
    shop = Shop(Stage([refund()], named=[refund()]), across_runs=True, **BY_ORDER)
    for run in "ab":
        shop.ask(run)
        shop.say(True, run)
    assert (shop.made, shop.told[-2:], shop.approvals.stalled()) == ([250], ["refunded"] * 2, {})


def test_a_failed_save_repeats_no_call_and_leaves_no_second_question():
    shop = Shop(Stage([MAIL, refund()]), Stage([]))
    question = shop.ask()
    shop.failed_saves.append(OSError("the disk is full"))
    with raises(OSError):
        shop.answer("run", question, True)
    shop.go_on()
    assert (shop.made, len(shop.approvals.pending())) == (["Sorry.", 250], 1)
    assert (shop.say(True), shop.approvals.pending()) == (None, [])


def test_a_question_that_the_gate_does_not_know_takes_one_step():
    """As one that was parked before the upgrade, or before the gate was added."""
    before, shop = Shop(Stage([refund()])), Shop(Stage([refund()]))
    question, shop.stored = before.ask(), before.stored
    if shop.has_blocks:
        with raises(UnknownTicket, "CHANGELOG"):
            shop.say(True)
        shop.approvals.ask("run", question, "Refund it?", permits="refund")
    else:
        assert shop.say(True) and not shop.made
    assert (shop.say(True), shop.made) == (None, [250])


def test_a_call_is_stored_under_the_id_that_every_release_gives_it():
    shop = Shop(Stage([refund()]))
    question = shop.ask()
    shop.say(True)
    gate = shop.approvals._gate
    [receipt] = gate.store.block(gate.tables.receipts("run"))
    stored, call_id = (
        (receipt.key, "effect") if HAS_EFFECTS else (receipt.slot, f"after {question}")
    )
    assert stored == key_of("run", "refund", "call", call_id)


if HAS_EFFECTS:

    def test_a_result_comes_back_with_its_types_or_not_at_all():
        for result in (Receipt(Decimal("2.50")), ("re_1", {1}), object()):
            shop = Shop(Stage([refund(), refund()]))
            shop.result = result
            shop.ask()
            with raises(InDoubt) if type(result) is object else nullcontext():
                shop.say(True)
                assert shop.told == [result, result]
            assert shop.made == [250]

    def test_a_call_that_a_timeout_cuts_short_stops_the_run():
        shop = Shop(Stage([("patient", {}), MAIL]), swallows=True)

        @shop.adapter.effect(shop.approvals)
        async def slow():
            shop.made.append("slow")
            asyncio.current_task().cancel()  # As `wait_for` does.
            await asyncio.sleep(0)

        async def patient():
            with suppress(asyncio.CancelledError):
                await asyncio.create_task(slow())

        shop.functions["patient"] = lambda: wait(patient())
        shop.ask()
        with raises(InDoubt):
            shop.say(True)
        assert (shop.made, list(shop.approvals.stalled())) == (["slow"], ["run"])
        assert shop.waiting("run")

    def test_a_second_yes_to_the_same_call_is_not_reported_as_paid():
        shop = Shop(*[Stage([refund()], named=[refund()])] * 2)
        shop.ask()
        shop.say(True)
        with raises(WrongState, "give it an identity"):
            shop.say(True)
        assert (shop.made, shop.told) == ([250], ["refunded"])

    def test_other_arguments_than_the_first_stop_the_run():
        shop = Shop(Stage([refund(1)]), Stage([refund(2)]))
        shop.ask()
        shop.say(True)
        with raises(Refused, "other details"):
            shop.say(True)
        assert shop.made == [1]


run_cases(globals() | vars(rig))
