import gzip
import itertools
import json
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from httpx import Response

from resumebench.errors import BadInput
from resumebench.scenarios.service import web
from resumebench.scenarios.service.clients import MISSING, merged, open_client, uuid_of
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.web import HostRefused, ServiceError, Unreadable
from resumebench.scenarios.subjects.interface import Refusal

URL = "http://127.0.0.1:1"
READS = {"question": "ticket", "finished": "state == 'done'"}
REQUESTS = {
    "start": {"send": "POST /orders", "json": {"order": "{run}"}, **READS},
    "answer": {"send": "POST /orders/{run}", "json": {"ticket": "{question}", "ok": "{answer}"}},
    "status": {"send": "GET /orders/{run}", **READS},
}


def described(**keys):
    if not keys.keys() & {"protocol", "client"}:
        changes = {name: keys.pop(name, {}) for name in REQUESTS}
        keys["requests"] = {name: REQUESTS[name] | changes[name] for name in REQUESTS}
    return Service.model_validate({"urls": [URL], "effect": "POST /pay", "wait_s": 5} | keys)


def scripted(*replies, folder=Path(), how=None, **keys):
    """A client whose service gives these replies, and then the last again. Also its requests."""
    sent, script = [], itertools.chain(replies, itertools.repeat(replies[-1]))

    def reply(request):
        sent.append(request)
        given = next(script)
        if not isinstance(given, Response):
            return Response(200, json=given)
        return Response(given.status_code, headers=given.headers, stream=given.stream)

    transport = httpx.MockTransport(reply)
    return open_client(described(**keys), folder, transport=transport, **(how or {})), sent


def events(*data):
    text = "".join(f"data: {d if isinstance(d, str) else json.dumps(d)}\n\n" for d in data)
    return Response(200, headers={"content-type": "text/event-stream; charset=utf-8"}, text=text)


def test_a_reply_that_tells_the_state_needs_no_poll():
    client, sent = scripted({"ticket": 0})
    state = client.start(URL, "r")
    assert (state.status, state.questions, len(sent)) == ("parked", ["0"], 1)


def test_a_queued_answer_is_polled_until_its_question_has_gone():
    shown = []
    replies = Response(202), {"ticket": 7}, {"state": "busy"}, {"ticket": "8"}
    client, sent = scripted(*replies, how={"record": lambda *sent: shown.append(sent)})
    state = client.answer(URL, "r", "7", {"yes": True})
    assert json.loads(sent[0].content) == {"ticket": 7, "ok": {"yes": True}}
    assert (state.questions, len(sent), len(shown)) == (['"8"'], 4, 1)


def test_a_repeat_that_a_queue_acts_on_later_is_seen():
    client, _ = scripted({}, {"ticket": "b"}, {}, *[{"ticket": "b"}] * 4, {"state": "done"})
    first = client.answer(URL, "r", "a", True)
    again = client.answer(URL, "r", "a", True, merged([first.detail]))
    assert (first.status, again.status) == ("parked", "finished")


def test_the_last_event_that_says_anything_counts():
    client, _ = scripted(events({"ticket": "a"}, {"state": "done"}, {"other": 1}, "[DONE]"))
    assert client.start(URL, "r").status == "finished"


def test_a_name_that_the_service_chose_reaches_another_client():
    keys = {"start": {"keep": {"id": "id"}}, "status": {"send": "GET /jobs/{id}"}}
    started = scripted({"id": "a/b", "ticket": "t"}, **keys)[0].start(URL, "r")
    other, sent = scripted({"state": "done"}, **keys)
    assert other.status(URL, "r").status == "unknown"
    notes = json.loads(json.dumps(merged([started.detail])))
    assert other.status(URL, "r", notes).status == "finished"
    assert [request.url.raw_path for request in sent] == [b"/jobs/a%2Fb"]


def test_a_4xx_is_a_refusal_and_a_5xx_is_not():
    with pytest.raises(Refusal, match="/orders/r gave 409: taken"):
        scripted(Response(409, text="taken"))[0].answer(URL, "r", "q", True)
    with pytest.raises(ServiceError, match="gave 503"):
        scripted(Response(503))[0].answer(URL, "r", "q", True)
    with pytest.raises(ServiceError, match="cannot be read"):
        scripted({}, Response(429))[0].answer(URL, "r", "q", True)
    assert scripted(Response(404))[0].status(URL, "r").status == "unknown"


