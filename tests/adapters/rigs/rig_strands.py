import asyncio
import contextlib
import copy
import json

from strands import Agent, tool
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.models import Model
from strands.storage import LocalFileStorage
from strands.tools.mcp import MCPClient
from strands.vended_interventions.hitl import HumanInTheLoop

from resumegate.adapters.strands import guard

_IMAGE = {"image": {"format": "png", "source": {"bytes": b"\xff"}}}
SAVES = [(LocalFileStorage, "write")]
RICH = {"status": "success", "content": [{"json": {"id": 7}}, _IMAGE]}
SOURCES = "later", "subagent", "asking subagent", "nested", "asks itself"
YESES = "y", " Yes", {"interruptResponse": {"interruptId": "any", "response": True}}
NOES, TELL_THE_MODEL = ["no"], (ValueError("try again"),)


class Scripted(Model):
    def __init__(self, decide):
        self.decide, self.config = decide, {}

    async def stream(self, messages, *_, **__):
        blocks = [block for message in messages for block in message["content"]]
        calls = self.decide([str(b["toolResult"]["content"]) for b in blocks if "toolResult" in b])
        yield {"messageStart": {"role": "assistant"}}
        for id, name, args in calls:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": name, "toolUseId": id}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(args)}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            yield {"contentBlockDelta": {"delta": {"text": "done"}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}

    def get_config(self, **_):
        return self.config

    update_config = structured_output = get_config


scripted = Scripted


class Rig:
    def __init__(self, case):
        self.case, self.retried, self.client = case, False, None

    async def open(self):
        if self.case.source == "mcp":
            self.client = MCPClient(url=self.case.url, auto_reconnect=True).start()

    async def close(self):
        if self.client:
            with contextlib.suppress(RuntimeError):  # A lost reply may have ended its session.
                self.client.stop(None, None, None)

    def agent(self, edit=None):
        case = self.case

        @tool(context=True)
        def refund(cents: int, tool_context):
            tool_context.interrupt("refund", reason="Refund it?")
            return case.pay(cents)

        @tool
        def delegate():
            return str(clerk("Refund."))

        def desk(tool, arguments):
            model = scripted(case.delegating(tool.tool_name, arguments))
            return Agent(model, tools=[tool], callback_handler=None)

        tools = {"later": [], "asks itself": [refund]}.get(case.source, [tool(case.tool)])
        agent = clerk = Agent(
            scripted(case.decide),
            name="clerk",
            tools=self.client.list_tools_sync() if self.client else tools,
            interventions=[HumanInTheLoop()] * (case.asks and case.source != "asks itself"),
            callback_handler=None,
        )
        clerk.add_hook(self.retry, AfterToolCallEvent)
        clerk.add_hook(
            lambda event: event.tool_use["input"].update(edit or {}), BeforeToolCallEvent
        )
        if case.source.endswith("subagent"):
            agent = desk(clerk.as_tool(), {"input": "Refund."})
        elif case.source == "nested":
            agent = desk(delegate, {})
        elif case.source == "hosted":
            agent.model.config = {"params": {"tools": [{"type": "mcp", "server_label": "bank"}]}}
        case.guarding(guard, agent)
        if case.source == "later":
            agent.tool_registry.process_tools([tool(case.tool)])
        return agent

    def retry(self, event):
        event.retry = bool(event.exception) and not self.retried
        self.retried = True

    async def start(self):
        return await self.run(self.agent(), "Refund.")

    async def resume(self, yes, edit):
        agent = self.agent(edit)
        agent.load_snapshot(copy.deepcopy(self.parked))
        said = [{"interruptResponse": {"interruptId": id, "response": yes}} for id in self.asked]
        return await self.run(agent, said)

    async def run(self, agent, prompt):
        if self.case.streams:
            result = [event async for event in agent.stream_async(prompt)][-1]["result"]
        else:
            result = await asyncio.to_thread(agent, prompt)
        if not result.interrupts:
            return []
        self.parked = agent.take_snapshot(preset="session")
        self.asked = [each.id for each in result.interrupts]
        return self.asked

    def stored_as(self, call_id):
        return f"{self.parked.data['messages'][-1]['tracking_id']}:{call_id}"


async def test_a_tool_that_the_application_calls_itself_is_guarded(streams, Case):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    agent = (await case.open()).agent()

    async def start():
        await asyncio.to_thread(agent.tool.refund, cents=250)

    case.rig.start = start
    await case.is_held()
    assert case.paid == [250]


async def test_an_agent_without_a_guard_passes_on_its_subagents_question(streams, Case):
    case = Case(streams, TimeoutError("no reply"), source="asking subagent")

    def guarding(adapter, desk):
        return Case.guarding(case, adapter, desk.tool_registry.registry["clerk"].agent)

    case.guarding = guarding
    await case.is_held()
    assert case.paid == [250]
