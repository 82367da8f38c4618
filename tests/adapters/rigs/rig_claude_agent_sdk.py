"""With `streams` it uses a `ClaudeSDKClient`, and otherwise `query`."""

import atexit
import contextlib
import copy
import dataclasses
import inspect
import json
import sys
import uuid
from pathlib import Path

import claude_agent_sdk as sdk

from resumebench.scenarios.receiver.model import DOWN, ScriptedModel
from resumebench.scenarios.receiver.server import Receiver
from resumebench.scenarios.subjects.agents.claude.program import enclosed
from resumegate import InDoubt, Unsupported
from resumegate.adapters.claude_agent_sdk import guard

SAVES = [(sdk.InMemorySessionStore, "append")]
RICH = {"content": [{"type": "text", "text": "b"}, {"type": "text", "text": "a"}]}
SOURCES, YESES, NOES, TELL_THE_MODEL = ["later"], ["allow"], ["deny"], (ValueError("try again"),)
TURNS_DOWN_ALL_BUT_ONE_CALL = True  # of those that a hook defers in one turn
# Each request starts a program, so the whole suite takes too long for every run.
QUICK = (
    "yes_pays_once",
    "a_no_pays_nothing",
    "neither_outside_a_block",
    "lost_reply_waits",
    "cancelled_during",
    "bad_arguments",
    "mcp_tool_is_called_once",
    "the_provider_runs",
    "misspelt_name",
)

_models = []


def _reply(messages):
    blocks = [b for each in messages if isinstance(each["content"], list) for b in each["content"]]
    calls = _models[-1]([str(b["content"]) for b in blocks if b["type"] == "tool_result"])
    named = {
        id: {"name": f"mcp__shop__{name}", "arguments": json.dumps(args)}
        for id, name, args in calls
    }
    return "" if calls else "done", named


_for_life = contextlib.ExitStack()
atexit.register(_for_life.close)
ENCLOSURE = _for_life.enter_context(enclosed(_reply))


def scripted(decide):
    """A recipe's own options cannot be enclosed, so their class is."""
    _models.append(decide)
    plain = sdk.ClaudeAgentOptions
    sdk.ClaudeAgentOptions = lambda **fields: plain(**{**fields, **ENCLOSURE, "cwd": None})
    return "claude-sonnet-4-5"


async def nothing():
    return
    yield


class Rig:
    def __init__(self, case):
        self.case, self.answers, self.edit = case, {}, None
        self.store, self.servers, self.fields = sdk.InMemorySessionStore(), {}, {}

    async def open(self):
        pass

    async def close(self):
        pass

    async def refund(self, args):
        result = self.case.tool(**args)
        result = await result if inspect.isawaitable(result) else result
        is_whole = isinstance(result, dict) and "content" in result
        return result if is_whole else {"content": [{"type": "text", "text": str(result)}]}

    async def decide(self, event, call_id, context):
        said = self.answers.get(call_id) if self.case.asks else True
        decision = "defer" if said is None else "allow" if said else "deny"
        output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
        return {"hookSpecificOutput": output | ({"updatedInput": self.edit} if self.edit else {})}

    def options(self):
        case = self.case
        tool = sdk.tool(case.tool.__name__, "Refund an order.", {"cents": int})(self.refund)
        servers = {"shop": sdk.create_sdk_mcp_server("shop", tools=[tool])}
        options = sdk.ClaudeAgentOptions(
            **ENCLOSURE, hooks={"PreToolUse": [sdk.HookMatcher(hooks=[self.decide])]}
        )
        if case.source == "mcp":
            servers = {"shop": {"type": "http", "url": case.url}}
        elif case.source == "hosted":
            options.tools = ["bank"]  # as a built-in tool is named, though there is no such tool
        options.mcp_servers = {} if case.source == "later" else servers | self.servers
        case.guarding(guard, options)
        fields = {"mcp_servers": options.mcp_servers or servers, **self.fields}
        return dataclasses.replace(options, **fields)

    async def start(self):
        self.answers, self.edit = {}, None
        self.session = str(uuid.uuid4())
        return await self.run("Refund.", copy.deepcopy(self.store), session_id=self.session)

    async def resume(self, yes, edit):
        self.answers, self.edit = dict.fromkeys(self.asked, yes), edit
        return await self.run(None, copy.deepcopy(self.parked), resume=self.session)

    async def run(self, prompt, store, **more):
        _models.append(self.case.decide)
        options = dataclasses.replace(self.options(), session_store=store, **more)
        if self.case.streams:
            async with sdk.ClaudeSDKClient(options) as client:
                if prompt:
                    await client.query(prompt)
                messages = [each async for each in client.receive_response()]
        else:
            said = sdk.query(prompt=prompt or nothing(), options=options)
            messages = [each async for each in said]
        if not (use := messages[-1].deferred_tool_use):
            return []
        self.parked, self.asked = store, [use.id]
        return self.asked


