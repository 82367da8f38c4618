import asyncio
import runpy
import uuid
from functools import partial
from unittest.mock import patch

import shop
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, SimpleRequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.id_generator import IDGenerator
from a2a.server.request_handlers import DefaultRequestHandler, LegacyRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, CancelTaskRequest, SendMessageRequest, TaskState
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError
from google.protobuf.json_format import ParseDict
from mcp import Client, StdioServerParameters
from shop import BY_ORDER, MAIL, MCP_BANK, Stage, raises, refund, wait

from resumegate import (
    AlreadyAnswered,
    Approvals,
    Expired,
    InDoubt,
    NotPermitted,
    UnknownTicket,
    Unsupported,
)
from resumegate.adapters import a2a
from resumegate.adapters.a2a import QUESTION_KEY

CALLER, CARD = ServerCallContext(), AgentCard(name="shop", capabilities={"streaming": True})
WAITING, COMPLETED = TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_COMPLETED


def message(said, run=None, question=None, id=None, **configuration):
    said = ("yes" if said else "no") if isinstance(said, bool) else said
    fields = {
        "messageId": id or uuid.uuid4().hex,
        "role": "ROLE_USER",
        "taskId": run or "",
        "parts": [{"text": said} if isinstance(said, str) else {"data": said}],
        "metadata": {QUESTION_KEY: question} if question else {},
    }
    return ParseDict({"message": fields, "configuration": configuration}, SendMessageRequest())


class Named(IDGenerator):
    def __init__(self, run):
        self.run = run

    def generate(self, context):
        return self.run


class Store(InMemoryTaskStore):
    def __init__(self, app):
        super().__init__()
        self.app = app

    async def save(self, task, context):
        if task.status.state in (WAITING, COMPLETED) and task.metadata["at"] != self.app.at:
            self.app.before_a_save()
            self.app.at = task.metadata["at"]
        await super().save(task, context)


class Order(AgentExecutor):
    def __init__(self, app):
        self.app = app

    async def execute(self, context, queue):
        app, task, at = self.app, TaskUpdater(queue, context.task_id, context.context_id), 0
        if context.current_task is None:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        elif context.current_task.status.state == WAITING:
            await task.start_work()
            at = int(context.current_task.status.message.parts[0].text[0])
            await asyncio.to_thread(app.act, app.stages[at])
            at += 1
        else:
            return
        for number, stage in list(enumerate(app.stages))[at:]:
            if stage.asks:
                if stage.named is not None:
                    a2a.next_question(app.permits(stage), expires_s=app.expires_s)
                asking = task.new_agent_message([new_text_part(f"{number}?")])
                await task.update_status(WAITING, asking, metadata={"at": number})
                return
            await asyncio.to_thread(app.act, stage)
        await task.update_status(COMPLETED, metadata={"at": -1})

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class Shop(shop.Shop):
    """Each request goes to a replica of its own."""

    adapter, at, expires_s = a2a, None, None

    def __init__(self, *stages, guarding=None, **options):
        super().__init__(*stages, **options)
        self.stored, self.executor = Store(self), Order(self)
        a2a.guard(self.executor, self.approvals, **guarding or {})

    def replica(self, run="run"):
        builder = SimpleRequestContextBuilder(task_id_generator=Named(run))
        return DefaultRequestHandler(
            self.executor, self.stored, CARD, request_context_builder=builder
        )

    async def send(self, request, run="run"):
        """It raises the gate's own error, which the client is told in other words."""
        try:
            return await self.replica(run).on_message_send(request, CALLER)
        except A2AError as error:
            raise error.__cause__ or error from None

    def refund_over_mcp(self):
        async def call(order):
            async with Client(StdioServerParameters(**MCP_BANK)) as client:
                return (await client.call_tool("refund", {"order": order})).content[0].text

        def refund(order):
            return wait(call(order))

        return refund

    def ask(self, run="run", in_a_turn=True):
        wait(self.send(message("Please."), run))
        return next(iter(self.waiting(run)), None)

    def answer(self, run, question, said):
        wait(self.send(message(said, run, question)))
        return next(iter(self.waiting(run)), None)

    def task(self, run="run"):
        return wait(self.stored.get(run, CALLER))

    def waiting(self, run):
        """Until the task has ended, an answer to its latest question can be sent again."""
        task = self.task(run)
        is_open = task.status.state in (WAITING, TaskState.TASK_STATE_WORKING)
        return [task.metadata[QUESTION_KEY]] if is_open and QUESTION_KEY in task.metadata else []

    def go_on(self, run="run"):
        assert wait(self.approvals.asweep(partial(a2a.resend, self.replica()))) == {}


