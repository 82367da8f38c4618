import asyncio
import json

from strands import Agent, tool
from strands.hooks import AfterToolCallEvent
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.vended_interventions.hitl import HumanInTheLoop

from resumegate.adapters.strands import guard

_IMAGE = {"image": {"format": "png", "source": {"bytes": b"\xff"}}}
RICH = {"status": "success", "content": [{"json": {"id": 7}}, _IMAGE]}


class Scripted(Model):
    def __init__(self, decide):
        self.decide = decide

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
        return {}

    update_config = structured_output = get_config


scripted = Scripted


class Rig:
    def __init__(self, case):
        self.case, self.retried = case, False

    def agent(self, saving):
        agent = Agent(
            scripted(self.case.decide),
            tools=[tool(self.case.tool)],
            interventions=[HumanInTheLoop()] if self.case.asks else [],
            session_manager=SnapshotSessionManager(storage=self.storage, save_latest_on=saving),
            callback_handler=None,
        )
        self.case.guarding(guard, agent)
        agent.add_hook(self.retry, AfterToolCallEvent)
        return agent

    def retry(self, event):
        event.retry = bool(event.exception) and not self.retried
        self.retried = True

    async def start(self):
        self.storage = InMemoryStorage()
        self.asked = (await self.agent("invocation").invoke_async("Refund.")).interrupts

    async def approve(self):
        yes = [{"interruptResponse": {"interruptId": i.id, "response": "y"}} for i in self.asked]
        agent = self.agent("trigger")  # so the parked snapshot stays the latest
        if not self.case.streams:
            return await asyncio.to_thread(agent, yes)
        return [event async for event in agent.stream_async(yes)]
