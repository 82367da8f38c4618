"""Tries to make an adapter pay twice. Runs in the framework's environment: cases.py SUBJECT.

Each rig has the layers that its framework's users add, which retry a tool or hide its errors. Its
`approve` always resumes from the parked state, as a worker does whose predecessor saved nothing.
"""

import asyncio
import importlib
import json
import sys
import traceback
import uuid
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from pydantic import ValidationError, validate_call

from resumegate import Approvals, InDoubt, current_call
from resumegate.approvals.halts import Halt

framework = importlib.import_module(f"rig_{sys.argv[1].replace('-', '_')}")
approvals = Approvals("approvals.db", wait_s=5)
_HANG_S = 240


class Declined(Exception):
    pass


@dataclass
class Receipt:
    day: date
    amount: Decimal


class Case:
    """`endings` say what the tool does after paying, in turn: an error to raise, or a result."""

    def __init__(self, streams, *endings, proposals=({"cents": 250},), **options):
        self.run, self.streams, self.endings = uuid.uuid4().hex, streams, list(endings)
        self.proposals, self.model_errors = proposals, options.pop("model_errors", 0)
        self.asks, self.timeout_s = options.pop("asks", True), options.pop("timeout_s", None)
        self.names, self.options = options.pop("names", ["refund"]), options
        self.keys, self.told = [], []

        def refund(cents: int):
            """Refund an order."""
            self.keys.append(current_call().key)
            ending = self.endings.pop(0) if self.endings else "refunded"
            if isinstance(ending, Exception):
                raise ending
            return ending

        async def arefund(cents: int):
            """Refund an order."""
            result = refund(cents)
            await asyncio.sleep(_HANG_S if self.timeout_s else 0)
            return result

        arefund.__name__ = arefund.__qualname__ = "refund"
        self.tool = arefund if streams else refund

    def guarding(self, adapter, *agent):
        return adapter(*agent, approvals, self.names, **self.options)

    def decide(self, told):
        if not told:
            return [(f"call_{uuid.uuid4().hex}", "refund", dict(args)) for args in self.proposals]
        self.told.append(told)
        if len(self.told) <= self.model_errors:
            raise RuntimeError("the model is down")
        return []

    async def send(self):
        """Returns the error, if the answer's block raised one."""
        try:
            if not hasattr(self, "rig"):
                self.rig = framework.Rig(self)
                if self.asks:
                    await self.rig.start()
            async with approvals.answer(self.run, "question", True):
                await (self.rig.approve() if self.asks else self.rig.start())
        except Exception as error:
            return error
        return None

    async def succeeds(self):
        if error := await self.send():
            raise error

    async def is_held(self):
        if not isinstance(error := await self.send(), InDoubt):
            raise AssertionError(f"not held: {error!r}, {self.keys}, {self.told}") from error
        [doubt] = approvals.status(self.run).doubts
        assert (doubt.once, doubt.details, doubt.key) == ("refund", {"cents": 250}, self.keys[0])
        return doubt.key


async def a_lost_reply_waits_for_an_operator(streams):
    case = Case(streams, TimeoutError("no reply"))
    await case.is_held()
    key = await case.is_held()
    assert not case.told, case.told
    approvals.resolve(case.run, key, "found at the bank")
    await case.succeeds()
    assert len(case.keys) == 1
    assert "found at the bank" in case.told[0][0], case.told


async def any_other_error_does_too(streams):
    @validate_call
    def book_refund(entry: int): ...

    try:
        book_refund("the bank's odd reply")
    except ValidationError as error:  # which frameworks take for an error in the arguments
        case = Case(streams, error)
    approvals.retry(case.run, await case.is_held())
    await case.succeeds()
    assert len(case.keys) == 2
    assert len(case.told) == 1, case.told


async def the_frameworks_own_timeout_does_too(streams):
    if streams and getattr(framework, "HAS_TIMEOUTS", False):
        case = Case(streams, timeout_s=0.5)
        await case.send()
        assert not case.told, case.told
        if case.keys:  # a busy machine can use up the time before the tool begins
            await case.is_held()
            assert len(case.keys) == 1


async def an_idempotent_call_goes_again_under_its_key(streams):
    case = Case(streams, TimeoutError("no reply"), idempotent=["refund"])
    assert isinstance(error := await case.send(), TimeoutError), repr(error)
    await case.succeeds()
    assert case.keys == case.keys[:1] * 2
    assert len(case.told) == 1, case.told


async def a_replayed_result_reads_like_the_first(streams):
    for result in (framework.RICH, Receipt(date(2026, 1, 2), Decimal("2.50")), {"b": 1, "a": None}):
        case = Case(streams, result, model_errors=1)
        assert await case.send()
        await case.succeeds()
        first, second = case.told
        assert (first, len(case.keys)) == (second, 1), case.told


async def parallel_calls_are_each_made_once(streams):
    case = Case(streams, proposals=[{"cents": 250}] * 2 + [{"cents": 1}], model_errors=1)
    assert await case.send()
    await case.succeeds()
    assert len(case.keys) == len(set(case.keys)) == 3, case.keys


async def a_call_that_needs_no_approval_is_not_repeated_under_a_new_id(streams):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    approvals.resolve(case.run, await case.is_held(), "refunded")
    assert isinstance(error := await case.send(), InDoubt), repr(error)
    assert (len(case.keys), case.told) == (1, [])


async def an_error_without_effect_reaches_the_model(streams):
    case = Case(streams, Declined("no funds"), Declined("no funds"), no_effect=Declined)
    await case.succeeds()
    assert len(case.told) == 1


async def bad_arguments_reach_the_model(streams):
    case = Case(streams, proposals=[{}], asks=False)
    await case.succeeds()
    assert (case.keys, len(case.told)) == ([], 1)


async def a_misspelt_name_is_an_error(streams):
    case = Case(streams, names=["refnud"])
    assert "Did you mean 'refund'?" in str(error := await case.send()), repr(error)
    assert not case.keys


async def a_call_outside_a_block_does_not_run(streams):
    case, said = Case(streams), ""
    await (rig := framework.Rig(case)).start()
    try:
        await rig.approve()
    except (Halt, Exception) as error:
        said = str(error)
    assert "outside `with approvals.answer" in said, said
    assert (case.keys, case.told) == ([], [])


async def main():
    found = {}
    for name, case in list(globals().items()):
        if asyncio.iscoroutinefunction(case) and case is not main:
            for streams in (False, True):
                label = f"{name}, {'streaming an async' if streams else 'a sync'} tool"
                try:
                    await asyncio.wait_for(case(streams), _HANG_S / 2)
                    found[label] = None
                except BaseException:
                    found[label] = traceback.format_exc()[-1500:]
    with open("found.json", "w") as file:  # noqa: PTH123
        json.dump(found, file)


asyncio.run(main())
