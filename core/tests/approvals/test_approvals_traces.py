"""Orders of events in which the model check finds harm once a rule of the Python layer is off."""

import contextlib
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from resumegate import Approvals, InDoubt, LeaseLost, NotPermitted, WrongState, gated, once
from resumegate.adapters.tools import Call, GuardedTools

SMALL, LARGE = {"cents": 250}, {"cents": 9000}


class Declined(Exception):
    pass


class Crash(BaseException):
    """Unlike an Exception, it tells the sender nothing, so no answer is given back."""


class Tools(GuardedTools):
    framework = "traces"


class Shop:
    """One run, with a framework that asks and calls as each test says."""

    def __init__(self, approvals):
        self.approvals, self.tools, self.paid = approvals, Tools(approvals), []

    def ask(self, call_id, details=SMALL):
        return self.tools.parked(call_id, Call("refund", call_id, details, True, "run"))

    def yes(self, ticket):
        return self.approvals.answer("run", ticket, True)

    @contextlib.contextmanager
    def yes_and_crash(self, ticket):
        with pytest.raises(Crash), self.yes(ticket):
            yield
            raise Crash

    def pay(self, key=None):
        self.paid.append(key)
        return len(self.paid)

    def call(self, call_id):
        return self.tools.call(Call("refund", call_id, SMALL, True), self.pay)

    def once(self, call_id, call, **terms):
        terms |= {"name": "refund", "details": SMALL, "no_effect": Declined}
        return self.approvals.once(None, call_id, call, **terms)

    def fail(self, call_id, error, **terms):
        def call(key):
            raise error

        with pytest.raises(error):
            self.once(call_id, call, **terms)


@pytest.fixture
def shop(approvals):
    return Shop(approvals)


@contextlib.contextmanager
def overtaken(store, transaction, rival):
    """A second gate, before whose first such transaction `rival` runs."""
    rivals = [rival]

    def around(name):
        if name == transaction and rivals:
            rivals.pop()()
        return contextlib.nullcontext()

    with contextlib.closing(Approvals(store, around_store=around)) as slow:
        yield slow
    assert not rivals


@pytest.mark.parametrize(("declined", "made"), [("a", "b"), ("b", "a")])
def test_a_declined_call_does_not_free_a_permit_that_another_has_used(shop, declined, made):
    shop.ask("x")
    with shop.yes_and_crash("x"):
        shop.fail("x", Declined, identity=declined)
        shop.once("x", shop.pay, identity=made)
    with pytest.raises(NotPermitted, match="has been used"), shop.yes("x"):
        shop.once("x", shop.pay, identity=declined)
    assert len(shop.paid) == 1


def test_a_call_declined_under_an_earlier_yes_does_not_carry_out_a_later_one(shop, approvals):
    shop.ask("x")
    with pytest.raises(Declined), shop.yes("x"):
        shop.fail("x", Declined)
        raise Declined
    for _ in range(2):
        with shop.yes("x"):
            pass
    assert approvals.stalled()["run"].next == ("x",)

    with shop.yes_and_crash("x"):
        shop.fail("x", Declined)
    with shop.yes("x"):
        pass
    assert approvals.stalled() == {}


def test_a_yes_is_not_withdrawn_once_its_call_was_made_in_another_block(shop, approvals):
    shop.ask("x"), shop.ask("y", LARGE)
    with shop.yes("x"):
        pass
    with shop.yes_and_crash("y"):
        shop.call("x")
    with pytest.raises(WrongState, match="cannot be withdrawn"):
        approvals.withdraw("run", "x")


def test_two_equal_calls_that_wait_for_the_last_answer_each_take_their_own_permit(shop, approvals):
    shop.ask("x"), shop.ask("y")
    with shop.yes("x"):
        pass
    with shop.yes("y"):
        assert [shop.call("x"), shop.call("y")] == [1, 2]
    assert approvals.stalled() == {}


def test_a_result_that_a_cancel_cuts_off_from_its_framework_holds_the_next_question(
    shop, approvals
):
    shop.ask("x")
    with pytest.raises(LeaseLost), shop.yes("x"):
        shop.call("x")
        approvals.cancel("run")
    shop.ask("y")
    with pytest.raises(InDoubt), shop.yes("y"):
        shop.call("y")
    assert len(shop.paid) == 1