def test_the_recipe():
    made, store = [], InMemoryTaskStore()
    names = runpy.run_path("program.py", {"print": lambda *said: made.append(said)})

    async def send(*said):
        handler = DefaultRequestHandler(names["executor"], store, CARD)
        return await handler.on_message_send(message(*said), CALLER)

    async def race():
        task = await send("Please.")
        racers = (send("yes", task.id) for _ in range(3))
        return await asyncio.gather(*racers, return_exceptions=True)

    replies = wait(race())
    assert [r.status.state for r in replies if not isinstance(r, A2AError)] == [COMPLETED]
    assert made == [("refunding", 250)]


def test_a_yes_pays_once_and_leaves_nothing_open():
    shop = Shop(Stage([refund()], [refund()]), Stage([]))
    question = shop.ask()
    assert [(p.thread_id, p.value) for p in shop.approvals.pending()] == [("run", {"text": "0?"})]
    following = shop.answer("run", question, True)
    with raises(AlreadyAnswered):
        shop.answer("run", question, True)
    assert (shop.waiting("run"), shop.say(True)) == ([following], None)
    assert (shop.made, shop.approvals.pending(), shop.approvals.stalled()) == ([250], [], {})
    [call] = shop.approvals.log("run")[0].calls
    assert (call.details, call.key) == (refund()[1], shop.keys[0])


def test_a_question_that_the_gate_does_not_know_takes_one_step():
    shop = Shop(Stage([refund()]))
    guarded, shop.executor = shop.executor, Order(shop)
    shop.ask()
    shop.executor = guarded
    assert (shop.answer("run", None, True) is not None, shop.made) == (True, [])
    assert (shop.say(True), shop.made) == (None, [250])


def test_a_replica_with_another_store_pays_nothing():
    before, shop = Shop(Stage([refund()])), Shop(Stage([refund()]))
    before.ask()
    shop.stored = before.stored
    with raises(UnknownTicket):
        shop.say(True)
    assert shop.made == []


def test_a_no_stands_even_if_the_executor_fails_on_it():
    shop = Shop(Stage([refund()]))
    shop.ask()
    with raises(NotPermitted):
        shop.say(False)
    with raises(AlreadyAnswered):
        shop.say(True)
    assert shop.made == []


def test_a_late_yes_does_not_answer_the_next_question():
    for first in (True, False):
        shop = Shop(Stage([]), Stage([refund()]))
        shop.ask()
        second = shop.answer("run", None, first)
        with raises(InvalidParamsError, QUESTION_KEY):
            shop.answer("run", None, True)
        assert (list(shop.made), shop.answer("run", second, True), shop.made) == ([], None, [250])


def test_a_plain_client_can_confirm_after_a_question_that_took_no_yes():
    shop = Shop(Stage([]), Stage([refund()], [refund()]))
    shop.ask(), shop.answer("run", None, "Order A."), shop.answer("run", None, True)
    assert shop.made == [250]


def test_with_allow_bare_a_message_still_counts_once():
    calls = refund(1, "A"), refund(2, "B")
    shop = Shop(*(Stage([c], [c]) for c in calls), guarding={"allow_bare": True}, **BY_ORDER)
    shop.ask()
    wait(shop.send(yes := message(True, "run")))
    with raises(AlreadyAnswered):
        wait(shop.send(yes))
    assert (list(shop.made), shop.answer("run", None, True), shop.made) == ([1], None, [1, 2])