@pytest.mark.parametrize(
    ("replies", "keys", "said"),
    [
        ([{"tikket": "a"}], {}, 'question = "ticket" .* find nothing .*"tikket"'),
        ([{}, Response(404, text="no route")], {}, "GET .*/orders/r gave 404: no route"),
        ([Response(200, text="<p>Log in")], {}, "neither JSON nor .*<p>Log in"),
        ([{"state": "open"}], {"start": {"finished": "state"}}, 'true or false.*"open"'),
        ([{"n": 1}], {"start": {"question": "length(n)"}}, r'"length\(n\)" fails.*"n"'),
        ([{"key_id": 1}], {"start": {"keep": {"id": "id"}}}, 'finds nothing.*"key_id"'),
        ([{"hello": 1}], {"protocol": "langgraph"}, 'would have "status".*"hello"'),
        ([{"hello": 1}], {"protocol": "ag-ui"}, 'not AG-UI.*"hello"'),
    ],
)
def test_a_wrong_path_or_expression_shows_the_reply(replies, keys, said):
    with pytest.raises((Unreadable, ServiceError), match=said):
        scripted(*replies, wait_s=0.2, **keys)[0].start(URL, "r")


@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_has_a_size_limit(packed):
    chunks = itertools.repeat(b" " * 2**20)
    if packed:
        chunks = iter([gzip.compress(b" " * (web.LARGEST_REPLY_BYTES + 1))])
    reply = Response(200, headers={"content-encoding": "gzip"} if packed else {}, content=chunks)
    with pytest.raises(Unreadable, match="limit of 8,000,000 bytes"):
        scripted(reply)[0].start(URL, "r")


def test_a_stream_that_never_ends_is_given_up():
    with pytest.raises(ServiceError, match="no whole reply"):
        scripted(Response(200, content=itertools.repeat(b":")), wait_s=0.05)[0].start(URL, "r")


@pytest.mark.parametrize(
    "far",
    ["far.test", "127.0.0.1.far.test", "localhost.test", "127.0.0.1@far.test", "[2001:db8::1]"],
)
def test_no_request_goes_to_another_machine_unless_it_is_allowed(far):
    replies = Response(307, headers={"location": f"http://{far}/x"}), {"ticket": "a"}
    client, sent = scripted(*replies)
    with pytest.raises(HostRefused, match="--allow-host"):
        client.start(f"http://{far}", "r")
    with pytest.raises(HostRefused, match="--allow-host"):
        client.start(URL, "r")
    assert [request.url.host for request in sent] == ["127.0.0.1"]
    allowing, _ = scripted(*replies, how={"allow_hosts": [far.rpartition("@")[2].upper()]})
    assert allowing.start(URL, "r").questions == ["a"]


def test_a_host_can_be_allowed_at_one_port():
    web.check_host("https://far.test/a", ["far.test:443"])
    with pytest.raises(HostRefused):
        web.check_host("http://far.test/a", ["far.test:443"])


def test_cookies_and_the_path_of_a_replicas_url_are_kept():
    client, sent = scripted(Response(202, headers={"set-cookie": "s=1; Path=/"}), {"ticket": "a"})
    client.start(f"{URL}/api", "r")
    assert (sent[1].url.path, sent[1].headers["cookie"]) == ("/api/orders/r", "s=1")


def test_a_value_cannot_add_a_header():
    client, sent = scripted({}, answer={"headers": {"X-Ticket": "{question}"}})
    with pytest.raises(Unreadable, match="X-Ticket"):
        client.answer(URL, "r", "a\r\nX-Admin: 1", True)
    assert not sent


def test_secrets_are_sent_and_never_shown():
    token, shown = 'sec"ret é/1', []
    client, sent = scripted(
        Response(403, json={"echo": token, "also": "written-here", "access_token": "issued"}),
        headers={"Authorization": "Bearer written-here", "X-Who": "{env.TOKEN}"},
        start={"send": "POST /o?t={env.TOKEN}", "json": {"a": "{env.TOKEN}", "password": "pw1"}},
        how={"environ": {"TOKEN": token}, "record": lambda *sent: shown.append(sent)},
    )
    with pytest.raises(Refusal) as refusal:
        client.start(URL, "r")
    assert sent[0].url.params["t"] == json.loads(sent[0].content)["a"] == token
    assert sent[0].headers["authorization"] == "Bearer written-here"
    assert not re.search("sec|written|issued|pw1", f"{shown} {refusal.value}")


