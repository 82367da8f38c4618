import asyncio
import copy
import inspect
import json
from dataclasses import dataclass
from typing import Any

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.db.sqlite import SqliteDb
from agno.exceptions import RetryAgentRun
from agno.media import Image
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.team import Team
from agno.tools import tool
from agno.tools.function import ToolResult

from resumegate.adapters.agno import guard

SAVES = [(SqliteDb, "upsert_session"), (SqliteDb, "upsert_run")]
RICH = ToolResult(content="refunded", images=[Image(id="receipt", content=b"\xff")])
SOURCES = "later", "subagent", "asking subagent", "nested"
YESES = {"confirmed": True}, {"confirmation": True, "tool_execution": {"tool_args": {"cents": 250}}}
NOES, TELL_THE_MODEL = [{"confirmed": False}], (RetryAgentRun("try again"),)


def edited(arguments):
    return {"confirmed": True, "tool_args": arguments}


@dataclass
class Scripted(Model):
    id: str = "scripted"
    decide: Any = None

    def invoke(self, messages, **_):
        told = [m.content for m in messages if m.role == "tool"]
        told += [repr(image.content) for m in messages for image in m.images or ()]
        calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for id, name, args in self.decide(told)
        ]
        return ModelResponse(role="assistant", tool_calls=calls, content=None if calls else "done")

    async def ainvoke(self, messages, **_):
        return self.invoke(messages)

    def invoke_stream(self, messages, **_):
        yield self.invoke(messages)

    async def ainvoke_stream(self, messages, **_):
        yield self.invoke(messages)

    _parse_provider_response = _parse_provider_response_delta = invoke


def scripted(decide):
    return Scripted(decide=decide)


def retrying(function_call, arguments):
    try:
        return function_call(**arguments)
    except Exception:
        return function_call(**arguments)


class Rig:
    def __init__(self, case):
        self.case, self.mcp = case, None
        self.is_async = inspect.iscoroutinefunction(case.tool) or case.source == "mcp"

    async def open(self):
        case, is_decorated = self.case, self.case.asks or self.is_async
        tools = [tool(requires_confirmation=case.asks)(case.tool) if is_decorated else case.tool]
        if case.source == "mcp":
            from agno.tools.mcp import MCPTools

            asking = {"requires_confirmation_tools": ["refund"] * case.asks}
            self.mcp = MCPTools(url=case.url, timeout_seconds=60, refresh_connection=True, **asking)
            await self.mcp.connect()
            tools = [self.mcp]
        elif case.source == "hosted":
            tools.append({"type": "mcp", "server_label": "bank"})
        agent = clerk = Agent(
            id="clerk",
            model=scripted(case.decide),
            tools=(lambda: tools) if case.source == "later" else tools,
            tool_hooks=None if self.is_async else [retrying],
        )

        def delegate():
            return clerk.run("Refund.").content

        async def adelegate():
            return (await clerk.arun("Refund.")).content

        if case.source.endswith("subagent"):
            task = {"member_id": "clerk", "task": "Refund."}
            lead = scripted(case.delegating("delegate_task_to_member", task))
            agent = Team(id="desk", members=[clerk], model=lead, db=InMemoryDb())
        elif case.source == "nested":
            own = adelegate if self.is_async else delegate
            agent = Agent(model=scripted(case.delegating(own.__name__, {})), tools=[own])
        for _ in range(2):  # as when each request makes its agent around the same tool
            case.guarding(guard, agent)
        self.agent = agent
        if case.source == "later":  # as AgentOS makes one for each request
            self.agent = agent.deep_copy()

    async def close(self):
        if self.mcp:
            await self.mcp.close()

    async def start(self):
        return await self.run("run", "Refund.")

    async def resume(self, yes, edit):
        parked, db = copy.deepcopy(self.parked)
        if db:
            vars(self.agent.db).update(db)
        for asked in parked.active_requirements:
            asked.tool_execution.tool_args.update(edit or {})
            (asked.confirm if yes else asked.reject)()
        return await self.run("continue_run", parked, requirements=parked.requirements)

    async def run(self, method, *args, **more):
        if self.case.streams:
            events = getattr(self.agent, f"a{method}")(
                *args, stream=True, yield_run_output=True, **more
            )
            *earlier, output = [event async for event in events]
            failed = any(getattr(e, "event", "").endswith("RunError") for e in (*earlier, output))
        else:
            if self.is_async:
                output = await getattr(self.agent, f"a{method}")(*args, **more)
            else:
                output = await asyncio.to_thread(getattr(self.agent, method), *args, **more)
            failed = False  # The block is to notice that.
        if failed:
            raise RuntimeError("the run ended with an error")
        if not getattr(output, "is_paused", False):
            return []
        tables = vars(self.agent.db) if self.agent.db else {}
        self.parked = copy.deepcopy((output, {k: v for k, v in tables.items() if "lock" not in k}))
        return [asked.id for asked in output.active_requirements]


async def test_an_agent_that_begins_again_after_an_error_repeats_no_call(streams, Case):
    case = Case(streams, asks=False, model_errors=1, turns=[[{"cents": 250}] * 2])
    agent = (await case.open()).agent
    agent.retries, agent.delay_between_retries = 1, 0
    await case.succeeds()
    assert (case.paid, len(case.told)) == ([250, 250], 2)


async def test_a_generator_is_one_call(streams, Case):
    def refund(cents: int):
        yield "sent, "
        yield case.pay(cents)

    async def arefund(cents: int):
        for part in refund(cents):
            yield part

    arefund.__name__ = "refund"
    case = Case(streams, TimeoutError("no reply"), model_errors=1)
    case.tool = arefund if streams else refund
    from case import approvals

    approvals.retry(case.run, await case.is_held())
    assert await case.send()
    await case.succeeds()
    assert (case.paid, case.told) == ([250, 250], [["sent, refunded"]] * 2)


async def test_a_tool_stays_guarded_for_another_agent_that_shares_it(streams, Case):
    case = Case(streams, TimeoutError("no reply"))
    rig = await case.open()
    rig.agent = Agent(model=rig.agent.model, tools=copy.deepcopy(rig.agent.tools))
    await case.is_held()


async def test_a_stream_that_is_not_async_asks_and_stops(streams, Case):
    case = Case(False, TimeoutError("no reply"))
    rig = await case.open()

    async def run(method, *args, **more):
        events = getattr(rig.agent, method)(*args, stream=True, yield_run_output=True, **more)
        *_, output = await asyncio.to_thread(list, events)
        rig.parked = output, {}
        return [asked.id for asked in output.active_requirements]

    rig.run = run
    await case.is_held()


async def test_a_team_without_a_guard_is_stopped_by_its_member(streams, Case):
    case = Case(streams, TimeoutError("no reply"), source="asking subagent")
    case.guarding = lambda adapter, team: Case.guarding(case, adapter, team.members[0])
    await case.is_held()
    assert case.paid == [250]
