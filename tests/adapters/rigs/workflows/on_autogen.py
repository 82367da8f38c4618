import json
import uuid
from contextlib import nullcontext
from pathlib import Path

import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import HandoffTermination, TextMessageTermination
from autogen_agentchat.messages import HandoffMessage
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage, UserMessage
from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams
from manual import Recipe
from shop import MAIL, MCP_BANK, Stage, raises, refund

from resumegate import NotPermitted, WrongState
from resumegate.adapters import autogen

HAND_OVER = "transfer_to_user", {}


def reply(call, thought=None):
    content = [FunctionCall(uuid.uuid4().hex, json.dumps(call[1]), call[0])] if call else "Done."
    usage = {"usage": RequestUsage(0, 0), "cached": False}
    return CreateResult(finish_reason="stop", content=content, thought=thought, **usage)


class Model:
    """After each word of the user's, it makes the calls of the next turn one by one."""

    model_info = {"function_calling": True, "vision": False}

    def __init__(self, turns, told, words=None):
        self.turns, self.told, self.words = turns, told, words

    async def create(self, messages, **_):
        said = [at for at, message in enumerate(messages) if isinstance(message, UserMessage)]
        results = [m.content[0] for m in messages[said[-1] :] if m.type.startswith("Function")]
        self.told += [each.content for each in results[-1:] if each.content != autogen.PROPOSED]
        call = next(iter(self.turns()[len(said) - 1][len(results) :]), None)
        if call and isinstance(call[1], Exception):
            raise call[1]
        return reply(call, self.words if call == HAND_OVER else None)


class Shop(shop.Shop):
    adapter = autogen
    words = "May I refund 1, 2 or 250 cents for A or B?"
    propose_first = is_over_mcp = False

    def turns(self):
        turns = [[]]
        for stage in self.stages:
            if stage.asks:
                turns[-1] += [*(stage.named or ()), HAND_OVER]
                turns.append([])
            turns[-1] += stage.calls
        return turns

    def equipment(self):
        return {"workbench": self.bench} if self.bench else {"tools": [*self.functions.values()]}

    def use_the_mcp_bank(self):
        self.is_over_mcp = True

    def team(self):
        names_its_calls = any(stage.named for stage in self.stages)
        model = Model(self.turns, self.told, "May I?" if names_its_calls else self.words)
        self.bench = self.is_over_mcp and McpWorkbench(StdioServerParams(**MCP_BANK))
        agent = AssistantAgent("clerk", model, handoffs=["user"], **self.equipment())
        by_tool = {
            name: {"identity": {"refund": given}, "no_effect": given}.get(name, ["refund"])
            for name, given in self.options.items()
        }
        options = {"no_approval": ["mail", "billing"], "propose_first": self.propose_first}
        autogen.guard(agent, self.approvals, **options, **by_tool)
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
        async with self.bench or nullcontext():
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
    with raises(NotPermitted, "no handoff to the user"):
        shop.ask()
    shop = Delegating(Stage([("billing", {"task": "Refund it."})]))
    shop.ask(), shop.say(True)
    assert shop.made == [250]


def test_a_yes_permits_only_the_numbers_and_texts_that_the_question_spelt_out():
    for words, call, is_paid in [
        ("May I refund 250 cents for A?", refund(250), True),
        ("May I refund 250 cents for A?", refund(9000), False),
        ("May I refund 250 cents for A?", refund(25), False),
        ("May I refund 250 cents for A?", refund(250, "B"), False),
        ("May I refund 1,250 or 250.5 cents for A?", refund(250), False),
        ("May I go on?", refund(250), False),
    ]:
        shop = Shop(Stage([call]), Stage([call]))
        shop.words = words
        shop.ask(), shop.say(True)
        assert shop.made == [250] * is_paid, (words, call)
        if not is_paid:  # The model is told to ask, and that question has the very call.
            [question] = shop.approvals.pending()
            assert question.value["proposed_calls"] == [{"tool": "refund", "arguments": call[1]}]
            shop.say(True)
            assert (shop.made, shop.approvals.stalled()) == ([call[1]["cents"]], {})


def test_with_propose_first_no_words_permit_a_call():
    shop = Shop(Stage([refund()]))
    shop.propose_first = True
    shop.ask(), shop.say(True)
    assert (shop.made, shop.approvals.stalled()) == ([], {})


def test_the_recipe():
    class Agreeable(Model):
        async def create(self, messages, **_):
            said = messages[-1].content
            if said == "Yes." or (self.turns and said == "Please refund 250 cents."):
                return reply(("refund", {"cents": 250}))
            is_result = isinstance(said, list) and said[0].content != autogen.PROPOSED
            return reply(None if is_result or said == "No." else HAND_OVER)

    for proposes in (False, True):
        Recipe(model=Agreeable(proposes, [])).refunds_once_and_holds_a_lost_reply()
        for file in Path().glob("approvals.db*"):
            file.unlink()
