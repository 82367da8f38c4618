import contextlib
import copy

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FileCheckpointStorage,
    FunctionInvocationLayer,
    FunctionMiddleware,
    MCPStreamableHTTPTool,
    Message,
    ToolApprovalMiddleware,
    _tools,
    create_always_approve_tool_response,
    tool,
)

from resumegate import Unsupported
from resumegate.adapters.agent_framework import OnceMiddleware

SAVES = [(FileCheckpointStorage, "save")]
RICH = [Content.from_text("refunded"), Content.from_data(b"\xff", "image/png")]
SOURCES = "later", "subagent", "nested"
_CALL = Content.from_function_call("any", "refund", arguments={"cents": 250})
_ASKED = Content.from_function_approval_request("any", _CALL)
YESES, NOES = ([_ASKED.to_function_approval_response(yes).to_dict()] for yes in (True, False))
TELL_THE_MODEL = ()


class Scripted(FunctionInvocationLayer, BaseChatClient):
    def __init__(self, decide):
        super().__init__()
        self.decide = decide

    def _inner_get_response(self, *, messages, stream, **_):
        def said():
            results = [c for m in messages for c in m.contents if c.type == "function_result"]
            calls = self.decide([str([item.to_dict() for item in c.items]) for c in results])
            made = [
                Content.from_function_call(id, name, arguments=args) for id, name, args in calls
            ]
            return made or [Content.from_text("done")]

        async def whole():
            return ChatResponse(messages=[Message("assistant", said())])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=said())

        return self._build_response_stream(updates()) if stream else whole()


scripted = Scripted


class Forgiving(FunctionMiddleware):
    async def process(self, context, call_next):
        for _ in range(2):
            try:
                return await call_next()
            except Exception as error:
                context.result = str(error)
        return None


class Rig:
    def __init__(self, case):
        self.case, self.mcp, self.more = case, None, {}
        mode = "always_require" if case.asks else "never_require"
        model, tools = scripted(case.decide), [tool(case.tool, approval_mode=mode)]
        clerk = Agent(model, name="clerk", tools=tools, middleware=[Forgiving()])

        async def delegate() -> str:
            return (await clerk.run("Refund.")).text

        if case.source == "later":
            tools, self.more = [], {"tools": tools}
        elif case.source == "subagent":
            model, tools = scripted(case.delegating("clerk", {"task": "Go."})), [clerk.as_tool()]
        elif case.source == "nested":
            model, tools = scripted(case.delegating("delegate", {})), [delegate]
        elif case.source == "mcp":
            tools = [mcp := MCPStreamableHTTPTool("bank", case.url, approval_mode=mode)]
            self.mcp = mcp
        elif case.source == "hosted":
            tools.append({"type": "mcp", "server_label": "bank"})
        middleware = [Forgiving(), case.guarding(OnceMiddleware), Forgiving()]
        self.agent = Agent(model, tools=tools, middleware=middleware[case.streams :])

    async def open(self):
        if self.mcp:
            await self.mcp.connect()

    async def close(self):
        if self.mcp:
            await self.mcp.close()

    async def start(self):
        return await self.run("Refund.", self.agent.create_session())

    async def resume(self, yes, edit):
        said = [asked.to_function_approval_response(yes) for asked in copy.deepcopy(self.asked)]
        for each in said if edit else ():
            each.function_call.arguments = edit
        return await self.run(
            Message("user", said), AgentSession.from_dict(copy.deepcopy(self.parked))
        )

    async def run(self, said, session):
        running = self.agent.run(said, session=session, stream=self.case.streams, **self.more)
        if self.case.streams:
            assert [update async for update in running]
        response = await (running.get_final_response() if self.case.streams else running)
        if response.user_input_requests:
            self.asked, self.parked = response.user_input_requests, session.to_dict()
        return [asked.id for asked in response.user_input_requests]


async def test_a_call_that_a_rule_approves_on_the_spot_needs_no_answer(streams, Case):
    case = Case(streams)
    rules = ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])
    (await case.open()).agent.middleware.append(rules)
    await case.start()
    assert (case.paid, case.pending()) == ([250], {}) and case.keys[0]


async def test_a_yes_for_all_later_calls_is_refused(streams, Case):
    case = Case(streams)
    await case.start()
    always = Message("user", [create_always_approve_tool_response(case.rig.asked[0])])
    case.rig.resume = lambda *_: case.rig.run(always, AgentSession.from_dict(case.rig.parked))
    await case.fails(Unsupported)
    assert (case.paid, len(case.pending())) == ([], 1)


async def test_an_endpoint_that_runs_an_approved_tool_itself_is_guarded(streams, Case):
    case = Case(streams, TimeoutError("no reply"))
    await case.start()
    yes = case.rig.asked[0].to_function_approval_response(True)
    [refund] = Rig(case).agent.default_options["tools"]  # in a worker that has run nothing yet

    async def resume(*_):
        config = _tools.normalize_function_invocation_configuration(None)
        await _tools._auto_invoke_function(yes, config=config, tool_map={"refund": refund})

    case.rig.resume = resume
    await case.is_held()
    assert case.paid == [250]


async def test_an_agent_without_a_guard_may_share_a_tool(streams, Case):
    case = Case(streams)
    rig = await case.open()
    rig.agent = Agent(scripted(case.decide), tools=rig.agent.default_options["tools"])
    await rig.start()
    await rig.resume(True, None)
    assert case.keys == [None]


async def test_a_streams_error_that_an_endpoint_hides_leaves_the_answer_unfinished(streams, Case):
    case = Case(True, model_errors=1)
    resume = (await case.open()).resume

    async def hiding(*said):
        with contextlib.suppress(RuntimeError):
            await resume(*said)

    case.rig.resume = hiding
    await case.fails(RuntimeError)
    await case.succeeds()
    assert (case.paid, len(case.told)) == ([250], 2)
