import json
import sys
import uuid
from importlib.util import find_spec
from pathlib import Path

import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import HandoffTermination, TextMessageTermination
from autogen_agentchat.messages import HandoffMessage
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage, UserMessage
from shop import MAIL, Stage, raises, refund

from resumegate import InDoubt, NotPermitted, WrongState
from resumegate.adapters import autogen

HAND_OVER = "transfer_to_user", {}


class Model:
    """After each word of the user's, it makes the calls of the next turn one by one."""

    model_info = {"function_calling": True, "vision": False}

    def __init__(self, turns, told):
        self.turns, self.told = turns, told

    async def create(self, messages, **_):
        said = [at for at, message in enumerate(messages) if isinstance(message, UserMessage)]
        results = [m.content[0] for m in messages[said[-1] :] if m.type.startswith("Function")]
        self.told += [each.content for each in results[-1:] if each.content != autogen.PROPOSED]
        content = "Done."
        for name, args in self.turns()[len(said) - 1][len(results) :][:1]:
            if isinstance(args, Exception):
                raise args
            content = [FunctionCall(uuid.uuid4().hex, json.dumps(args), name)]
        usage = RequestUsage(0, 0)
        return CreateResult(finish_reason="stop", content=content, usage=usage, cached=False)


class Shop(shop.Shop):
    adapter = autogen

    def turns(self):
        turns = [[]]
        for stage in self.stages:
            if stage.asks:
                turns[-1] += [*(stage.named or ()), HAND_OVER]
                turns.append([])
            turns[-1] += stage.calls
        return turns

    def equipment(self):
        return {"tools": list(self.functions.values())}

    def team(self):
        model = Model(self.turns, self.told)
        agent = AssistantAgent("clerk", model, handoffs=["user"], **self.equipment())
        by_tool = {
            name: {"identity": {"refund": given}, "no_effect": given}.get(name, ["refund"])
            for name, given in self.options.items()
        }
        names = any(stage.named for stage in self.stages)
        options = {"no_approval": ["mail", "billing"], "propose_first": names, **by_tool}
        autogen.guard(agent, self.approvals, **options)
        until = HandoffTermination("user") | TextMessageTermination("clerk")
        return Swarm([agent], termination_condition=until)

    async def start(self, run):
        await self.drive(run, self.team(), "Please refund it.")

    async def resume(self, run, question, said):
        await (team := self.team()).load_state(self.stored[run])
        await self.drive(
            run, team, HandoffMessage(source="user", target="clerk", content=str(said))
        )

    async def drive(self, run, team, task):
        await team.run(task=task)
        self.before_a_save()
        self.stored[run] = await team.save_state()

    def waiting(self, run):
        return autogen.open_questions(self.stored[run])


def test_after_a_no_the_model_is_told_and_the_run_goes_on():
    shop = Shop(Stage([refund()]))
    shop.ask()
    assert (shop.say(False), shop.made, "rejected" in shop.told[-1]) == (None, [], True)


def test_a_model_that_fails_after_the_call_gets_its_result_and_no_other_call():
    shop = Shop(Stage([refund(), ("", ConnectionError("the model is down"))]))
    shop.ask()
    with raises(RuntimeError, "the model is down"):
        shop.say(True)
    shop.stages[0].calls = [refund(251)]
    with raises(WrongState):
        shop.say(True)
    shop.stages[0].calls = [refund()]
    shop.go_on()
    assert (shop.made, shop.told[-1]) == ([250], "refunded")


def test_the_question_shows_the_calls_that_were_proposed():
    shop = Shop(Stage([refund()], named=[refund(), refund()]))
    shop.ask()
    [question] = shop.approvals.pending()
    assert question.value["proposed_calls"] == [{"tool": "refund", "arguments": refund()[1]}]
    assert shop.made == []


def test_bad_arguments_and_unknown_tools_are_no_calls():
    shop = Shop(Stage([refund("many"), ("refnud", {}), ("refund", []), refund()]))
    shop.ask(), shop.say(True)
    assert (shop.made, shop.approvals.stalled()) == ([250], {})
    assert "valid integer" in shop.told[0] and "not found" in shop.told[1]


def test_equal_calls_that_need_no_approval_are_each_made():
    shop = Shop(Stage([MAIL, MAIL], asks=False), Stage([MAIL, MAIL]))
    shop.ask(in_a_turn=False), shop.say(False)
    assert shop.made == ["Sorry."] * 4


def test_a_read_only_tool_is_left_alone():
    shop = Shop(Stage([refund()], asks=False), read_only=True)
    shop.ask()  # It finds no key, and the model is told of that error.
    assert (shop.made, shop.approvals.stalled()) == ([250], {})


def test_a_subagents_tools_are_guarded():
    class Delegating(Shop):
        def equipment(self):
            model = Model(lambda: [[refund()]], [])
            return {"tools": [AgentTool(AssistantAgent("billing", model, **super().equipment()))]}

    shop = Delegating(Stage([("billing", {"task": "Refund it."})], asks=False))
    with raises(NotPermitted):
        shop.ask()
    shop = Delegating(Stage([("billing", {"task": "Refund it."})]))
    shop.ask(), shop.say(True)
    assert shop.made == [250]


if find_spec("autogen_ext"):
    from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams

    def test_an_mcp_tool_needs_a_yes_sends_its_key_and_its_error_leaves_a_doubt():
        ledger = Path("ledger")
        bank = Path(__file__).parents[4] / "core/tests/middleware/mcp_bank.py"
        server = StdioServerParams(command=sys.executable, args=[str(bank), str(ledger)])

        class OverMcp(Shop):
            def equipment(self):
                self.bench = McpWorkbench(server)
                return {"workbench": self.bench}

            async def drive(self, *args):
                async with self.bench:
                    await super().drive(*args)

        shop = OverMcp(Stage([("refund", {"order": 1})]))
        shop.ask("no"), shop.say(False, "no")
        shop.ask("yes"), shop.say(True, "yes")
        shop.stages[0].calls = [("refund", {"order": 2})]
        shop.ask()
        for _ in range(2):
            with raises(InDoubt):
                shop.say(True)
        [doubt] = shop.approvals.status("run").doubts
        [paid] = shop.approvals.log("yes")[0].calls
        assert ledger.read_text().split() == ["1", paid.key, "2", doubt.key]
