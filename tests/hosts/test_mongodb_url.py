from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymongo.uri_parser import parse_uri

from resumebench import secrets
from resumebench.errors import BadInput
from resumebench.hosts.backends import BACKENDS, check_dsn
from resumebench.hosts.backends.mongodb_url import Url
from resumebench.hosts.host import Endpoint


@pytest.fixture(autouse=True)
def _forgets_its_passwords(monkeypatch):
    secrets.redact("")
    monkeypatch.setattr(secrets, "_known", set(secrets._known))
    yield
    secrets._longest_first.cache_clear()


@settings(max_examples=60)
@given(
    password=st.text("ab1@:/?&=% +é", min_size=1).map("pw-{}".format),
    path=st.sampled_from(["", "/", "/shop"]),
    options=st.sets(st.sampled_from(["authSource=staff", "w=majority", "directConnection=false"])),
)
def test_another_database_through_a_tunnel_keeps_the_login(password, path, options):
    query = "?" + "&".join(sorted(options)) if options else ""
    url = Url.parse(f"mongodb://ann:{quote_plus(password)}@localhost:1{path}{query}")
    assert url.on_this_machine() == ("127.0.0.1", 1)
    found = parse_uri(url.through(Endpoint("127.0.0.1", 2)).text("ours"))
    assert (found["username"], found["password"]) == ("ann", password)
    assert (found["nodelist"], found["database"]) == ([("127.0.0.1", 2)], "ours")
    source = "staff" if "authSource=staff" in options else path[1:] or "admin"
    assert (found["options"]["authSource"], found["options"]["directConnection"]) == (source, True)
    assert ("w" in found["options"]) == ("w=majority" in options)
    assert password not in secrets.redact(f"it said {password} here")


@pytest.mark.parametrize(
    "dsn",
    [
        "mongodb://ann:hunter@22@localhost",
        "mongodb://ann:hunter/22@localhost",
        "mongodb://ann:hunter:22@localhost",
        "mongodb://ann:hunter%zz@localhost",
        "mongodb://ann:hunter22",
        "mongodb://ann:hunter22@localhost:port",
        "mongodb://ann:hunter22@localhost/?tsl=true",
        "mongodb://localhost/?password=hunter22",
        "mongo://ann:hunter22@localhost",
        "mongodb://",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(dsn):
    with pytest.raises(BadInput, match="not a MongoDB connection string") as refusal:
        check_dsn(dsn, {"mongodb"})
    assert "hunter" not in str(refusal.value)


def test_a_dsn_goes_only_to_its_own_sort_of_server():
    for dsn, name in (("mongodb://localhost", "mongodb"), ("host=localhost", "postgres")):
        assert [each for each in BACKENDS if BACKENDS[each].takes(dsn)] == [name]
        with pytest.raises(BadInput, match=f"--set backend={name}"):
            check_dsn(dsn, BACKENDS.keys() - {name})


def test_only_one_server_on_loopback_is_tunnelled():
    assert Url.parse("mongodb://a.invalid,b.invalid").on_this_machine() is None
    for hosts in ("localhost:1,localhost:2", "%2Ftmp%2Fm.sock"):
        with pytest.raises(BadInput, match="other hosts cannot"):
            Url.parse(f"mongodb://{hosts}").on_this_machine()