def test_the_agent_server_is_sent_what_its_own_client_sends():
    state = {"checkpoint": {"checkpoint_id": "c"}, "next": [], "tasks": []}
    parked = state | {"next": ["pay"], "tasks": [{"interrupts": [{"id": "q"}]}]}
    replies = {}, {}, {"status": "interrupted"}, parked, {}, {"status": "idle"}, state
    keys = {"input": {"order": "{run}"}, "extra": {"multitask_strategy": "reject"}}
    client, sent = scripted(*replies, protocol="langgraph", answer_by="ticket", **keys)
    assert client.start(URL, "r").questions == ["q"]
    assert client.answer(URL, "r", "q", True).status == "finished"
    assert sent[4].url.path == f"/threads/{uuid_of('r')}/runs/wait"
    always = {"assistant_id": "agent", "multitask_strategy": "reject"}
    assert json.loads(sent[1].content) == always | {"input": {"order": "r"}}
    assert json.loads(sent[4].content) == always | {"command": {"resume": {"q": True}}}
    with pytest.raises(ServiceError, match="boom"):
        scripted({"__error__": "boom"}, protocol="langgraph")[0].answer(URL, "r", "q", True)


def interrupted(*interrupts):
    return {"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": interrupts}}


@pytest.mark.parametrize(
    ("result", "value", "still_open"),
    [({"paid": 1}, "first", ["b"]), ({}, "first", ["b"]), ({}, "second", ["a", "b"])],
)
def test_an_answered_parallel_interrupt_is_not_open(result, value, still_open):
    def state(result, value):
        a = {"interrupts": [{"id": "a", "value": value}], "result": result}
        b = {"interrupts": [{"id": "b", "value": {"cents": 9}}], "result": None}
        return {"checkpoint": {"checkpoint_id": "c"}, "next": ["b"], "tasks": [a, b]}

    thread = {"status": "interrupted"}
    replies = {}, {}, thread, state(None, "first"), {}, thread, state(result, value)
    client, sent = scripted(*replies, protocol="langgraph")
    started = client.start(URL, "r")
    assert started.detail["shown"] == ["first", {"cents": 9}]
    assert client.answer(URL, "r", "a", True, merged([started.detail])).questions == still_open
    assert json.loads(sent[4].content)["command"] == {"resume": {"a": True}}


def test_a_later_message_goes_to_an_agent_server_as_input():
    state = {"checkpoint": {"checkpoint_id": "c"}, "next": [], "tasks": []}
    keys = {"protocol": "langgraph", "input": {"messages": "Refund it.", "order": 1}}
    client, sent = scripted({}, {"status": "idle"}, state, **keys)
    assert client.message(URL, "r").status == "finished"
    assert [said["role"] for said in json.loads(sent[0].content)["input"]["messages"]] == ["user"]


def test_an_ag_ui_resume_has_the_conversation_and_an_answer_to_every_interrupt():
    asking = events(
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "pay", "delta": "{}"},
        {"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/step", "value": 1}]},
        interrupted({"id": "a", "toolCallId": "c"}, {"id": "b", "metadata": {"cents": 9}}),
    )
    result = {"type": "TOOL_CALL_RESULT", "messageId": "r", "toolCallId": "c", "content": "paid"}
    keys = {"input": {"order": 1}, "extra": {"messages": [{"id": "u", "role": "user"}]}}
    client, sent = scripted(
        asking, events(result, {"type": "RUN_FINISHED"}), protocol="ag-ui", **keys
    )
    states = [client.start(URL, "r")]

    def then(call, *arguments):
        states.append(call(URL, "r", *arguments, merged(state.detail for state in states)))
        return states[-1]

    assert states[0].detail["shown"] == ["{}", {"cents": 9}]
    assert then(client.answer, "a", False).questions == then(client.status).questions == ["b"]
    assert then(client.answer, "b", MISSING).status == "finished"
    then(client.message)
    then(client.answer, "a", False)
    _, resume, later, again = (json.loads(request.content) for request in sent)
    assert resume["resume"] == [
        {"interruptId": "a", "status": "resolved", "payload": False},
        {"interruptId": "b", "status": "resolved"},
    ]
    assert (resume["protocolVersion"], resume["state"]) == ("1.0", {"order": 1, "step": 1})
    assert [said["role"] for said in resume["messages"]] == ["user", "assistant"]
    assert [said["role"] for said in later["messages"]] == ["user", "assistant", "tool", "user"]
    assert "resume" not in later and again | {"runId": 0} == resume | {"runId": 0}


