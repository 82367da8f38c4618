"""What the requests of a service file send for a void answer, and what their replies show."""

import json
import random

import httpx
import pytest

from resumebench.scenarios.service.clients import MISSING, open_client, takes_messages
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import names, without

URL = "http://127.0.0.1:1"  # the transport is a stand-in
STATUS = {"send": "GET /{run}", "question": "open[0].id", "finished": "state == 'done'"}


def service(answer=None, status=STATUS, **keys):
    requests = {"start": {"send": "PUT /{run}"}, "status": status}
    requests["answer"] = answer or {"send": "POST /{run}"}
    talks = {} if keys.keys() & {"client", "protocol"} else {"requests": requests}
    return Service.model_validate({"command": "x", "effect": "POST /pay", **talks, **keys})


def client(found, reply, folder=None, sent=None):
    def serve(request):
        if sent is not None:
            sent.append(request)
        return httpx.Response(200, json=reply)

    return open_client(found, folder, transport=httpx.MockTransport(serve))


@pytest.mark.parametrize(
    ("template", "null", "missing"),
    [
        ({"json": {"a": {"ok": "{answer}", "n": 1}}}, '{"a":{"ok":null,"n":1}}', '{"a":{"n":1}}'),
        ({"json": "{answer}"}, "null", ""),
        ({"form": {"ok": "{answer}", "n": "1"}}, "ok=null&n=1", "n=1"),
        ({"send": "POST /{run}?ok={answer}&n=1"}, "ok=null&n=1", "n=1"),
    ],
)
def test_a_null_is_sent_as_one_and_a_missing_answer_has_no_field(template, null, missing):
    found, sent = service({"send": "POST /{run}", **template}), []
    for answer in (None, MISSING):
        client(found, {"state": "done"}, sent=sent).answer(URL, "r", "q", answer)
    said = [(r.read() or r.url.query).decode() for r in sent if r.method == "POST"]
    assert said == [null, missing]


def test_leaving_a_placeholder_out_leaves_all_else():
    draw = random.Random(25)

    def template(depth):
        if not depth or draw.random() < 0.3:
            return draw.choice(["{answer}", "{run}", "{{answer}}", 1, "text"])
        parts = [template(depth - 1) for _ in range(draw.randrange(4))]
        return parts if draw.random() < 0.5 else {f"k{n}": part for n, part in enumerate(parts)}

    for _ in range(300):
        left = without(whole := template(4), "answer")
        assert list(names(left)) == [name for name in names(whole) if name != "answer"]
        assert json.dumps(left).count("{{") == json.dumps(whole).count("{{")


def test_the_status_shows_all_but_the_values_that_steer():
    reply = {"state": "asking", "open": [{"id": "q", "cents": 900}], "to": "Acme"}
    shown = client(service(), reply).status(URL, "r").detail["shown"]
    assert shown == {"state": None, "open": [{"id": None, "cents": 900}], "to": "Acme"}


def test_a_run_in_doubt_is_not_polled_for():
    found, sent = service(status={**STATUS, "in_doubt": "state == 'held'"}), []
    state = client(found, {"state": "held"}, sent=sent).answer(URL, "r", "q", True)
    assert state.status == "in_doubt" and [request.method for request in sent] == ["POST", "GET"]


def test_a_client_in_python_can_doubt_show_and_send_a_message(tmp_path):
    code = "def start(http, run): return {'question': 'q', 'shown': {'cents': 9}}\n"
    code += "def answer(http, run, question, answer): pass\n"
    code += "def status(http, run): return {'in_doubt': True}\n"
    (tmp_path / "client.py").write_text(code)
    found = service(client="client.py")
    assert not takes_messages(found, tmp_path)
    (tmp_path / "client.py").write_text(f"{code}def message(http, run): http.post('/say')\n")
    assert takes_messages(found, tmp_path)
    talking = client(found.model_copy(update={"settle_s": 0}), {}, tmp_path, sent := [])
    assert talking.start(URL, "r").detail["shown"] == {"cents": 9}
    assert talking.message(URL, "r").status == "in_doubt" and sent[0].url.path == "/say"


def test_each_effect_can_have_a_key_of_its_own():
    both = {"effect": ["POST /pay", "POST /mail"]}
    found = service(**both, key={"POST /pay": "request_id"})
    assert [found.key_of(effect) for effect in found.effect] == ["request_id", ""]
    assert service(**both, key="Key").key_of("POST /mail") == "Key"
    with pytest.raises(ValueError, match='Did you mean "POST /pay"'):
        service(key={"POST /pays": "Key"})
