"""The Model Context Protocol, through its Python library. A tool asks by returning
`input_required`, and the client calls it again with the answer and the reply's `requestState`.

The server keeps no run that could be read. So a run is what its replies have said, in its notes:

- "round N" has the forms and the state of the reply that asked question N.
- "ending" is the result of the first call that succeeded.
"""

import json
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import httpx
import mcp_types as types
from mcp.client import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from resumebench.scenarios.service.clients.bridge import through
from resumebench.scenarios.service.clients.other_arguments import WithOtherArgument, altered
from resumebench.scenarios.service.clients.protocol import (
    ASKED_ANEW,
    MISSING,
    QUESTIONS_DUE,
    Run,
    Seen,
)
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import Refused, ServiceError, Unreadable
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import unknown

REVISION = "2026-07-28"
_MOST_PAGES = 100
_PAUSE_S = 0.05
_AN_ID = re.compile(r"(?=[\w:-]{0,40}\d)[\w:-]{8,}")  # or a time, which is new at each asking


class Mcp:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._mirrored: Any = None  # the arguments that the tool also wants as headers

    def start(self, http: httpx.Client, run: Run) -> Seen:
        try:
            return self._call(http, run, fill_json(self._service.input, run.values()), 0)
        except Refused as refusal:
            if "elicitation/create" not in refusal.response.text:
                raise
            raise Unreadable(
                f"the tool asks in the middle of its call, as before revision {REVISION} of MCP. "
                f"The check needs one that returns `input_required`. {refusal}"
            ) from None

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        asked = next((one for one in _rounds(run) if one["name"] == question), None)
        if asked is None:
            raise Unsupported("only a question that the tool has asked can be answered")
        arguments = asked["arguments"]
        if isinstance(answer, WithOtherArgument):
            arguments = altered(self._service.input, arguments, answer.number, run)
            answer = answer.answer
        forms, answer = asked["forms"], run.fill_answer(answer)
        said = {key: _response(answer, form, len(forms) > 1) for key, form in forms.items()}
        return self._call(http, run, arguments, asked["number"], said, asked["state"])

    def status(self, http: httpx.Client, run: Run) -> Seen:
        if "ending" in run.kept:
            return Seen(finished=True, ending=run.kept["ending"])
        if rounds := _rounds(run):
            return _asking(rounds[-1])
        return Seen(unknown=True, why=lambda: "No call had a whole reply.")

    def recover(self, http: httpx.Client, run: Run) -> None:
        return None

    def message(self, http: httpx.Client, run: Run) -> Seen:
        raise Unsupported("an MCP tool takes no messages")

    def _call(
        self,
        http: httpx.Client,
        run: Run,
        arguments: dict[str, Any],
        answered: int,
        responses: dict[str, Any] | None = None,
        state: str | None = None,
    ) -> Seen:
        if self._mirrored is None:
            self._mirrored = x_mcp_header_map(self._find_tool(http).input_schema)
        headers, service = mcp_param_headers(self._mirrored, arguments), self._service
        until_s = time.monotonic() + service.wait_s
        while True:
            call = partial(
                ClientSession.call_tool,
                name=service.tool,
                arguments=arguments,
                input_responses=responses,
                request_state=state,
                meta=fill_json(service.extra, run.values()) or None,
                allow_input_required=True,
            )
            result, reply = through(http, partial(self._in_session, call), headers)
            if isinstance(result, types.CallToolResult):
                return _ended(run, result, reply)
            if result.input_requests:
                return _asked(run, result, reply, arguments, answered + 1)
            if time.monotonic() > until_s:
                raise ServiceError(f"the tool had no result after {service.wait_s:g} s (`wait_s`).")
            # A state without a question tells the client to come back.
            responses, state = None, result.request_state
            time.sleep(_PAUSE_S)

    def _find_tool(self, http: httpx.Client) -> Any:
        self._require_revision(http)
        tools, cursor = dict[str, Any](), None
        for _ in range(_MOST_PAGES):
            call = partial(
                ClientSession.list_tools, params=types.PaginatedRequestParams(cursor=cursor)
            )
            page, _ = through(http, partial(self._in_session, call), poll=True)
            tools |= {tool.name: tool for tool in page.tools}
            if self._service.tool in tools:
                return tools[self._service.tool]
            if not (cursor := page.next_cursor):
                break
        raise Unreadable(f"`tool`: {unknown('tool', self._service.tool, tools)}")

    def _require_revision(self, http: httpx.Client) -> None:
        discover = partial(ClientSession.send_discover, version=REVISION)
        try:
            found, reply = through(http, partial(self._in_session, discover), poll=True)
            if REVISION in (found.get("supportedVersions") or ()):
                return
        except Refused as refusal:
            reply = refusal.response
            if reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                raise Unreadable(f"the server wants a login, under `headers`. {refusal}") from None
            if "jsonrpc" not in reply.text:
                raise Unreadable(f"no MCP server is at this `path`. {refusal}") from None
        raise Unreadable(
            f"the check speaks revision {REVISION} of MCP, and this server speaks another. Before "
            "that revision, a confirmation is part of a connection and cannot be sent again. "
            + shown_reply(reply)
        )

    async def _in_session(self, call: Callable[[Any], Awaitable[Any]], client: Any) -> Any:
        url = f"http://replica{self._service.path}"
        forms = types.ElicitationCapability(form=types.FormElicitationCapability())
        async with (
            streamable_http_client(url, http_client=client, max_sse_event_size=None) as streams,
            ClientSession(
                dispatcher=_NewIds(*streams),
                elicitation_callback=_dismiss,
                elicitation_capabilities=forms,
                validate_tool_results=False,
            ) as session,
        ):
            abilities = types.ServerCapabilities()
            session.adopt(
                types.DiscoverResult(supported_versions=[REVISION], capabilities=abilities)
            )
            return await call(session)


