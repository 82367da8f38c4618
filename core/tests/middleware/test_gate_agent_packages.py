"""Deep Agents and MCP tools. They need the newest LangChain, so core/tests/newest.sh runs these."""

import json
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from gate_agents import (
    APPROVE,
    REJECT,
    Model,
    agent,
    approved,
    calls,
    decide,
    fails_once,
    keys,
    paid,
    refund_tool,
    reply,
)
from gate_rig import CONFIG, KILLED, die
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from resumegate import InDoubt
from resumegate.langchain import OnceMiddleware

if find_spec("langchain_mcp_adapters"):
    from langchain_mcp_adapters.client import MultiServerMCPClient

    def bank_tools(site, **options):
        args = [str(Path(__file__).with_name("mcp_bank.py")), str(site.folder / "ledger")]
        server = {"transport": "stdio", "command": sys.executable, "args": args}
        with site.open(agent(), gate=False) as client:
            return client.run(MultiServerMCPClient({"bank": server}, **options).get_tools())

    def test_an_mcp_tool_sends_its_key_and_its_error_leaves_a_doubt(make_site):
        site = make_site("sqlite-async")
        with site.open(agent(*bank_tools(site))) as client:
            assert reply(approved(client, 1)) == "refunded 1"
            with pytest.raises(InDoubt):
                approved(client, 2)
            [doubt] = client.sweep()["order-1"].doubts
            assert (doubt.details, doubt.key) == ({"order": 2}, keys(site)[1])
            assert reply(client.resolve(CONFIG, "found")) == "refunded 1 | found"
        assert paid(site) == [1, 2]

    def test_an_interceptor_can_neither_repeat_a_failed_request_nor_hide_it(make_site):
        async def stubborn(request, handler):
            await handler(request)
            with suppress(Exception):
                await handler(request)
            return ToolMessage("It did not work.", tool_call_id="call_0")

        site = make_site("sqlite-async")
        tools = bank_tools(site, tool_interceptors=[stubborn])
        with site.open(agent(*tools)) as client, pytest.raises(InDoubt):
            approved(client, 2)
        assert paid(site) == [2]

    def test_no_effect_may_judge_an_mcp_error(make_site):
        site, options = make_site("sqlite-async"), {"no_effect": lambda e: "not reply" in str(e)}
        with site.open(agent(*bank_tools(site), **options)) as client:
            assert ("not reply" in reply(approved(client, 2)), client.stalled()) == (True, {})

    def test_two_requests_of_a_tool_of_the_users_share_no_key(make_site):
        site = make_site("sqlite-async")
        [refund] = bank_tools(site)

        @tool
        async def both() -> None:
            """Refund two orders."""
            for order in (1, 3):
                await refund.ainvoke({"order": order})

        with site.open(agent(both)) as client:
            client.invoke(calls("both"), CONFIG)
        assert len(set(keys(site)) - {"None"}) == 2


if find_spec("deepagents"):
    from deepagents import create_deep_agent

    def deep_agent(*tools, **options):
        return lambda saver: create_deep_agent(
            Model(),
            tools,
            interrupt_on={"refund": True},
            middleware=[OnceMiddleware(**options)],
            checkpointer=saver,
        )

    @pytest.mark.parametrize("read_only", [[], ["task"]])
    def test_the_general_purpose_subagent_is_guarded(each_mode, read_only):
        site = each_mode
        refund = refund_tool(site, after=fails_once(site, TimeoutError()))
        job = json.dumps([["refund", {"order": 1}], ["refund", {"order": 2}]])
        request = calls("task", description=job, subagent_type="general-purpose")
        with site.open(deep_agent(refund, read_only=read_only)) as client:
            ticket = client.invoke(request, CONFIG)["__interrupt__"][0].id
            with pytest.raises(InDoubt):
                decide(client, ticket, REJECT, APPROVE)
            doubts = {doubt.once: doubt.key for doubt in client.sweep()["order-1"].doubts}
            output = client.resolve(CONFIG, "found", key=doubts.pop("refund"))
            if not read_only:
                output = client.retry(CONFIG, key=doubts.pop("task"))
            assert (reply(output).endswith("| found"), doubts) == (True, {})
        assert paid(site) == [2]

    def test_a_file_in_the_state_outlives_a_kill_after_its_call_was_recorded(sqlite):
        @contextmanager
        def around_store(name):
            yield
            if name == "receipt":
                die()

        def write(client):
            return client.invoke(calls("write_file", file_path="/a.txt", content="hello"), CONFIG)

        def recover(client):
            return client.sweep(), client.get_state(CONFIG).values["files"]

        assert sqlite.call(deep_agent(), write, around_store=around_store) == KILLED
        sqlite.expire_leases()
        left, files = sqlite.call(deep_agent(), recover)
        assert left == {} and "hello" in files["/a.txt"]["content"]
