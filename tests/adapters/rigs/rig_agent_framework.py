import copy

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    FunctionMiddleware,
    Message,
    tool,
)

from resumegate.adapters.agent_framework import OnceMiddleware

RICH = [Content.from_text("refunded"), Content.from_data(b"\xff", "image/png")]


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
        self.case = case
        self.agent = Agent(
            scripted(case.decide),
            tools=[tool(case.tool, approval_mode="always_require" if case.asks else None)],
            middleware=[case.guarding(OnceMiddleware), Forgiving()],
        )

    async def start(self):
        session = self.agent.create_session()
        self.asked = (await self.agent.run("Refund.", session=session)).user_input_requests
        self.parked = session.to_dict()

    async def approve(self):
        yes = Message("user", [asked.to_function_approval_response(True) for asked in self.asked])
        session = AgentSession.from_dict(copy.deepcopy(self.parked))
        if not self.case.streams:
            return await self.agent.run(yes, session=session)
        return [update async for update in self.agent.run(yes, session=session, stream=True)]
