"""Run with a protocol's library: what its client sends, and what it makes of odd replies."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from resumebench.scenarios.service.clients import merged, open_client
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.web import Refused, ServiceError, Unreadable

URL = "http://127.0.0.1:1"


def client_of(serve, **keys):
    """`serve` is given a request's JSON, or its path, and gives a result or a whole response."""
    sent = []

    def handle(request):
        body = json.loads(request.content) if request.content else request.url.path
        sent.append((request, body))
        if isinstance(reply := serve(body), httpx.Response):
            return reply
        return httpx.Response(200, json={"jsonrpc": "2.0", "id": body["id"], "result": reply})

    service = Service.model_validate({"command": "x", "effect": "POST /pay", **keys})
    return open_client(service, Path(), transport=httpx.MockTransport(handle)), sent


def error(code, status=200, **more):
    said = {"code": code, "message": "no", **more}
    return httpx.Response(status, json={"jsonrpc": "2.0", "id": None, "error": said})


@contextmanager
def raises(sort, text):
    try:
        yield
    except sort as raised:
        assert text in str(raised), raised
    else:
        raise AssertionError(f"nothing raised {text!r}")


def mcp():
    cached = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    order = {"order": {"type": "string", "x-mcp-header": "Order"}}
    tool = {"name": "pay", "inputSchema": {"type": "object", "properties": order}}
    done = {"resultType": "complete", "content": []}

    def form(field):
        schema = {"type": "object", "properties": {field: {"type": "string"}}}
        params = {"message": "Pay?", "requestedSchema": schema}
        return {"method": "elicitation/create", "params": params}

    def asks(**more):
        return {"resultType": "input_required", **more}

    def server(*calls, discover=None, name="pay"):
        replies = iter(calls)

        def serve(body):
            if body["method"] == "server/discover":
                usual = {**cached, "supportedVersions": ["2026-07-28"], "capabilities": {}}
                return discover or usual
            if body["method"] == "tools/list":
                later = body["params"].get("cursor")
                return cached | ({"tools": [tool]} if later else {"tools": [], "nextCursor": "2"})
            return next(replies)

        keys = {"tool": name, "input": {"order": "{run}"}, "extra": {"key": "{run}"}}
        return client_of(serve, protocol="mcp", path="/mcp", **keys)

    def answered(client, answer):
        asked = client.start(URL, "r1")
        return client.answer(URL, "r1", asked.questions[0], answer, merged([asked.detail]))

    two = asks(inputRequests={"one": form("a"), "two": form("b")}, requestState="\N{SNOWMAN} 1")
    client, sent = server(two, asks(requestState="later"), done)
    assert answered(client, {"a": "{run}", "b": "{so}"}).status == "finished"
    (_, first), (request, second), (_, third) = sent[-3:]
    assert len({body["id"] for _, body in sent}) == len(sent)
    assert not first["params"].keys() & {"requestState", "inputResponses"}
    assert second["params"]["requestState"] == "\N{SNOWMAN} 1"
    assert second["params"]["inputResponses"] == {
        "one": {"action": "accept", "content": {"a": "r1"}},
        "two": {"action": "accept", "content": {"b": "{so}"}},
    }
    assert third["params"]["requestState"] == "later" and "inputResponses" not in third["params"]
    meta = second["params"]["_meta"]
    assert meta["key"] == "r1"
    assert meta["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {"form": {}}}
    names = ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Param-Order")
    assert [request.headers[name] for name in names] == ["2026-07-28", "tools/call", "pay", "r1"]

    one = asks(inputRequests={"one": form("a")})
    for answer, action in ((True, "accept"), (False, "decline"), (None, "cancel")):
        client, sent = server(one, done)
        answered(client, answer)
        assert sent[-1][1]["params"]["inputResponses"]["one"]["action"] == action
        assert "requestState" not in sent[-1][1]["params"]

    cut = httpx.Response(200, headers={"content-type": "text/event-stream"}, text=": hello\n\n")
    login = {"mode": "url", "message": "Log in", "url": "http://127.0.0.1:1/"}
    for reply, sort, text in (
        (done | {"isError": True}, Refused, "isError"),
        (error(-32602, 400), Refused, "-32602"),
        (one, Refused, "input_required"),
        (httpx.Response(503), ServiceError, "503"),
        (cut, ServiceError, "end before their result"),
        (httpx.Response(200, json={"hello": 1}), Unreadable, "hello"),
        (asks(inputRequests={"x": form("a") | {"params": login}}), Unreadable, "only forms"),
    ):
        client, sent = server(one, reply)
        with raises(sort, text):
            answered(client, True)
        assert sum(body["method"] == "tools/call" for _, body in sent) == 2
    for answer, text in (("yes", "a table of its form's fields"), ({"a": {"b": 1}}, "a field")):
        with raises(Unreadable, text):
            answered(server(one)[0], answer)

    for discover, text in (
        (error(-32022, 400), "revision 2026-07-28"),
        (error(-32600, 400), "revision 2026-07-28"),
        ({**cached, "supportedVersions": ["2025-11-25"], "capabilities": {}}, "2025-11-25"),
        (httpx.Response(404), "`path`"),
        (httpx.Response(401), "`headers`"),
    ):
        with raises(Unreadable, text):
            server(discover=discover)[0].start(URL, "r1")
    with raises(Unreadable, "in the middle of its call"):
        server(error(-32600, message="Cannot send 'elicitation/create'"))[0].start(URL, "r1")
    with raises(Unreadable, 'Did you mean "pay"?'):
        server(name="pey")[0].start(URL, "r1")


def a2a():
    def task(state, **more):
        return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}, **more}

    def card(version, binding):
        offer = {"url": "https://agent.invalid/v", "protocolBinding": binding}
        return httpx.Response(
            200, json={"supportedInterfaces": [offer | {"protocolVersion": version}]}
        )

    def server(*calls, card=None, **keys):
        replies = iter(calls)

        def serve(body):
            is_card = body == "/.well-known/agent-card.json"
            return (card or httpx.Response(404)) if is_card else next(replies)

        return client_of(serve, protocol="a2a", **keys)

    asks = task("INPUT_REQUIRED", metadata={"resumegate/question": "q1"})
    client, sent = server(
        {"task": asks}, {"task": task("WORKING")}, task("COMPLETED"), input={"text": "Pay {run}"}
    )
    asked = client.start(URL, "r1")
    notes = merged([asked.detail])
    assert client.answer(URL, "r1", asked.questions[0], {"ok": True}, notes).status == "finished"
    assert [body["method"] for _, body in sent[1:]] == ["SendMessage", "SendMessage", "GetTask"]
    assert {request.headers["A2A-Version"] for request, _ in sent[1:]} == {"1.0"}
    first, second = (body["params"]["message"] for _, body in sent[1:3])
    assert first["parts"] == [{"text": "Pay r1"}] and "taskId" not in first
    assert second.pop("messageId") != first["messageId"]
    assert second == {
        "taskId": "t",
        "contextId": "c",
        "role": "ROLE_USER",
        "parts": [{"data": {"ok": True}}],
        "metadata": {"resumegate/question": "q1"},
    }

    client, sent = server(httpx.Response(200, json={"task": asks}), card=card("1.0", "HTTP+JSON"))
    assert client.start(URL, "r1").status == "parked"
    assert str(sent[-1][0].url) == f"{URL}/v/message:send"

    for reply, status in ((task("FAILED"), "in_doubt"), (error(-32001), "unknown")):
        assert server(reply)[0].status(URL, "r1", notes).status == status
    for reply, offered, sort, text in (
        (error(-32004), None, Refused, "-32004"),
        (error(-32603), None, ServiceError, "-32603"),
        (error(-32009), None, Unreadable, "version 1.0"),
        (error(-32601), None, Unreadable, "version 1.0"),
        (httpx.Response(404), None, Refused, "404"),
        ({"task": task("AUTH_REQUIRED")}, None, Unreadable, "login"),
        ({}, None, Unreadable, "neither a task nor a message"),
        ({}, card("0.3", "JSONRPC"), Unreadable, "0.3 by JSONRPC"),
        ({}, card("1.0", "GRPC"), Unreadable, "1.0 by GRPC"),
    ):
        with raises(sort, text):
            server(reply, card=offered)[0].start(URL, "r1")


{"mcp": mcp, "a2a": a2a}[sys.argv[1]]()
