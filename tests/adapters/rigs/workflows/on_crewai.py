import json
import time
import types
import uuid

import shop
from crewai import CheckpointConfig
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.mcp import MCPClient
from crewai.mcp.transports import StdioTransport
from crewai.state.provider.json_provider import JsonProvider
from crewai.tools.mcp_native_tool import MCPNativeTool
from manual import Recipe
from shop import MAIL, MCP_BANK, Stage, raises, refund

from resumegate import Expired, NotPermitted
from resumegate.adapters import crewai

Flow._skip_auto_memory = True  # Otherwise each flow opens a vector store, which takes seconds.
notified = []


class Inbox:
    def request_feedback(self, context, flow):
        notified.append(crewai.question_id(context))
        raise HumanFeedbackPending(context=context)


class Shop(shop.Shop):
    adapter = crewai
    shown, expires_s = "the order", None

    def __init__(self, *stages, **options):
        super().__init__(*stages, **options)
        self.stored, self.settings = f"flows-{uuid.uuid4().hex}.db", {}

    def persistence(self):
        before_a_save = self.before_a_save

        class Failing(SQLiteFlowPersistence):
            def save_pending_feedback(self, *args, **kwargs):
                before_a_save()
                super().save_pending_feedback(*args, **kwargs)

        return Failing(self.stored)

    def flow(self):
        def method(name, function):
            function.__name__ = function.__qualname__ = name
            return function

        def proposing(stage):
            def propose(flow, result=None):
                if stage.named is not None:
                    crewai.next_question(self.permits(stage), expires_s=self.expires_s)
                return self.shown

            return propose

        def acting(stage):
            return lambda flow, result=None: self.act(stage)

        body, trigger = {"__module__": __name__}, start()
        for at, stage in enumerate(self.stages):
            if stage.asks:
                asking = human_feedback(message="May I?", provider=Inbox())
                body[f"ask{at}"] = trigger(asking(method(f"ask{at}", proposing(stage))))
                trigger = listen(f"ask{at}")
            body[f"act{at}"] = trigger(method(f"act{at}", acting(stage)))
            trigger = listen(f"act{at}")
        return types.new_class("Order", (Flow,), {}, lambda space: space.update(body))

    def refund_over_mcp(self):
        tool = MCPNativeTool(lambda: MCPClient(StdioTransport(**MCP_BANK)), "refund", {}, "bank")

        def refund(order):
            return tool.run(order=order)

        return refund

    def start(self, run):
        self.flow()(persistence=self.persistence()).kickoff(inputs={"id": run})

    def resume(self, run, question, said):
        flow = self.flow().from_pending(run, self.persistence(), **self.settings)
        return (crewai.aresume if said is True else crewai.resume)(flow, json.dumps(said))

    def waiting(self, run):
        return crewai.open_questions(self.persistence(), run)


def test_the_recipe():
    (recipe := Recipe()).refunds_once_and_holds_a_lost_reply()
    assert crewai.open_questions(recipe.names["persistence"], "yes") == []


def test_the_provider_is_told_the_id_that_takes_the_answer():
    shop = Shop(Stage([]), Stage([]))
    assert [shop.ask(), shop.say(True)] == notified[-2:]


def test_an_effect_that_needs_no_approval_needs_no_block():
    shop = Shop(Stage([MAIL], asks=False), Stage([refund()]))
    for _ in range(2):
        shop.ask(in_a_turn=False)
    shop.say(True)
    assert shop.made == ["Sorry.", 250]


def test_a_call_must_agree_with_the_fields_that_were_shown():
    shop = Shop(Stage([refund(9000)]))
    shop.shown = {"cents": 250}
    shop.ask()
    with raises(NotPermitted):
        shop.say(True)
    assert shop.made == []


def test_a_question_expires():
    shop = Shop(Stage([refund()], named=[refund()]))
    shop.expires_s = 0.001
    shop.ask()
    time.sleep(0.002)
    with raises(Expired):
        shop.say(True)


def test_a_checkpoint_that_fails_in_the_background_keeps_the_answer_listed():
    failures = [OSError("the disk is full")] * 2

    class Failing(JsonProvider):
        def checkpoint(self, *args, **kwargs):
            if failures:
                raise failures.pop()
            return super().checkpoint(*args, **kwargs)

    shop = Shop(Stage([refund()]))
    shop.ask()
    events = ["method_execution_finished"]
    shop.settings = {"checkpoint": CheckpointConfig(provider=Failing(), on_events=events)}
    with raises(RuntimeError, "a checkpoint was not stored"):
        shop.say(True)
    assert list(shop.approvals.stalled()) == ["run"]
    shop.settings = {}
    shop.go_on()
    assert (shop.made, shop.waiting("run")) == ([250], [])
