"""The backend `mongodb`, on a real mongod."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

import resumebench
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import drop_abandoned
from resumebench.hosts.backends.mongodb_server import MONGOD
from resumebench.hosts.remote.agent import owner
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.lab import open_passing_lab

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPE = re.search(r"<!-- saver: mongodb -->\n```python\n(.*?)```", PAGE, re.S)[1]
STOCK = re.sub(r"(?m)^(from resumegate|approvals =|@effect).*\n", "", RECIPE)
STOCK = re.sub(
    r"ask\(.*\):", "interrupt(call):", STOCK.replace("Command\n", "Command, interrupt\n")
)
GATES = ["none", "resumegate"]
PASSWORD, QUOTED = "k3y@of:ann", "k3y%40of%3Aann"
SERVICE = """
command = "{python} mongodb_service.py {claim}"
env = {{ PORT = "{{port}}", BANK_URL = "{{receiver}}", MONGODB_URL = "{{mongodb}}" }}
effect = ["POST /refunds"]
recover_s = 0
requests.start.send = "PUT /{{run}}"
requests.answer.send = "POST /{{run}}"
requests.status = {{ send = "GET /{{run}}", question = "questions", finished = "done" }}
"""


@pytest.fixture(scope="module")
def mongod():
    if not MONGOD.find():
        pytest.skip("needs mongod")


@pytest.fixture(scope="module")
def server(mongod):
    """A user's own, with an order in it. Ann may make databases there, and Bob may not."""
    with open_passing_lab([LocalHost()]) as lab:
        found = lab.backend("mongodb").server
        with MongoClient(found.url()) as client:
            client.shop.orders.insert_one({"_id": "A-1"})
            anywhere = ["readWriteAnyDatabase", "dbAdminAnyDatabase"]
            for user, names in (("ann", anywhere), ("bob", anywhere[:1])):
                roles = [{"role": name, "db": "admin"} for name in names]
                client.shop.command("createUser", user, pwd=PASSWORD, roles=roles)
            yield client


def dsn(server, user="ann", password=QUOTED):
    return f"mongodb://{user}:{password}@127.0.0.1:{server.address[1]}/shop"


def contents(server):
    return {
        name: set(server[name].list_collection_names()) for name in server.list_database_names()
    }


def check(folder, monkeypatch, source, probe, **options):
    monkeypatch.chdir(folder)
    Path("agent.py").write_text(source)
    given = {"input": {"order": "{thread_id}"}, "env": {"MONGODB_URL": "{mongodb}"}}
    return resumebench.check(
        "agent.py:graph", effects=["agent:refund"], probe=probe, **given, **options
    )


def test_the_throwaway_server_listens_on_loopback_behind_a_password(server):
    started = server.admin.command("getCmdLineOpts")["parsed"]["net"]
    assert (started["bindIp"], started["unixDomainSocket"]) == ("127.0.0.1", {"enabled": False})
    with MongoClient(*server.address) as stranger, pytest.raises(OperationFailure):
        stranger.shop.orders.find_one()


def test_without_mongod_it_says_how_to_get_one(measure, monkeypatch, tmp_path):
    monkeypatch.setenv("RESUMEBENCH_MONGOD", str(tmp_path / "absent"))
    with pytest.raises(InstrumentError, match=r"absent.*conda-forge mongodb"):
        measure(kind="race", backend="mongodb")


def test_a_login_that_cannot_be_used_leaves_nothing(measure, server):
    before = contents(server)
    with pytest.raises(BadInput, match="dbAdminAnyDatabase"):
        measure({"dsn": dsn(server, "bob")}, kind="race", backend="mongodb")
    with pytest.raises(InstrumentError, match="Authentication failed"):
        measure({"dsn": dsn(server, password="n0t-hers")}, kind="race", backend="mongodb")
    assert contents(server) == before


def test_clean_drops_only_the_databases_of_runs_that_have_ended(server):
    code = f"from {owner.__name__} import this_process; print(this_process())"
    ended = subprocess.check_output([sys.executable, "-c", code], text=True)
    for name, process in (("ended", ended), ("live", owner.this_process())):
        server[f"resumebench_{name}"].resumebench_owner.insert_one({"process": process})
    server.resumebench_theirs.orders.insert_one({})
    assert list(drop_abandoned(dsn(server))) == ["database resumebench_ended"]
    assert {"resumebench_live", "resumebench_theirs"} <= contents(server).keys()


