"""The receiver by itself, with real clients."""

import http.client
import json
from collections import Counter
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.orchestrator.programs.description import script_of
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.model import ScriptedModel
from resumebench.scenarios.receiver.server import Receiver

WORDS = st.text("abc.+-_1", min_size=1, max_size=5)
SCRIPT = [
    [{"tool_calls": [{"name": "refund", "args": {"cents": cents}}]} for cents in (9, 9000)],
    "Refunded.",
    {"when": "Classify", "content": {"kind": "refund"}},
]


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
    asked = Counter()

    def asked_before(conversation):
        asked[conversation] += 1
        return asked[conversation] - 1

    model = ScriptedModel(script_of(SCRIPT), asked_before)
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
