"""The Agent2Agent protocol, through its Python library. A run is a task, which asks by the state
`input-required`, and an answer is a message that names the task."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import httpx
from a2a import types
from a2a.client.card_resolver import parse_agent_card
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.helpers import get_data_parts, get_text_parts, new_data_part, new_text_part

from resumebench.scenarios.service.clients.bridge import RpcRefused, through
from resumebench.scenarios.service.clients.protocol import MISSING, UNREPLIED, Run, Seen
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import Refused, ServiceError, Unreadable
from resumebench.scenarios.subjects.interface import Unsupported

REVISION = "1.0"
_BINDINGS = {"JSONRPC": JsonRpcTransport, "HTTP+JSON": RestTransport}
_CARD = "/.well-known/agent-card.json"
_QUESTION = "resumegate/question"  # A2A gives a question no id. The gate does, and wants it back.
# Nor has it a state for a task that waits for an operator. The gate's error says so.
_IN_DOUBT = re.compile(r'"reason": ?"in_doubt"')
_NO_SUCH_TASK, _OTHER_VERSION, _NO_SUCH_METHOD, _INTERNAL = -32001, -32009, -32601, -32603
_ENDED = ("TASK_STATE_COMPLETED", "TASK_STATE_REJECTED", "TASK_STATE_CANCELED")
_ONLY = f"the check speaks version {REVISION} of A2A, by {' or '.join(_BINDINGS)}"


class _Interface(NamedTuple):
    binding: str
    path: str
    tenant: str = ""


class A2a:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._interface: _Interface | None = None

    def start(self, http: httpx.Client, run: Run) -> Seen:
        said = fill_json(self._service.input, run.values())
        # A start whose reply was lost is sent again under its id, by which a server can know it.
        return self._send(http, run, said["text"] if said.keys() == {"text"} else said, run.uuid)

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        """Each has an id of its own, as a second click would."""
        said = {} if answer is MISSING else run.fill_answer(answer)
        try:
            seen = self._send(http, run, said, run.values()["request"], question)
        except (Refused, ServiceError) as error:
            if not _IN_DOUBT.search(str(error)):
                raise
            run.kept["doubt"] = str(error)
            seen = self.status(http, run)
        run.kept[UNREPLIED] = []
        return seen

    def status(self, http: httpx.Client, run: Run) -> Seen:
        if "task" not in run.kept:
            finished = bool(run.kept.get("only a message"))
            return Seen((), finished, not finished, why=lambda: "No reply had a task.")
        request = types.GetTaskRequest(id=run.kept["task"])
        try:
            return _seen(run, *self._ask(http, "get_task", request, poll=True))
        except RpcRefused as refusal:
            if refusal.code != _NO_SUCH_TASK:
                raise
            return Seen(unknown=True, why=refusal.__str__)

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        """No call has a task go on. But a client sends an answer again that had no reply."""
        if not (unreplied := run.kept.get(UNREPLIED)):
            return None
        return self.answer(http, run, *unreplied)

    def message(self, http: httpx.Client, run: Run) -> Seen:
        raise Unsupported("a task that has ended takes no messages")

    def _send(
        self, http: httpx.Client, run: Run, said: Any, message_id: str, question: str = ""
    ) -> Seen:
        message = types.Message(
            message_id=message_id,
            role=types.Role.ROLE_USER,
            parts=[new_text_part(said) if isinstance(said, str) else new_data_part(said)],
            task_id=run.kept.get("task"),
            context_id=run.kept.get("context"),
            metadata=run.kept.get(f"names {question}"),
        )
        metadata = fill_json(self._service.extra, run.values()) or None
        request = types.SendMessageRequest(message=message, metadata=metadata)
        result, reply = self._ask(http, "send_message", request)
        if result.HasField("task"):
            run.kept.update(task=result.task.id, context=result.task.context_id)
            return _seen(run, result.task, reply)
        if not result.HasField("message"):
            raise Unreadable(f"this is neither a task nor a message. {shown_reply(reply)}")
        run.kept["only a message"] = True
        return self.status(http, run)

    def _ask(
        self, http: httpx.Client, method: str, request: Any, poll: bool = False
    ) -> tuple[Any, httpx.Response]:
        self._interface = binding, path, request.tenant = self._interface or self._find(http)

        async def call(client: Any) -> Any:
            transport = _BINDINGS[binding](client, types.AgentCard(), f"http://replica{path}")
            return await getattr(transport, method)(request)

        try:
            return through(http, call, {"A2A-Version": REVISION}, poll)
        except RpcRefused as refusal:
            if refusal.code in (_OTHER_VERSION, _NO_SUCH_METHOD):
                raise Unreadable(f"{_ONLY}, and this server speaks another. {refusal}") from None
            if refusal.code == _INTERNAL:
                raise ServiceError(str(refusal)) from None
            raise

    def _find(self, http: httpx.Client) -> _Interface:
        """Only the path of the card's URL counts, since each replica has an address of its own."""
        path = self._service.path
        try:
            reply = http.get(_CARD, extensions={"poll": True})
        except Refused:
            return _Interface("JSONRPC", path)
        try:
            offered = parse_agent_card(reply.json()).supported_interfaces
        except Exception:
            raise Unreadable(f"this is not an agent's card. {shown_reply(reply)}") from None
        fitting = [
            _Interface(one.protocol_binding, httpx.URL(one.url).path, one.tenant)
            for one in offered
            if one.protocol_binding in _BINDINGS
            and (one.protocol_version or REVISION).split(".")[:2] == REVISION.split(".")
        ]
        if offered and not fitting:
            listed = ", ".join(
                f"{one.protocol_version} by {one.protocol_binding}" for one in offered
            )
            raise Unreadable(f"{_ONLY}, and this server's card offers {listed[:200]!r}.")
        first = fitting[0] if fitting else _Interface("JSONRPC", path)
        if path == "/":
            return first
        return next((one for one in fitting if one.path == path), first._replace(path=path))


def _seen(run: Run, task: Any, reply: httpx.Response) -> Seen:
    status, why = task.status, partial(shown_reply, reply)
    state = types.TaskState.Name(status.state) if status.state in types.TaskState.values() else ""
    if state == "TASK_STATE_AUTH_REQUIRED":
        raise Unreadable(f"the task waits for a login, which the check cannot give. {why()}")
    if "doubt" in run.kept and state not in _ENDED:
        return Seen(in_doubt=True, settled=True, why=lambda: run.kept["doubt"])
    if state == "TASK_STATE_INPUT_REQUIRED":
        # A server may move the question into the history as an answer comes in.
        said = [m for m in (*task.history, status.message) if m.role == types.Role.ROLE_AGENT]
        marks = [message.message_id for message in said[-1:]]
        marks += [status.timestamp.ToJsonString()] * status.HasField("timestamp")
        name = " ".join(["input-required", *marks])
        if _QUESTION in task.metadata:
            run.kept[f"names {name}"] = {_QUESTION: task.metadata[_QUESTION]}
        return Seen([name], settled=True, why=why, shown=_contents(said[-1:]))
    if state in _ENDED:
        ending = [state, _contents([status.message, *task.artifacts])]
        return Seen(finished=True, settled=True, why=why, ending=ending if ending[1] else None)
    # A task that has failed claims nothing, so somebody has to find out what it did.
    failed = state == "TASK_STATE_FAILED"
    return Seen(in_doubt=failed, settled=failed, why=why)


def _contents(holders: Iterable[Any]) -> list[Any]:
    parts = [part for holder in holders for part in holder.parts]
    return [*get_text_parts(parts), *get_data_parts(parts)]
