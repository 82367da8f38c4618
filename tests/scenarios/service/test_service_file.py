import json
import re
from pathlib import Path
from urllib.parse import unquote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.errors import BadInput
from resumebench.scenarios.service.clients.protocol import question_name, question_value
from resumebench.scenarios.service.description import Request, Service
from resumebench.scenarios.service.file import read_service
from resumebench.scenarios.service.placeholders import fill_json, fill_path, fill_text, names

REFERENCE = (Path(__file__).parents[3] / "docs/service-reference.md").read_text()
EXAMPLES = re.findall(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)
FILE = EXAMPLES[0]

texts = st.text() | st.sampled_from(["{run}", "..", ".", "a/b?c#d", "%2F", "$(x) 'y", "1", "null"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def read(folder, text):
    (path := folder / "service.toml").write_text(text)
    return read_service(path)


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_manuals_files_are_read_and_can_be_sent_to_a_worker(tmp_path, text):
    (tmp_path / "client.py").touch()
    service = read(tmp_path, text)
    assert Service.model_validate(json.loads(service.model_dump_json())) == service


def test_the_manual_names_every_key():
    keys = [field.alias or n for m in (Service, Request) for n, field in m.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in REFERENCE] == []


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("ready =", "raedy =", 'unknown key "raedy". Did you mean "ready"?'),
        ("finished =", "finish =", 'key "requests.status": unknown key "finish". Did you mean'),
        ("finished =", "# ", "needs both `question` and `finished`"),
        ("== 'done'", "= 'done'", '"requests.status.finished": not a JMESPath expression'),
        ("POST /orders/{run}", "/orders/{run}", "must be a method and a path"),
        ("POST /orders/{run}", "POST http://b/{run}", "must be a path"),
        ("POST /orders/{run}", "POST //b/{run}", "must be a path"),
        ("POST /orders/{run}", "PSOT /{run}", 'Did you mean "POST"?'),
        ("{answer}", "{anwser}", 'unknown placeholder "anwser". Did you mean "answer"?'),
        ('order = "{run}"', 'order = "{question}"', "[requests.start]: unknown placeholder"),
        ('order = "{run}"', "order = 2026-01-01", "a date or a time needs quotes"),
        ("{port}", "{prot}", 'Did you mean "port"?'),
        ("{receiver}", "{env.NOT_SET_HERE}", "needs the environment variable NOT_SET_HERE"),
        ('"uvicorn', '"cd app && uvicorn', '"&&" needs one'),
        ("uvicorn app", "uvicorn\N{NO-BREAK SPACE}app", "no-break space"),
        ('"uvicorn', '"A=1 uvicorn', "set A under `env`"),
        ('"uvicorn', "\"'uvicorn", "No closing quotation"),
        ("command =", "urls = ['http://a']\ncommand =", "exactly one of `command`"),
        ("command =", "urls = ['localhost:80']\n# ", "must look like"),
        ("command =", "urls = ['http://a:b@c']\n# ", "Use `headers`"),
        ("command =", "compose = 'c.yml'\n# ", "go together"),
        ("command =", "compose = 'c.yml'\nservice = 'api'\n# ", "there is no file"),
        ("ready =", "protocol = 'agui'\nready =", 'Did you mean "ag-ui"?'),
        ("ready =", "protocol = 'ag-ui'\nready =", "exactly one of [requests.start]"),
        ("ready =", "assistant = 'a'\nready =", "only for the protocol langgraph"),
        ("ready =", "replicas = '2'\nready =", '"replicas" must be a whole number'),
        ("ready =", "replicas = 0\nready =", '"replicas" must be greater than or equal to 1'),
        ("effect =", "# ", "name the request that must happen once"),
        ("finished =", "replicas = 3\nfinished =", "Move it above all tables"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, said):
    assert old in FILE
    with pytest.raises(BadInput) as raised:
        read(tmp_path, FILE.replace(old, new))
    assert str(raised.value).startswith(str(tmp_path)) and said in str(raised.value)


@given(texts)
def test_a_value_is_one_word_of_a_command(value):
    service = Service(
        command="sh -c 'run ${PORT}' --data={folder}", protocol="ag-ui", effect="POST /pay"
    )
    assert service.argv({"folder": value}) == ["sh", "-c", "run ${PORT}", f"--data={value}"]


@given(texts.filter(bool))
def test_a_value_is_one_part_of_a_url(value):
    with httpx.Client(base_url="http://127.0.0.1/api", transport=httpx.MockTransport(id)) as http:
        url = http.build_request("GET", fill_path("/a/{run}/b?q={run}", {"run": value})).url
    path, _, _ = url.raw_path.decode().partition("?")
    assert [unquote(part) for part in path.split("/")] == ["", "api", "a", value, "b"]
    assert (url.host, dict(url.params)) == ("127.0.0.1", {"q": value})


@given(json_values, texts)
def test_a_value_keeps_its_type_and_is_not_filled_in_again(answer, run):
    template = {"ok": ["{answer}"], "note": "of {run}!", "{{run}}": "{ a }", "n": 1}
    assert fill_json(template, {"answer": answer, "run": run}) == (
        {"ok": [answer], "note": f"of {run}!", "{run}": "{ a }", "n": 1}
    )


@given(st.lists(st.sampled_from(["{", "}", "a", "env.", "{a}", " "])).map("".join))
def test_the_names_found_are_those_that_filling_needs(template):
    filled = fill_text(template, dict.fromkeys(names(template), "#"))
    assert filled.count("#") == len(list(names(template)))


@given(json_values)
def test_a_question_goes_back_as_it_came(question):
    assert json.dumps(question_value(question_name(question)), sort_keys=True) == (
        json.dumps(question, sort_keys=True)
    )
