"""What is struck from text, what is left alone, and what a run folder keeps in place of values."""

import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench import secrets
from resumebench.orchestrator.programs import sealing
from resumebench.orchestrator.programs.env_files import remember_env_files, settings_in
from resumebench.secrets import redact, remember_fields, remember_variables

PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG\n9w0BAQEFAASCBKcwggSj\n-----END KEY-----"


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    redact("")  # the environment is read once, and not into the set that is thrown away
    monkeypatch.setattr(secrets, "_known", set())
    secrets._longest_first.cache_clear()
    yield
    secrets._longest_first.cache_clear()


@given(
    st.text(
        st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="{"), max_size=9
    ),
    st.sampled_from([str, repr, ascii, quote, quote_plus, json.dumps, lambda s: repr(s.encode())]),
)
def test_a_value_is_struck_however_it_is_written(middle, written):
    remember_variables({"ANYTHING": (value := f"zq1{middle}wxyz")})
    shown = redact(f"401 for {written(value)}.")
    assert shown.startswith("401 for ") and "zq1" not in shown and "wxyz" not in shown


def test_a_value_of_several_lines_is_struck_line_by_line():
    remember_variables({"SIGNER": PEM})
    assert [redact(line) for line in PEM.splitlines()] == ["***"] * 4
    assert redact(json.dumps({"pem": PEM})) == '{"pem": "***"}'


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("DATABASE_URL", "postgresql://u:hun%2Fter2@db.test/x", "hun/ter2"),
        ("SLACK", "https://hooks.test/services/T0/a1B2c3D4e5F6", "a1B2c3D4e5F6"),
        ("BANK_URL", "{receiver}/?api_key=opensesame", "opensesame"),
        ("AUTHORIZATION", "Bearer opensesame", "opensesame"),
        ("DB_PASS", "hunter", "hunter"),
        ("CARD_PIN", "4821", "4821"),
        ("AWS_SECRET_ACCESS_KEY", "/wJalrXUtnF/EMI", "/wJalrXUtnF/EMI"),
        ("PHRASE", "correct horse battery staple", "correct horse battery staple"),
    ],
)
def test_the_secret_part_of_a_variable_is_struck_alone(name, value, part):
    remember_variables({name: value})
    assert redact(f"refused {part}, sorry") == "refused ***, sorry"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PATH", "/usr/local/bin:/usr/bin"),
        ("HOME", "/home/somebody"),
        ("PWD", "/srv/checkout2024abc"),
        ("USE_AUTH", "true"),
        ("AUTH_PORT", "8080"),
        ("MAX_TOKENS", "4096"),
        ("TOKEN_LIFETIME", "3600"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("STAGE", "production"),
        ("PROJECT", "refund_agent"),
        ("MODEL", "gpt-4o-mini"),
        ("DATABASE", "db.internal:5432"),
        ("QUEUE", "localhost:5672"),
        ("BANK_URL", "https://api.bank.test"),
        ("CERTIFICATES", "/etc/ssl/certs/ca-certificates.crt"),
    ],
)
def test_an_ordinary_value_is_left_alone(name, value):
    remember_variables({name: value})
    assert redact(f"at {value} it failed") == f"at {value} it failed"


def test_the_host_of_a_secret_address_can_still_be_named():
    remember_variables({"DATABASE_URL": "postgresql://u:hunter2@a1b2c3d4e5f6.db.test:5432/x"})
    assert redact("--allow-host a1b2c3d4e5f6.db.test:5432").endswith(" a1b2c3d4e5f6.db.test:5432")


def test_a_short_secret_is_not_struck_from_the_middle_of_a_word():
    remember_variables({"DB_PASS": "fund"})
    assert redact("refund with fund") == "refund with ***"