def test_racers_that_stream_or_do_not_wait_pay_once():
    shop = Shop(Stage([refund()], [refund()]))
    shop.ask()

    async def stream():
        return [
            e async for e in shop.replica().on_message_send_stream(message(True, "run"), CALLER)
        ]

    async def race():
        hasty = shop.send(message(True, "run", returnImmediately=True))
        replies = await asyncio.gather(hasty, stream(), stream(), return_exceptions=True)
        await asyncio.gather(*a2a.requests._under_way)
        return replies

    assert sum(not isinstance(reply, Exception) for reply in wait(race())) == 1
    assert (shop.made, shop.task().status.state, shop.approvals.stalled()) == ([250], COMPLETED, {})


def test_the_client_learns_the_reason_and_not_the_error():
    shop = Shop(Stage([refund()]))
    shop.ask()
    shop.errors.append(TimeoutError("the secret"))
    try:
        wait(shop.replica().on_message_send(message(True, "run"), CALLER))
    except InternalError as error:
        told = error
    assert (told.data, "secret" in str(told)) == ({"reason": "in_doubt"}, False)
    with raises(InDoubt):
        shop.say(True)


def test_a_cancelled_task_has_no_question_and_pays_nothing():
    shop = Shop(Stage([refund()]))
    question = shop.ask()
    wait(shop.replica().on_cancel_task(CancelTaskRequest(id="run"), CALLER))
    with raises(A2AError):
        shop.answer("run", question, True)
    assert (shop.made, shop.approvals.pending()) == ([], [])


def test_a_sweep_answers_an_expired_question_with_a_no():
    shop = Shop(Stage([MAIL], [refund()]))
    shop.expires_s = 0.001
    shop.ask()
    while not wait(shop.approvals._gate.overdue()):
        pass
    with raises(Expired):
        shop.say(True)
    shop.go_on()
    assert (shop.made, shop.task().status.state) == (["Sorry."], COMPLETED)


def test_a_sweep_finishes_the_answer_of_a_task_that_has_ended():
    shop = Shop(Stage([refund()], [refund()]))
    question, finish = shop.ask(), TaskUpdater.update_status

    async def failing_at_the_end(updater, state, *args, **more):
        await finish(updater, state, *args, **more)
        if state == COMPLETED:
            raise OSError("after the last event")

    with patch.object(TaskUpdater, "update_status", failing_at_the_end), raises(OSError):
        shop.answer("run", question, True)
    assert (shop.task().status.state, list(shop.approvals.stalled())) == (COMPLETED, ["run"])
    shop.go_on()
    assert (shop.made, shop.approvals.stalled()) == ([250], {})


def test_an_error_in_the_first_message_fails_the_task_as_usual():
    shop = Shop(Stage([("absent", {})], asks=False))
    with raises(KeyError):
        shop.ask()
    assert shop.task().status.state == TaskState.TASK_STATE_FAILED


def test_a_misused_guard_names_the_cause():
    shop = Shop(Stage([refund()]))
    with raises(ValueError, "already guarded"):
        a2a.guard(shop.executor, shop.approvals)
    with raises(TypeError, "an instance"):
        a2a.guard(Order, shop.approvals)
    with raises(Unsupported, "DefaultRequestHandler"):
        legacy = LegacyRequestHandler(shop.executor, shop.stored, CARD)
        wait(legacy.on_message_send(message("Please."), CALLER))
    shop.ask()
    for ticket, error in (("another", UnknownTicket), ("x" * 513, InvalidParamsError)):
        with raises(error):
            shop.answer("run", ticket, True)
    shop.executor = Order(shop)
    a2a.guard(shop.executor, Approvals("no-effects.db"))
    with raises(Unsupported, "@effect"):
        shop.ask("other")
