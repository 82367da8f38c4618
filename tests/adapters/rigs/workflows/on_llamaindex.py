import asyncio

import shop
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import ToolSelection
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec
from manual import Recipe
from shop import BY_ORDER, MCP_BANK, Stage, raises, refund, wait
from workflows import Context, Workflow, catch_error, step
from workflows.events import (
    Event,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StepFailedEvent,
    StopEvent,
    WorkflowIdleEvent,
)

from resumegate import InDoubt, NotPermitted
from resumegate.adapters import llamaindex
from resumegate.adapters.llamaindex import open_questions


class Turn(Event):
    at: int


class Approved(Event):
    at: int


class Done(Event):
    pass


async def until_at_rest(handler):
    async for event in handler.stream_events(expose_internal=True):
        if isinstance(event, WorkflowIdleEvent) and open_questions(handler.ctx.to_dict()):
            return True
    await handler
    return False


class Shop(shop.Shop):
    adapter = llamaindex

    async def asks(self, ctx, at, waiter_id=""):
        if (stage := self.stages[at]).named is not None:
            llamaindex.next_question(self.permits(stage))
        asking, waiter_id = InputRequiredEvent(prefix=f"{at}?"), (waiter_id and f"q{at}") or None
        reply = await ctx.wait_for_event(HumanResponseEvent, asking, waiter_id, timeout=None)
        return reply.get("response")

    def workflow(app):
        class Order(Workflow):
            @step
            async def go(self, ctx: Context, ev: StartEvent | Turn) -> Turn | StopEvent:
                at = ev.at if isinstance(ev, Turn) else 0
                if app.stages[at].asks:
                    await app.asks(ctx, at, "own")
                await asyncio.to_thread(app.act, app.stages[at])
                return Turn(at=at + 1) if app.stages[at + 1 :] else StopEvent()

        return Order(timeout=None)

    def refund_over_mcp(self):
        client = BasicMCPClient(MCP_BANK["command"], MCP_BANK["args"])
        [tool] = wait(McpToolSpec(client).to_tool_list_async())

        def refund(order):
            return wait(tool.acall(order=order)).content

        return refund

    async def start(self, run):
        await self.save(run, self.workflow().run())

    async def resume(self, run, question, said):
        workflow = self.workflow()
        handler = workflow.run(ctx=Context.from_dict(workflow, self.stored[run]))
        handler.ctx.send_event(HumanResponseEvent(response=said))
        await self.save(run, handler)

    async def save(self, run, handler):
        is_parked, snapshot = await until_at_rest(handler), handler.ctx.to_dict()
        if is_parked:
            await handler.cancel_run()
        self.before_a_save()
        self.stored[run] = snapshot

    def waiting(self, run):
        return open_questions(self.stored[run])


class SideBySide(Shop):
    """All its questions are open at once, and each branch heeds the answer that it is handed."""

    waiter_id, pays_in_a_later_step = "own", False

    def workflow(app):
        class Order(Workflow):
            @step
            async def split(self, ctx: Context, ev: StartEvent) -> Turn | None:
                for at in range(len(app.stages)):
                    ctx.send_event(Turn(at=at))

            @step(num_workers=2)
            async def ask(self, ctx: Context, ev: Turn) -> Approved | Done:
                if await app.asks(ctx, ev.at, app.waiter_id):
                    if app.pays_in_a_later_step:
                        return Approved(at=ev.at)
                    app.act(app.stages[ev.at])
                return Done()

            @step
            def pay(self, ev: Approved) -> Done:
                app.act(app.stages[ev.at])
                return Done()

            @step
            async def join(self, ctx: Context, ev: Done) -> StopEvent | None:
                return ctx.collect_events(ev, [Done] * len(app.stages)) and StopEvent()

        return Order(timeout=None)


def test_the_recipe():
    (recipe := Recipe()).refunds_once_and_holds_a_lost_reply()
    assert not recipe.names["snapshots"]["yes"]["is_running"]


def test_a_question_that_a_step_returns_is_made_known_by_the_application():
    shop = Shop(Stage([refund()]))

    class Order(Workflow):
        @step
        async def ask(self, ev: StartEvent) -> InputRequiredEvent:
            return InputRequiredEvent()

        @step
        def pay(self, ev: HumanResponseEvent) -> StopEvent:
            shop.act(shop.stages[0])
            return StopEvent()

    async def run(run_id, cents):
        async with shop.approvals.turn(run_id):
            await anext((handler := Order().run()).stream_events())
            await shop.approvals.aask(run_id, "q", "May I?", permits=refund(cents))
        async with shop.approvals.answer(run_id, "q", True):
            handler.ctx.send_event(HumanResponseEvent())
            await handler

    with raises(NotPermitted):
        wait(run("a", 25))
    wait(run("b", 250))
    assert shop.made == [250]