@pytest.mark.slow
def test_a_race_pays_twice_and_behind_the_gate_once_and_leaves_the_server_as_it_was(
    measure, server
):
    before = contents(server)
    keys = {"backend": "mongodb", "gate": GATES, "racers": 2, "node_ms": 500, "reps": 2}
    measured = measure({"dsn": dsn(server)}, kind="race", **keys)
    assert [cell["verdict"] for cell in measured["cells"]] == ["violated", "held"]
    assert contents(server) == before
    written = b"".join(p.read_bytes() for p in measured["folder"].rglob("*") if p.is_file())
    assert b"given by --dsn" in written and b"k3y" not in written


@pytest.mark.slow
def test_a_kill_after_paying_repeats_and_behind_the_gate_waits_for_an_operator(measure, server):
    keys = {"backend": "mongodb", "gate": GATES, "point": "after pay", "lease_s": 0.5}
    cells = measure({"dsn": dsn(server)}, kind="kill", order="in_turn", reps=1, **keys)["cells"]
    killed = {cell["gate"]: cell["outcomes"] for cell in cells if cell["point"] == keys["point"]}
    assert killed == {"none": {"duplicated": 1}, "resumegate": {"in_doubt": 1}}


@pytest.mark.slow
def test_the_first_answer_stands_although_its_request_was_cut_short(cli, server, tmp_path):
    steps = [{"request": 1, "at": "after gate release", "fault": "kill"}]
    steps += [{"request": 1, "after_lease": True, "send": "conflicting_answer"}]
    steps += [
        {"request": 2, "send": "conflicting_answer", "at": "before gate intent", "fault": "raise"}
    ]
    keys = {"kind": "chaos", "backend": "mongodb", "gate": "resumegate", "lease_s": 0.5}
    keys["workflow"] = "two_approvals"
    case = {"scenario": keys, "outcome": "once", "schedule": {"runs": [steps]}}
    (tmp_path / "case.json").write_text(json.dumps(case))
    said = cli("replay", "case.json", "--dsn", dsn(server)).stdout
    assert "AlreadyAnswered" in said and "once, came about in 1 of 1" in said, said


@pytest.mark.slow
def test_the_check_of_a_stock_graph_points_to_the_recipe(mongod, tmp_path, monkeypatch):
    [finding] = check(tmp_path, monkeypatch, STOCK, "race: question 1").findings
    assert finding["rule"] == "raced"
    assert "LangGraph on MongoDB" in str(finding) and "gated(" not in str(finding)


@pytest.mark.slow
def test_the_recipe_passes(mongod, tmp_path, monkeypatch):
    probes = ["race: question 1", "fault: raise_after_effect", "consent: no to all"]
    checked = check(tmp_path, monkeypatch, RECIPE, probes, keep_saver=True)
    assert checked.exit_status == 0, checked
    assert "behind its own Approvals" in str(checked) and "needed an operator" in str(checked)


@pytest.mark.slow
def test_gated_refuses_the_saver_and_names_the_recipe(mongod, tmp_path, monkeypatch):
    source = f"{STOCK}\nfrom resumegate import gated\ngraph = gated(graph)\n"
    with pytest.raises(BadInput, match=r'MongoDBSaver.*"LangGraph on MongoDB"'):
        check(tmp_path, monkeypatch, source, "control")
    assert "\n## LangGraph on MongoDB\n" in PAGE


def test_a_users_code_never_gets_the_server_of_dsn(server, tmp_path, monkeypatch):
    before = contents(server)
    with pytest.raises(BadInput, match="Leave out --dsn"):
        check(tmp_path, monkeypatch, STOCK, "control", dsn=dsn(server))
    assert contents(server) == before


@pytest.mark.slow
@pytest.mark.parametrize(("claim", "rules"), [("no", ["raced"]), ("yes", [])])
def test_a_service(mongod, tmp_path, monkeypatch, claim, rules):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/orchestrator/services/mongodb_service.py", tmp_path)
    Path("service.toml").write_text(SERVICE.format(python=sys.executable, claim=claim))
    checked = resumebench.check("service.toml", probe="race: question 1")
    assert [finding["rule"] for finding in checked.findings] == rules
    assert checked.exit_status == len(rules), checked
