"""An error that may have followed an effect stops the run, whatever the framework makes of it."""

import asyncio
import itertools
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from case import Case, Declined, StoreIsAway, approvals, failing_commits, framework
from pydantic import ValidationError, validate_call

from resumegate import InDoubt


@dataclass
class Receipt:
    day: date
    amount: Decimal


async def test_a_lost_reply_waits_for_an_operator(streams):
    case = Case(streams, TimeoutError("no reply"))
    await case.is_held()
    key = await case.is_held()
    assert not case.told, case.told
    approvals.resolve(case.run, key, "found at the bank")
    await case.succeeds()
    assert len(case.keys) == 1
    assert "found at the bank" in case.told[0][0], case.told


async def test_so_does_an_error_that_the_framework_would_show_to_the_model(streams):
    @validate_call
    def book_refund(entry: int): ...

    try:
        book_refund("the bank's odd reply")
    except ValidationError as error:  # which frameworks take for an error in the arguments
        odd_reply = error
    for error in (odd_reply, TypeError("missing argument"), *framework.TELL_THE_MODEL):
        case = Case(streams, error)
        approvals.retry(case.run, await case.is_held())
        await case.succeeds()
        assert (case.keys, len(case.told)) == (case.keys[:1] * 2, 1), case.told


async def test_so_does_the_frameworks_own_timeout(streams):
    if streams and getattr(framework, "HAS_TIMEOUTS", False):
        case = Case(streams, timeout_s=0.5)
        await case.send()
        assert not case.told, case.told
        if case.keys:  # a busy machine can use up the time before the tool begins
            await case.is_held()
            assert len(case.keys) == 1


async def test_so_does_a_request_that_is_cancelled_during_the_call(streams):
    if streams:
        case = Case(streams)
        case.hangs, request = True, asyncio.ensure_future(case.send())
        await case.is_hanging.wait()
        request.cancel()
        await asyncio.wait([request])
        if not request.cancelled():
            raise request.result()
        await case.is_held()
        assert (case.paid, case.told) == ([250], [])


async def test_an_outage_of_the_gates_store_reaches_the_caller_and_not_the_model(streams):
    for commit in ("ask", "intent"):
        case = Case(streams)
        failing_commits[:] = [commit]
        await case.fails(StoreIsAway)
        assert (case.paid, case.told) == ([], []), commit
        await case.succeeds()
        assert case.paid == [250], commit


async def test_an_outage_just_after_the_call_does_not_repeat_it(streams):
    case = Case(streams)
    failing_commits[:] = ["receipt"]
    await case.send()
    assert not failing_commits
    await case.send()
    assert case.paid == [250] and all("refunded" in told[0] for told in case.told), case.told
    assert case.told or approvals.stalled()[case.run].doubts


async def test_the_error_of_a_tool_that_nobody_named_says_what_to_do(streams):
    error = await Case(streams, LookupError("no such order"), asks=False).fails(InDoubt)
    assert 'belongs in no_effect (see "Errors" in CHANGELOG.md)' in str(error)
    assert 'name it in read_only (see "Read-only tools" in CHANGELOG.md)' in str(error)


async def test_code_within_the_block_gets_an_ordinary_error(streams):
    case, caught = Case(streams, TimeoutError("no reply")), []
    await case.start()
    try:
        async with approvals.answer(case.run, case.questions[0], True):
            try:
                await case.rig.resume(True, None)
            except BaseException as error:
                caught.append(error)
    except InDoubt as error:
        caught.append(error)
    assert [type(error) for error in caught] == [InDoubt, InDoubt], caught
    assert isinstance(caught[0].__cause__, TimeoutError)


async def test_so_does_code_outside_any_block(streams):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    [error] = await asyncio.gather((await case.open()).start(), return_exceptions=True)
    assert isinstance(error, InDoubt), repr(error)
    listed = [doubt.key for status in approvals.stalled().values() for doubt in status.doubts]
    assert error.doubts[0].key == case.keys[0] and case.keys[0] in listed


async def test_an_idempotent_call_goes_again_under_its_key(streams):
    for error in (TimeoutError("no reply"), *framework.TELL_THE_MODEL):
        case = Case(streams, error, idempotent=["refund"])
        await case.fails(type(error))
        await case.succeeds()
        assert (case.keys, len(case.told)) == (case.keys[:1] * 2, 1), case.told


async def test_a_replayed_result_reads_like_the_first(streams):
    for result in (framework.RICH, Receipt(date(2026, 1, 2), Decimal("2.50")), {"b": 1, "a": None}):
        case = Case(streams, result, model_errors=1)
        assert await case.send()
        await case.succeeds()
        first, second = case.told
        assert (first, len(case.keys)) == (second, 1), case.told


async def test_a_call_that_needs_no_approval_is_not_repeated_under_a_new_id(streams):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    approvals.resolve(case.run, await case.is_held(), "refunded")
    await case.fails(InDoubt)
    assert (len(case.keys), case.told) == (1, [])


async def test_nor_when_the_model_fails_after_it(streams):
    case = Case(streams, asks=False, model_errors=1)
    assert await case.send()
    await case.fails(InDoubt)
    assert case.paid == [250]


async def test_an_error_without_effect_reaches_the_model(streams):
    for error in (Declined("no funds"), *framework.TELL_THE_MODEL):
        case = Case(streams, error, error, no_effect=type(error))
        await case.succeeds()
        assert len(case.told) == 1


async def test_bad_arguments_reach_the_model_and_are_no_result(streams):
    for asks, bad in itertools.product((False, True), ({}, {"amount": 250})):
        turns, identity = [[bad], [{"cents": 250}]], {"refund": lambda args: args["cents"]}
        case = Case(streams, turns=turns, asks=asks, identity=identity)
        while not case.told:
            await case.succeeds()
        assert case.paid == [250], case.told


async def test_an_identity_with_a_misspelt_argument_stops_the_run(streams):
    case = Case(streams, identity={"refund": lambda args: args["cnets"]})
    await case.fails(KeyError)
    assert (case.paid, case.told, len(case.pending())) == ([], [], 1)
