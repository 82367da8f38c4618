"""The receiver by itself, with real clients."""

import http.client
import itertools
import json
from collections import defaultdict
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.history import Emission
from resumebench.orchestrator.lab import stored_replies
from resumebench.orchestrator.programs.description import script_of
from resumebench.scenarios.receiver.conversation import reads_as_error
from resumebench.scenarios.receiver.improviser import Improviser
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.model import ScriptedModel
from resumebench.scenarios.receiver.server import Receiver

WORDS = st.text("abc.+-_1", min_size=1, max_size=5)
SCRIPT = [
    [{"tool_calls": [{"name": "refund", "args": {"cents": cents}}]} for cents in (9, 9000)],
    "Refunded.",
    {"when": "Classify", "content": {"kind": "refund"}},
]


def tally():
    counts = defaultdict(itertools.count)
    return lambda name: next(counts[name])


@given(st.lists(WORDS, min_size=1, max_size=4), WORDS, st.data())
def test_a_wildcard_stands_for_one_part_and_yields_to_an_exact_route(parts, more, data):
    path = "/" + "/".join(parts)
    wild = "POST /" + "/".join(data.draw(st.sampled_from([p, "*", "{id}"])) for p in parts)
    assert Request("POST", path).route_among([wild]) == wild
    assert Request("POST", f"{path}/").route_among([wild, f"POST {path}"]) == f"POST {path}"
    assert Request("POST", f"{path}/{more}").route_among([wild]) is None
    assert Request("PUT", path).route_among([wild]) is None


@given(st.text(min_size=1))
def test_a_key_is_found_wherever_clients_put_it(key):
    form = {"content-type": "application/x-www-form-urlencoded"}
    for sent in (
        {"headers": {"request-id": key}},
        {"query": urlencode({"request_id": key})},
        {"headers": form, "body": urlencode({"request_id": key}).encode()},
        {"body": json.dumps({"meta": {"request_id": key}}).encode()},
    ):
        assert Request("POST", "/", **sent).key("request_id") == key
    assert Request("POST", "/", body=key.encode()).key("request_id") is None


def test_the_order_of_a_requests_fields_does_not_count():
    bodies = b'{"a": 1, "b": {"c": 2, "d": 3}}', b'{"b": {"d": 3, "c": 2}, "a": 1}'
    assert len({repr(Request("POST", "/", body=body).fields()) for body in bodies}) == 1


def test_a_request_is_recorded_whole_or_not_at_all():
    bodies = []
    receiver = Receiver(["POST /pay"], lambda _, r: bodies.append(r.body), lambda _: Reply.of({}))
    with receiver.listening() as port:
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        client.request("POST", "/pay", iter([b"in ", b"chunks"]))
        assert client.getresponse().read() == b"{}"
        client.request("POST", "/pay", headers={"Content-Length": "60000000"})
        assert client.getresponse().status == 400
    assert bodies == [b"in chunks"]


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
def test_openais_client_follows_the_script(responses, streaming, monkeypatch):
    from langchain_openai import ChatOpenAI

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    model = ScriptedModel(script_of(SCRIPT), tally())
    with Receiver([], None, model.reply).listening() as port:
        chat = ChatOpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key="dummy",
            use_responses_api=responses,
            streaming=streaming,
        )
        first, again = (chat.invoke("Refund it.") for _ in range(2))
        assert [m.tool_calls[0]["args"] for m in (first, again)] == [{"cents": 9}, {"cents": 9000}]
        assert first.tool_calls[0]["id"] != again.tool_calls[0]["id"]
        result = {"role": "tool", "tool_call_id": first.tool_calls[0]["id"], "content": "ok"}
        assert chat.invoke(["Refund it.", first, result]).text == "Refunded."
        assert json.loads(chat.invoke("Classify this.").text) == {"kind": "refund"}


class Chat:
    """A conversation in one format. Each request goes to a new model, as to another worker."""

    def __init__(self, form, mood="", script=(*SCRIPT, "Anything else?")):
        self.form, self.mood, self.script = form, mood, script_of(list(script))
        self.history, self.chain, self.asked_before, self.moods = [], {}, tally(), []

    def say(self, text):
        return self._send({"role": "user", "content": text})

    def give(self, call_id, text):
        if self.form == "completions":
            return self._send({"role": "tool", "tool_call_id": call_id, "content": text})
        if self.form == "messages":
            result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
            return self._send({"role": "user", "content": [result]})
        return self._send({"type": "function_call_output", "call_id": call_id, "output": text})

    def _send(self, new):
        """Gives the status of an error, or a call as its id and arguments, or the text."""
        path = {"completions": "chat/completions", "messages": "messages"}.get(self.form)
        said = [new] if self.form == "chained" else [*self.history, new]
        body = json.dumps({"messages" if path else "input": said, **self.chain}).encode()
        request = Request("POST", f"/v1/{path or 'responses'}", "", {"anthropic-version": ""}, body)
        model = ScriptedModel(
            self.script, self.asked_before, self.mood, lambda: self.moods.append(1)
        )
        if (reply := model.reply(request)).status != 200:
            return reply.status
        match whole := json.loads(reply.body):
            case {"choices": [{"message": message}]}:
                spoken, part = [message], message.get("tool_calls", [message])[0]
            case {"content": [part]}:
                spoken = [{"role": "assistant", "content": [part]}]
            case {"output": [part] as spoken}:
                self.chain = {"previous_response_id": whole["id"]} if self.form == "chained" else {}
        self.history += [new, *spoken]
        match part:
            case {"function": {"arguments": given}, "id": id_} | {
                "arguments": given,
                "call_id": id_,
            }:
                return id_, json.loads(given)
            case {"input": given, "id": id_}:
                return id_, given
            case {"content": [{"text": text}]} | {"text": text} | {"content": text}:
                return text