def test_of_an_input_only_what_looks_secret_is_struck():
    remember_fields(
        {"tool": "issue_refund", "auth": {"token": "opensesame"}, "n": ["a1B2c3D4e5F6"]}
    )
    assert redact("issue_refund opensesame a1B2c3D4e5F6") == "issue_refund *** ***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('pay(to, api_key="abc def", pin="4821")', 'pay(to, api_key="***", pin="***")'),
        ("{'client_secret': 'it\\'s'}", "{'client_secret': '***'}"),
        ('get(f"{bank}/a?x=1&key=abcdef")', 'get(f"{bank}/a?x=1&key=***")'),
        ("got POST /bot12:AAb1c2d3e4f5g6/send, too", "got POST /***/send, too"),
        ("Authorization: Bearer eyJhbGci.0iJ", "Authorization: Bearer ***"),
        ("No such key: sk_live_51Habcdefghijklmn", "No such key: ***"),
        ('pay(idempotency_key="order", key="id", author="Ann")', None),
        ('get(f"{bank}/a?token={token}", auth=f"Bearer {token}")', None),
        ("PUT /refunds/c10r0-27-a7f885f8?page=2", None),
    ],
)
def test_a_secret_that_nobody_named_is_known_by_its_place(text, shown):
    assert redact(text) == (shown or text)


@given(st.text())
def test_striking_twice_changes_nothing_more(text):
    once = redact(f'POST /{text}?key={text} token="{text}"')
    assert redact(once) == once


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_env_files_are_read_as_their_loaders_read_them(encoding, newline):
    text = f'A=one # why\n# B=no\nexport C = \'two # too\'\nD="{PEM}"\nE="a\\nb"\nF=\n'
    found = set(settings_in(text.replace("\n", newline).encode(encoding)))
    assert found >= {("A", "one"), ("C", "two # too"), ("D", PEM), ("E", "a\nb")}
    assert {name for name, _ in found} == set("ACDE")


def test_env_files_are_found_around_the_project(tmp_path):
    (tmp_path / "app" / "config").mkdir(parents=True)
    (tmp_path / "app" / ".env.d").mkdir()
    for number, name in enumerate([".env", "app/.env.local", "app/config/prod.env"]):
        (tmp_path / name).write_text(f"THING=made-up-{number}abc")
    remember_env_files(tmp_path / "app")
    assert redact("made-up-0abc made-up-1abc made-up-2abc") == "*** *** ***"


@pytest.mark.parametrize(
    "value",
    [{}, None, True, "yes", "{receiver}/v1", "{folder}/shop.db", {"decisions": [{"type": "edit"}]}],
)
def test_a_harmless_value_is_kept(value):
    assert json.loads(sealing.sealed_key("input", json.dumps(value))) == value


@pytest.mark.parametrize(
    "value", [{"cvv": 123}, {"n": 4821}, "{receiver}/?k=abc", {"ann@b.test": True}, ["ship it"]]
)
def test_any_other_value_is_kept_as_a_digest_that_knows_it(value):
    kept = sealing.sealed_key("input", text := json.dumps(value))
    assert sealing.is_sealed(json.loads(kept)) and sealing.sealed_key("input", kept) == kept
    assert sealing.key_stands_for("input", kept, text)


def test_the_digest_of_a_short_value_fits_many_guesses(monkeypatch):
    monkeypatch.setattr(sealing, "_SALT", "0" * 16)
    short, long = (sealing.sealed_key("input", json.dumps(v)) for v in ({"n": 4821}, "x" * 16))
    assert [len(json.loads(kept).rpartition(":")[2]) for kept in (short, long)] == [2, 4]
    assert not sealing.key_stands_for("input", short, '{"n": 4822}')


@given(st.lists(st.booleans() | st.text() | st.dictionaries(st.text(), st.integers()), max_size=6))
def test_a_history_tells_the_same_answers_apart_without_them(answers):
    trial = {"calls": [{"args": {"answer": answer}} for answer in answers]}
    kept = [call["args"]["answer"] for call in sealing.sealed_history(trial)["calls"]]
    assert [kept.index(one) for one in kept] == [answers.index(one) for one in answers]
    assert all(k.startswith("(answer ") for k in kept if not sealing.is_harmless(k))