def test_an_agent_does_not_make_text_of_a_doubt():
    shop = Shop(needs_approval=False)

    class Insistent(MockFunctionCallingLLM):
        def get_tool_calls_from_response(self, *_, **__):
            return [ToolSelection(tool_id="1", tool_name="refund", tool_kwargs=refund()[1])]

    async def run():
        agent = FunctionAgent(llm=Insistent(), tools=[shop.functions["refund"]], streaming=False)
        async with shop.approvals.turn("run"):
            await agent.run("Please refund it.")

    shop.errors.append(TimeoutError("no reply"))
    with raises(InDoubt):
        wait(run())
    assert (shop.made, list(shop.approvals.stalled())) == ([250], ["run"])


def test_an_answer_reaches_only_its_own_of_two_open_questions():
    for waiter_id, later in [("own", False), ("own", True), ("", False)]:
        shop = SideBySide(Stage([refund(250, "A")]), Stage([refund(9000, "B")]), **BY_ORDER)
        shop.waiter_id, shop.pays_in_a_later_step = waiter_id, later
        shop.ask()
        tickets = {each.value["prefix"]: each.ticket for each in shop.approvals.pending()}
        assert shop.answer("run", tickets["0?"], True) == tickets["1?"]
        assert shop.answer("run", tickets["1?"], False) is None
        assert (shop.made, shop.approvals.status("run").state) == ([250], "finished")


def test_a_second_answer_does_not_replace_the_first_in_one_step():
    class Twice(Shop):
        def workflow(app):
            class Order(Workflow):
                @step
                async def go(self, ctx: Context, ev: StartEvent) -> StopEvent:
                    for at, stage in enumerate(app.stages):
                        if await app.asks(ctx, at, "own"):
                            app.act(stage)
                    return StopEvent()

            return Order(timeout=None)

    for first, second in [(False, True), (True, False), (True, True)]:
        calls = refund(250, "A"), refund(9000, "B")
        shop = Twice(*(Stage([call], named=[call]) for call in calls), **BY_ORDER)
        shop.ask(), shop.say(first), shop.say(second)
        assert (shop.made, shop.approvals.stalled()) == ([250] * first + [9000] * second, {})


def test_a_waiter_id_that_is_used_again_takes_a_new_answer():
    class Looping(Shop):
        async def asks(self, ctx, at, waiter_id=""):
            return await super().asks(ctx, 0, waiter_id)

    shop = Looping(Stage([]), Stage([refund()]))
    shop.ask(), shop.say(False)
    [again] = shop.approvals.pending()
    assert (shop.answer("run", again.ticket, True), shop.made) == (None, [250])


def test_an_error_handler_does_not_get_a_doubt():
    class Handling(Shop):
        def workflow(app):
            class Order(type(super().workflow())):
                @catch_error
                async def sorry(self, ev: StepFailedEvent) -> StopEvent:
                    app.told.append("handled")
                    return StopEvent()

            return Order(timeout=None)

    shop = Handling(Stage([refund()]))
    shop.ask()
    shop.errors.append(TimeoutError())
    with raises(InDoubt):
        shop.say(True)
    assert (shop.told, shop.waiting("run")) == ([], ["q0"])


def test_a_run_that_is_cancelled_within_its_effect_is_in_doubt():
    shop, begun = Shop(), asyncio.Event()

    @llamaindex.effect(shop.approvals, needs_approval=False)
    async def slow():
        begun.set()
        await asyncio.Event().wait()

    class Order(Workflow):
        @step
        async def go(self, ev: StartEvent) -> StopEvent:
            return await slow()

    async def run():
        async with shop.approvals.turn("run"):
            handler = Order().run()
            await begun.wait()
            await handler.cancel_run()
            with raises(Exception):
                await handler

    with raises(InDoubt):
        wait(run())
    assert list(shop.approvals.stalled()) == ["run"]


def test_a_workflow_that_stays_in_memory():
    shop = Shop(Stage([refund()], named=[refund()]))

    async def run(within_the_block):
        async with shop.approvals.turn(run_id := str(within_the_block)):
            await until_at_rest(handler := shop.workflow().run())
        if within_the_block:
            async with shop.approvals.answer(run_id, "q0", True):
                handler.ctx.send_event(HumanResponseEvent(response=True))
                return await handler
        handler.ctx.send_event(HumanResponseEvent(response=True))
        return await handler

    wait(run(within_the_block=True))
    with raises(NotPermitted):
        wait(run(within_the_block=False))
    assert shop.made == [250]
