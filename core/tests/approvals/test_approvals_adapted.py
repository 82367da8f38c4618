"""What `Approvals` does for an adapter that sees its framework ask, propose and save."""

import asyncio
import functools
import time
from contextlib import suppress

import pytest

from resumegate import Approvals, InDoubt, LeaseLost
from resumegate.adapters import around_save
from resumegate.adapters.tools import Call, GuardedTools
from resumegate.approvals.holds import live_holds

REFUND = Call("refund", "call_0", {"cents": 250}, needs_approval=True)


class Toy(GuardedTools):
    framework = "toy"


class Declined(Exception):
    pass


def decline():
    raise Declined


@pytest.fixture
def tools(approvals):
    return Toy(approvals, no_effect=Declined)


def test_a_question_that_comes_back_with_its_yes_unused_is_the_same_question(approvals, tools):
    tools.parked("call_0", REFUND)  # outside a block, and so under another run
    with approvals.answer("run", "call_0", True):
        assert tools.parked("call_0", REFUND) == "call_0"
    assert (list(approvals.stalled()), approvals.pending()) == (["run"], [])
    with approvals.answer("run", "call_0", True):
        tools.call(REFUND, lambda: "paid")
    assert approvals.stalled() == {}


@pytest.mark.parametrize("answer", [False, True], ids=["after a no", "after a decline"])
def test_a_question_that_comes_back_after_its_answer_is_a_new_one(approvals, tools, answer):
    with approvals.turn("run"):
        tools.parked("call_0", REFUND)
    with approvals.answer("run", "call_0", answer):
        with suppress(Declined):
            tools.call(REFUND, decline)
        assert tools.parked("call_0", REFUND) == "again-2:call_0"
    assert list(approvals.stalled()) == ["run"]


def test_a_new_proposal_under_a_used_id_is_made_and_its_retry_is_not(approvals, tools):
    made = []
    for proposal in ("first", "second"):
        with approvals.turn("run"):
            call = Call("note", "call_0", {}, proposal=proposal)
            for _ in range(2):
                tools.call(call, lambda: made.append(1))
    assert len(made) == 2


def test_a_block_raises_the_failure_that_its_framework_has_hidden(approvals, tools):
    tools.parked("call_0", REFUND)
    with pytest.raises(OSError, match="full"), approvals.answer("run", "call_0", True):
        tools.call(REFUND, lambda: "paid")
        live_holds()[0].note_failure("save", OSError("full"))
    with approvals.answer("run", "call_0", True):
        for failure in (OSError("full"), None):
            live_holds()[0].note_failure("save", failure)
    assert approvals.stalled() == {}


def replaced_while_it_saves(store, approvals, answer, meanwhile):
    """A worker stops renewing just before its framework saves, and another does `meanwhile`."""
    frozen = Approvals(store, lease_s=0.3)
    block = frozen.answer("run", "call_0", answer)
    with pytest.raises(LeaseLost), block:
        Toy(frozen).call(REFUND, lambda: "paid")
        frozen._block(live_holds()[0].before_a_save())
        block._lease.stop_renewing()
        while approvals.status("run").state == "running":
            time.sleep(0.01)
        meanwhile()
    frozen.close()


@pytest.mark.parametrize("answer", [True, False])
def test_a_replaced_worker_that_may_have_saved_lists_its_answer_again(
    store, approvals, tools, answer
):
    def resume(run="run", question="call_0", said=answer):
        with approvals.answer(run, question, said):
            tools.call(REFUND, lambda: pytest.fail("paid again"))

    with approvals.turn("run"):
        tools.parked("call_0", REFUND)
    replaced_while_it_saves(store, approvals, answer, resume)
    assert "older state" in approvals.stalled()["run"].error
    if not answer:
        approvals.withdraw("run", "call_0")
        assert [each.ticket for each in approvals.pending()] == ["call_0"]
        resume()
    assert approvals.sweep(resume) == {}


def test_a_question_of_the_older_state_about_a_call_made_since_is_held(store, approvals, tools):
    ship = Call("ship", "call_1", {}, needs_approval=True)

    def go_further():
        with approvals.answer("run", "call_0", True):
            tools.call(REFUND, lambda: pytest.fail("paid again"))
            tools.parked("call_1", ship)
            tools.parked("call_2", Call("ship", "call_2", {}))  # as the frozen worker had it
        with approvals.answer("run", "call_1", True):
            tools.call(ship, lambda: "shipped")

    with approvals.turn("run"):
        tools.parked("call_0", REFUND)
    replaced_while_it_saves(store, approvals, True, go_further)
    with pytest.raises(InDoubt), approvals.answer("run", "call_2", True):
        tools.call(Call("ship", "call_2", {}, True), lambda: pytest.fail("shipped again"))


def test_a_replaced_worker_does_not_bring_a_cancelled_run_back(store, approvals, tools):
    with approvals.turn("run"):
        tools.parked("call_0", REFUND)
    replaced_while_it_saves(store, approvals, True, lambda: approvals.cancel("run"))
    assert (approvals.status("run").state, approvals.stalled()) == ("cancelled", {})


@pytest.mark.parametrize("wrapped", ["before", "after"])
def test_a_hook_on_a_save_is_not_bypassed_by_a_wrapper_on_the_object(wrapped):
    class Store:
        async def save(self, item):
            seen.append(item)

    async def hook(save, store, item):
        seen.append("hook")
        await save(store, item)

    seen, store = [], Store()
    if wrapped == "after":
        around_save(store, "save", hook)
    store.save = functools.partial(store.save)
    for _ in range(2):
        around_save(store, "save", hook)
    asyncio.run(store.save("item"))
    assert seen == ["hook"] * (1 + (wrapped == "after")) + ["item"]
