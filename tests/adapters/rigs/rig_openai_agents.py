from agents import Agent, Runner, RunState, ToolOutputImage, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from resumegate.adapters.openai_agents import guard

RICH = [ToolOutputImage(image_url="data:image/png;base64,/w==")]
HAS_TIMEOUTS = True


def scripted(decide):
    def reply(request):
        told = [str(i["output"]) for i in request.input if i.get("type") == "function_call_output"]
        calls = [function_call(name, args, call_id=id) for id, name, args in decide(told)]
        return calls or [assistant_message("done")]

    return ScriptedModel([ModelStep.respond(reply)] * 20)


class Rig:
    """The SDK shows a tool's errors and timeouts to the model unless told otherwise."""

    def __init__(self, case):
        self.case = case
        tool = function_tool(case.tool, needs_approval=case.asks, timeout=case.timeout_s)
        self.agent = Agent(name="clerk", model=scripted(case.decide), tools=[tool])
        for _ in range(2):  # as when each request makes its agent around the same tool
            case.guarding(guard, self.agent)

    async def start(self):
        self.parked = (await Runner.run(self.agent, "Refund.")).to_state().to_json()

    async def approve(self):
        state = await RunState.from_json(self.agent, self.parked)
        for asked in state.get_interruptions():
            state.approve(asked)
        if not self.case.streams:
            return await Runner.run(self.agent, state)
        return [event async for event in Runner.run_streamed(self.agent, state).stream_events()]
