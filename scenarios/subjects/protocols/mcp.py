"""An MCP server as a subject. Each step is a tool, and the server keeps no state.

So the run is its client's, which stores each question and each result in a file of its own.
Behind the gate only the server changes: the client takes no lock, and always sends its keys.
"""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from mcp import Client
from mcp.server.mcpserver import Elicit, MCPServer, RequestStateSecurity, Resolve
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, ElicitResult, InputRequiredResult
from pydantic import BaseModel

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.gating import (
    as_held,
    importing_gate,
    open_gate,
    serving,
    settle,
)
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, named_question, steps_of
from resumebench.scenarios.subjects.snapshots import Snapshots

_ABILITIES = Abilities(
    workflows=("two_questions",), lacks={"fork": "the server keeps no run to go back in"}
)
_KEY = "resumegate/idempotency-key"
_SEALED_FOR_S = 86_400  # The SDK's ten minutes would end a long search's parked runs.


class Consent(BaseModel):
    ok: bool


def confirm(run: str) -> Any:
    return Elicit(f"Go on with {run}?", Consent)


class Mcp:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._steps = steps_of(setup, [*_ABILITIES.workflows, "two_approvals"], ["resumegate"])
        self._folder, self._probe, self._gate = setup.address, probe, open_gate(setup, probe)
        seal = RequestStateSecurity(keys=[setup.store_id.ljust(32)], ttl=_SEALED_FOR_S)
        self._server = MCPServer("orders", request_state_security=seal, log_level="WARNING")
        for step in self._steps:
            self._server.add_tool(self._tool(step), name=step)
        if self._gate:
            from resumegate.adapters.mcp_server import guard

            idempotent = self._steps if self._gate.idempotent else ()
            guard(self._server, self._gate.approvals, idempotent=idempotent)

    def _tool(self, step: str) -> Any:
        def perform(run: str, answer: bool | None) -> bool | None:
            if self._gate:
                self._gate.perform(Effects(self._probe, run), step, answer)
            else:
                Effects(self._probe, run).perform(step, answer)
            return answer

        def plain(run: str) -> bool | None:
            return perform(run, None)

        def confirmed(run: str, consent: Annotated[Consent, Resolve(confirm)]) -> bool | None:
            return perform(run, consent.ok)

        return confirmed if step in BEHIND_QUESTION else plain

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        return self.recover(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        """It sends the request even if it has had a result, as a retry or a second click does."""
        step = named_question(self._steps, question)
        if step not in self._steps or not (asked := self._file(run, step, "asked").load()):
            raise Refusal("the server has asked no such question")
        said = ElicitResult(action="accept", content={"ok": answer})
        responses = dict.fromkeys(asked["keys"], said)
        if not self._call(run, step, input_responses=responses, request_state=asked["state"]):
            raise Refusal("the server has asked again")
        return self._go_on(run)

    def recover(self, run: str) -> State:
        if (step := self._due(run)) and (accepted := self._accepted(run, step)):
            return self.resume(run, step, accepted[0])
        return self._go_on(run)

    def inspect(self, run: str) -> State:
        state, step = self._stored(run), self._due(run)
        if not (self._gate and step):
            return state
        at_gate = self._gate.approvals.status(_at_gate(run, step)).state
        is_unsaved = at_gate == "finished" and self._accepted(run, step)
        return as_held(state, "interrupted" if is_unsaved else at_gate)

    def release(self, run: str, fired: Sequence[str]) -> State:
        if self._gate and (step := self._due(run)):
            result = next(iter(self._accepted(run, step)), None)
            with serving(run):
                settle(
                    self._gate.approvals, _at_gate(run, step), fired.__contains__, lambda _: result
                )
        return self.recover(run)

    def _accepted(self, run: str, step: str) -> list[bool]:
        """The answer that the gate has taken. Its sender, if alive, would send it again."""
        log = self._gate.approvals.log(_at_gate(run, step)) if self._gate else []
        answers = (entry.answer for entry in log if entry.verdict == "accepted")
        return [response["content"]["ok"] for answer in answers for response in answer.values()]

    def _go_on(self, run: str) -> State:
        while (state := self._stored(run)).status in ("unknown", "running"):
            self._call(run, self._steps[len(state.done)])
        return state

    def _call(self, run: str, step: str, **answer: Any) -> bool:
        """Whether the tool has run."""

        async def send() -> Any:
            async with Client(self._server, elicitation_callback=_never) as client:
                more = {"meta": {_KEY: f"{run}/{step}"}, "allow_input_required": True, **answer}
                try:
                    return await client.session.call_tool(step, {"run": run}, **more)
                except MCPError as error:
                    return error  # The client would raise it within a group.

        with serving(run):
            reply = asyncio.run(send())
        if isinstance(reply, MCPError):
            is_refusal = reply.code == INVALID_PARAMS or reply.data == {"reason": "busy"}
            raise Refusal(reply) if is_refusal else reply
        if isinstance(reply, InputRequiredResult):
            asked = {"keys": list(reply.input_requests), "state": reply.request_state}
            self._file(run, step, "asked").save(asked)
        elif reply.is_error:
            raise RuntimeError(reply.content[0].text)
        else:
            self._file(run, step, "done").save(reply.structured_content)
        return not isinstance(reply, InputRequiredResult)

    def _due(self, run: str) -> str | None:
        return next((s for s in self._steps if not self._file(run, s, "done").peek()), None)

    def _stored(self, run: str) -> State:
        step = self._due(run)
        done = self._steps[: self._steps.index(step)] if step else self._steps
        asked = (each for each in done if each in BEHIND_QUESTION)
        answers = {each: self._file(run, each, "done").peek()["result"] for each in asked}
        if step and self._file(run, step, "asked").peek():
            return State("parked", [step], answers, done)
        return State(
            "finished" if not step else "running" if done else "unknown", (), answers, done
        )

    def _file(self, run: str, step: str, what: str) -> Snapshots:
        return Snapshots(self._folder, Effects(self._probe, run, f"{step}-{what}"))


def _at_gate(run: str, step: str) -> str:
    return f"key:{run}/{step}"


async def _never(context: Any, params: Any) -> Any:
    """By having this, the client says that it takes questions."""
    raise RuntimeError("the server has asked in mid-call, as revisions before 2026-07-28 do")


preload = importing_gate("mcp_server", "anyio._backends._asyncio", "jsonschema")


def open(setup: Setup, probe: Probe) -> Subject:
    return Mcp(setup, probe)