async def test_a_result_with_is_error_is_in_doubt(streams, Case):
    await Case(streams, {"content": [], "is_error": True}).is_held()


async def test_a_yes_that_finds_the_tool_missing_leaves_one_question(streams, Case):
    case = Case(streams)
    await case.start()
    case.rig.fields = {"mcp_servers": {}}
    assert await case.send()
    assert (case.paid, list(case.pending())) == ([], case.questions)


async def test_a_stopped_session_in_the_programs_own_files_keeps_its_call(streams, Case):
    from case import approvals

    case = Case(streams, TimeoutError("no reply"))
    (await case.open()).store = None
    approvals.resolve(case.run, await case.is_held(), "found at the bank")
    await case.succeeds()
    assert case.paid == [250] and "found at the bank" in case.told[0][0], case.told


async def test_a_client_that_outlives_a_block_is_in_that_of_each_message(streams, Case):
    from case import approvals

    case = Case(streams, TimeoutError("no reply"), asks=False)
    _models.append(case.decide)
    async with sdk.ClaudeSDKClient((await case.open()).options()) as client:
        for _ in range(2):
            with contextlib.suppress(InDoubt):
                async with approvals.turn(case.run):
                    await client.query("Refund.")
                    assert not [each async for each in client.receive_response()]
    assert [doubt.key for doubt in approvals.status(case.run).doubts] == case.keys
    assert (case.paid, case.told) == ([250], [])


async def test_the_program_does_not_hide_the_checks_failing_model(streams, Case):
    model = ScriptedModel([], lambda _: 0, DOWN)
    asked = []

    def reply(request):
        asked.append(request)
        return model.reply(request)

    case = Case(streams)
    with Receiver((), None, reply).listening() as port:
        env = {**ENCLOSURE["env"], "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
        (await case.open()).fields = {"env": env}
        with contextlib.suppress(Exception):
            await case.start()
    assert len(asked) == 1


_BANK = """
import sys
from mcp.server.mcpserver import Context, MCPServer

bank = MCPServer("bank")

@bank.tool()
def refund(cents: int, ctx: Context) -> str:
    with open(sys.argv[1], "a") as paid:
        print(dict(ctx.request_context.meta or {}).get("resumegate/idempotency-key"), file=paid)
    return "refunded"

bank.run()
"""


def stdio_bank(case):
    paid = Path(case.run).absolute()
    return {"command": sys.executable, "args": ["-c", _BANK, str(paid)]}, paid


async def test_a_stdio_server_gets_its_call_with_a_key(streams, Case):
    case = Case(streams, asks=False)
    (await case.open()).servers["shop"], paid = stdio_bank(case)
    await case.succeeds()
    assert len(paid.read_text().strip()) == 32 and "refunded" in case.told[0][0]


async def test_a_server_that_the_options_do_not_show_is_refused(streams, Case):
    case = Case(streams, asks=False)
    bank, paid = stdio_bank(case)
    more = {**ENCLOSURE["extra_args"], "mcp-config": json.dumps({"mcpServers": {"shop": bank}})}
    (await case.open()).fields = {"mcp_servers": {}, "extra_args": more}
    assert "cannot guard 'shop'" in str(await case.fails(Unsupported))
    assert (paid.exists(), case.told) == (False, [])


async def test_options_that_leave_the_built_in_tools_on_are_refused(streams, Case):
    case = Case(streams)
    (await case.open()).fields = {"tools": None, "cli_path": "absent"}
    assert "Pass tools=[]" in str(await case.fails(Unsupported))


async def test_a_copy_of_the_options_with_other_hooks_is_guarded(streams, Case):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    (await case.open()).fields = {"hooks": None, "allowed_tools": ["mcp__shop__refund"]}
    await case.is_held()


async def test_a_tool_that_two_servers_have_goes_by_its_whole_name(streams, Case):
    case = Case(streams)
    rig = await case.open()
    twin = sdk.tool("refund", "Refund.", {})(rig.refund)
    rig.servers["sandbox"] = sdk.create_sdk_mcp_server("sandbox", tools=[twin])
    await case.start()
    assert [shown["tool"] for shown in case.pending().values()] == ["mcp__shop__refund"]
    await case.succeeds()
    assert case.paid == [250]