every_format = pytest.mark.parametrize("form", ["completions", "responses", "chained", "messages"])


@every_format
@pytest.mark.parametrize("mood", ["", "insists"])
def test_any_worker_goes_on_with_the_script(form, mood):
    chat = Chat(form, mood)
    call_id, given = chat.say("Refund it.")
    assert (given, chat.give(call_id, '{"error": null}')) == ({"cents": 9}, "Refunded.")
    assert chat.say("Thanks.") == "Anything else?"
    assert chat.say("Classify this.") == chat.say("Again.") == '{"kind": "refund"}'
    assert not chat.moods


@every_format
def test_a_failing_model_fails_once_after_a_tools_result(form):
    chat = Chat(form, "fails")
    call_id, _ = chat.say("Refund it.")
    assert [chat.give(call_id, "paid") for _ in range(2)] == [400, "Refunded."]
    assert chat.moods == [1]


@every_format
def test_an_insisting_model_calls_once_more_and_keeps_its_place(form):
    chat = Chat(form, "insists")
    call_id, given = chat.say("Refund it.")
    new_id, again = chat.give(call_id, "Error: timed out")
    assert again == given and new_id != call_id
    assert (chat.give(new_id, "Error: timed out"), chat.moods) == ("Refunded.", [1])


def test_what_reads_as_an_error():
    errors = ["ReadTimeout()", [{"text": "An error occurred."}], '{"error": "no reply"}']
    others = ["paid", "{'last_error': None, 'failed': False}", '{"errors": []}', None]
    assert all(map(reads_as_error, errors)) and not any(map(reads_as_error, others))


def test_anthropics_stream_builds_the_message_that_is_sent_whole():
    def ask(stream):
        tools = [{"name": "refund", "input_schema": {"properties": {"n": {"type": "integer"}}}}]
        asked = {"messages": [{"role": "user", "content": "Hi."}], "stream": stream, "tools": tools}
        tools.append({"name": "DeferredToolPlaceholder", "defer_loading": True})
        body = json.dumps(asked | {"tool_choice": {"type": "auto"}}).encode()
        request = Request("POST", "/v1/messages", "", {"anthropic-version": "2023-06-01"}, body)
        return Improviser([], tally()).reply(request).body.decode()

    lines = ask(True).splitlines()
    start, block, delta, _, end, stop = (json.loads(x[5:]) for x in lines if x.startswith("data:"))
    call = block["content_block"] | {"input": json.loads(delta["delta"]["partial_json"])}
    assert start["message"] | end["delta"] | {"content": [call]} == json.loads(ask(False))
    assert (call["input"], stop) == ({"n": 1}, {"type": "message_stop"})
    assert not ScriptedModel([], tally()).serves(Request("POST", "/v1/messages"))


def test_a_used_key_refuses_other_parameters_and_replays_a_500_for_a_while(monkeypatch):
    def request(arguments, applied=False, key="k", step="POST /pay"):
        place = {"run": "r", "worker": "w", "host": "h", "at_ns": 0}
        return Emission(
            step=step, key=key, applied=applied, answer={"arguments": arguments}, **place
        )

    replies = stored_replies.StoredReplies()
    gets, first = replies.mishap_of, request("900", applied=True)
    assert [gets(first), gets(request("90")), gets(request("900"))] == ["", "other parameters", ""]
    assert not gets(request("1", True, step="pay")) + gets(request("2", step="pay"))
    monkeypatch.setattr(stored_replies, "_ERROR_LASTS_S", 3600)
    with replies.error_stored_for(first):
        assert gets(request("900", applied=True, key="fresh")) == ""
        assert [gets(request("900")) for _ in range(21)] == ["error"] * 20 + [""]
    with replies.error_stored_for(first):
        pass
    assert gets(request("900")) == ""
    monkeypatch.setattr(stored_replies, "_ERROR_LASTS_S", 0)
    with replies.error_stored_for(first):
        assert gets(request("900")) == ""