def test_a_call_of_a_front_ends_tool_is_a_question_that_its_result_answers():
    def call(id_, name):
        return {"type": "TOOL_CALL_CHUNK", "toolCallId": id_, "toolCallName": name, "delta": "{}"}

    end = {"type": "RUN_FINISHED"}
    asking = events(call("a", "look_up"), call("b", "approve"), end)
    extra = {"tools": [{"name": "approve"}]}
    client, sent = scripted(asking, events(end), protocol="ag-ui", extra=extra)
    started = client.start(URL, "r")
    assert started.questions == ["b"]
    assert client.answer(URL, "r", "b", {"ok": 1}, merged([started.detail])).status == "finished"
    body = json.loads(sent[1].content)
    assert body["messages"][-1].items() >= {"toolCallId": "b", "content": '{"ok": 1}'}.items()
    assert "resume" not in body


def test_an_ag_ui_run_is_never_started_again_by_a_look():
    asked = {"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": [{"id": "q"}]}}
    client, sent = scripted(events(asked), events({"type": "RUN_FINISHED"}), protocol="ag-ui")
    details = [client.start(URL, "r").detail]
    assert client.status(URL, "r", merged(details)).questions == ["q"]
    details.append(client.answer(URL, "r", "q", True, merged(details)).detail)
    assert client.recover(URL, "r", merged(details)).status == "finished"
    assert [json.loads(request.content).get("resume") for request in sent] == (
        [None, [{"interruptId": "q", "status": "resolved", "payload": True}]]
    )


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        ([{"type": "RUN_ERROR", "message": "boom"}, {"type": "RUN_FINISHED"}], "boom"),
        ([{"type": "RUN_STARTED"}], "end before RUN_FINISHED"),
        ([{"type": "CUSTOM", "name": "on_interrupt"}, {"type": "RUN_FINISHED"}], "emit_interrupt"),
        ([{"type": "RUN_FINISHED", "outcome": {"type": "interrupt"}}], "cannot be read"),
    ],
)
def test_an_ag_ui_run_that_did_not_finish_is_not_called_finished(stream, said):
    with pytest.raises((ServiceError, Unreadable), match=said):
        scripted(events(*stream), protocol="ag-ui")[0].start(URL, "r")


def test_the_manuals_python_client(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/service-reference.md").read_text()
    source = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "client.py").write_text(source)
    replies = {"id": 5}, {"ticket": "t", "state": "open"}, Response(409), {}
    client, sent = scripted(*replies, folder=tmp_path, client="client.py")
    notes = merged([client.start(URL, "r").detail])
    with pytest.raises(Refusal):
        client.answer(URL, "r", "t", True, notes)
    assert (sent[2].url.path, sent[2].content) == ("/orders/5/approve", b"ticket=t&ok=true")
    with pytest.raises(Unreadable, match=r"status in .* KeyError: 'ticket' \(line"):
        client.status(URL, "r", notes)
    (tmp_path / "client.py").write_text(source.replace("def status", "def state"))
    with pytest.raises(BadInput, match=r"needs a function status\(http, run\)"):
        scripted({}, folder=tmp_path, client="client.py")


@pytest.fixture
def server():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append((self.path, self.headers["content-type"], self.headers["x-a"], body))
            self.send_error(409)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.2", 0), Handler) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.2:{serving.server_port}", received
        serving.shutdown()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_command_sends_the_same_request_and_no_proxy_is_used(server, monkeypatch):
    url, received = server
    monkeypatch.setenv("http_proxy", "http://127.0.0.3:1")
    shown = []
    service = described(answer={"headers": {"X-A": "{question}"}})
    client = open_client(service, Path(), record=lambda *sent: shown.append(sent))
    with pytest.raises(Refusal):
        client.answer(url, "a [b]/c", "it's $(x) `y`", "@é\n")
    client.close()
    monkeypatch.delenv("http_proxy")
    assert shown[0][1] == 409
    subprocess.run(f"{shown[0][0]} --noproxy '*'", shell=True, check=True, capture_output=True)
    assert len(received) == 2 and received[0] == received[1]