class _NewIds(JSONRPCDispatcher):  # type: ignore[misc, unused-ignore]
    """Each call has a session of its own, which would count from 1. An id must not recur."""

    async def send_raw_request(
        self, method: str, params: Any, opts: Any = None, **more: Any
    ) -> Any:
        opts = {**(opts or {}), "request_id": uuid.uuid4().hex[:12]}
        return await super().send_raw_request(method, params, opts, **more)


async def _dismiss(context: Any, params: Any) -> Any:
    """The library offers forms only if it has a callback. This revision never calls it."""
    return types.ElicitResult(action="cancel")


def _response(answer: Any, form: Mapping[str, Any], one_of_several: bool) -> Any:
    if answer is None or answer is MISSING or answer == "cancel":
        return types.ElicitResult(action="cancel")
    if answer is False or answer == "decline":
        return types.ElicitResult(action="decline")
    if not (answer is True or answer == "accept" or isinstance(answer, dict)):
        raise Unreadable(
            "an answer to an MCP tool is a table of its form's fields, such as { ok = true }. "
            "true accepts a form without fields, and false declines."
        )
    content = answer if isinstance(answer, dict) else {}
    if one_of_several:
        own = form["requestedSchema"].get("properties", {})
        content = {name: value for name, value in content.items() if name in own}
    try:
        return types.ElicitResult(action="accept", content=content)
    except ValueError:
        raise Unreadable(
            "a field of an MCP form is a text, a number, true or false, or a list of texts."
        ) from None


def _rounds(run: Run) -> list[dict[str, Any]]:
    found = (one for name, one in run.kept.items() if name.startswith("round "))
    return sorted(found, key=lambda one: one["number"])


def _asking(asked: Mapping[str, Any]) -> Seen:
    shown = [form["message"] for form in asked["forms"].values()]
    return Seen([asked["name"]], settled=True, shown=shown)


def _asked(run: Run, result: Any, reply: httpx.Response, arguments: Any, number: int) -> Seen:
    forms = {}
    for key, request in result.input_requests.items():
        if not isinstance(request.params, types.ElicitRequestFormParams):
            raise Unreadable(f"the check can fill in only forms. {shown_reply(reply)}")
        forms[key] = request.params.model_dump(mode="json", by_alias=True, exclude={"meta"})
    wording = _AN_ID.sub("", json.dumps(forms, sort_keys=True, ensure_ascii=False))
    known = {one["number"]: one["wording"] for one in _rounds(run)}
    is_old = any(said == wording for place, said in known.items() if place < number)
    is_undue = number > (run.kept.get(QUESTIONS_DUE) or number)
    # A yes to such a question would be a new consent, for which the tool may rightly pay.
    if is_old or is_undue or known.get(number, wording) != wording:
        raise Refused(reply, ASKED_ANEW)
    asked = {"name": f"{', '.join(forms)} #{number}", "number": number, "forms": forms}
    asked |= {"wording": wording, "state": result.request_state, "arguments": arguments}
    run.kept[f"round {number}"] = asked
    return _asking(asked)


def _ended(run: Run, result: Any, reply: httpx.Response) -> Seen:
    if result.is_error:
        raise Refused(reply, "ToolError")
    ending = result.model_dump(mode="json", include={"content", "structured_content"})
    run.kept.setdefault("ending", ending)
    return Seen(finished=True, settled=True, ending=ending)