def test_a_call_that_did_not_happen_is_still_compared_with_one_made_since(shop, approvals):
    shop.ask("x")
    with shop.yes_and_crash("x"):
        shop.fail("x", TimeoutError)
        shop.ask("y")
    approvals.retry("run", approvals.status("run").doubts[0].key)
    with shop.yes_and_crash("y"):
        shop.call("y")
    with pytest.raises(InDoubt, match="may repeat it"), shop.yes("x"):
        shop.call("x")

    approvals.retry("run", approvals.status("run").doubts[0].key)
    with shop.yes("x"):
        assert shop.call("x") == 2


def test_a_call_that_was_refused_for_its_details_has_not_used_its_yes(shop, approvals):
    with shop.yes_and_crash(shop.ask("x")):
        shop.once("x", shop.pay, identity="order")
    approvals.cancel("run")
    with shop.yes(shop.ask("y", LARGE)):
        with pytest.raises(WrongState, match="other details"):
            approvals.once(None, "y", shop.pay, name="refund", details=LARGE, identity="order")
        assert shop.once("x", shop.pay, identity="order") == 1
    assert approvals.stalled()["run"].next == ("y",)


def test_a_yes_is_not_used_by_another_call_that_takes_over_its_identity(shop, approvals):
    shop.ask("x"), shop.ask("y", LARGE)
    with shop.yes_and_crash("x"):
        shop.fail("x", TimeoutError, identity="order")
    approvals.retry("run", approvals.status("run").doubts[0].key)
    with shop.yes("y"):
        pass
    tools = Tools(approvals, identity={"refund": lambda _: "order"})
    with shop.yes("x"):
        tools.call(Call("refund", "y", LARGE, True), shop.pay)
    assert approvals.stalled()["run"].next == ("x", "y")


def test_only_a_call_of_the_block_itself_keeps_its_answer_from_being_given_back(shop, approvals):
    with shop.yes(shop.ask("x")):
        shop.call("x")
    again = shop.ask("x")
    approvals.resolve("run", approvals.status("run").doubts[0].key, 1)
    with pytest.raises(Declined), shop.yes(again):
        raise Declined
    assert [each.ticket for each in approvals.pending()] == [again]


def test_the_id_of_an_expired_question_stays_used_when_its_no_is_withdrawn(approvals):
    approvals.ask("run", "x", SMALL, permits=("refund", SMALL), expires_s=0.001)
    deadline = time.monotonic() + 30
    while not approvals.sweep(lambda *_: 1 / 0):
        assert time.monotonic() < deadline
    approvals.withdraw("run", "x")
    with pytest.raises(WrongState, match="asked something else"):
        approvals.ask("run", "x", LARGE, permits=("refund", LARGE))
    assert approvals.sweep() == {}
    assert approvals.pending() == []


def test_a_slow_asker_leaves_no_question_that_nothing_can_close(shop, approvals, store):
    def ask_and_answer():
        with approvals.answer("run", shop.ask("x"), False):
            pass

    with overtaken(store, "ask", ask_and_answer) as slow:
        ticket = Shop(slow).ask("x")
    with approvals.answer("run", ticket, False):
        pass
    assert approvals.pending() == []


def test_a_cancel_does_not_release_a_held_question_that_it_has_not_seen(shop, approvals, store):
    with shop.yes(shop.ask("x")):
        shop.call("x")
    shop.ask("y", LARGE)
    with overtaken(store, "admit", lambda: shop.ask("x")) as slow:
        slow.cancel("run")
    assert approvals.pending() == []


class Order(TypedDict, total=False):
    paid: bool


CONFIG = {"configurable": {"thread_id": "run"}}


def paying(node, saver):
    graph = StateGraph(Order).add_node("pay", node).add_edge(START, "pay")
    return gated(graph.compile(checkpointer=saver), replay_safe=["pay"])


def test_a_result_that_an_operator_supplied_holds_the_same_call_under_a_new_name():
    paid, saver = [], InMemorySaver()

    def lose_reply(key):
        paid.append(key)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        paying(lambda _: once("pay", lose_reply, details=SMALL), saver).invoke({}, CONFIG)
    renamed = paying(lambda _: once("charge", paid.append, details=SMALL), saver)
    with pytest.raises(InDoubt, match="may repeat it"):
        renamed.resolve(CONFIG, None)
    assert len(paid) == 1


def test_a_node_cannot_report_a_call_with_changed_details_as_not_made():
    paid, amounts = [], [SMALL, LARGE]

    def pay(_):
        try:
            once("pay", paid.append, details=amounts.pop(0))
        except Exception:
            return {"paid": False}
        raise ConnectionError

    app = paying(pay, InMemorySaver())
    with pytest.raises(ConnectionError):
        app.invoke({}, CONFIG)
    with pytest.raises(WrongState, match="other details"):
        app.recover(CONFIG)
    assert list(app.stalled()) == ["run"]
