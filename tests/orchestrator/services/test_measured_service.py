"""`race`, `window` and `load` on a service whose flaws are known."""

import select
import shutil
import socket
from pathlib import Path

import pytest

from resumebench.errors import BadInput

FILE = """
command = "python3 order_service.py"
effect = ["POST /pay"]
recover_s = 0
settle_s = 0.1
%(keys)s
[env]
PORT = "{port}"
BANK_URL = "{receiver}"
FLAW = "%(flaw)s"
FOLDER = "%(folder)s"
[requests]
start = { send = "PUT /", json = { order = "{run}" }, keep = { id = "id" }, question = "tickets" }
answer = { send = "POST /{id}", json = { ticket = "{question}" } }
status = { send = "GET /{id}", question = "tickets", finished = "done" }
"""
LOAD = {"kind": "load", "reps": 1, "rate_per_s": 10, "duration_s": 1, "grace_s": 30}


@pytest.fixture
def service(tmp_path):
    shutil.copy(Path(__file__).with_name("order_service.py"), tmp_path)

    def write(flaw, keys="", folder="{folder}"):
        path = tmp_path / f"{flaw}{len(keys)}.toml"
        path.write_text(FILE % {"flaw": flaw, "keys": keys, "folder": folder})
        return str(path)

    return write


def test_a_race_counts_the_payments_of_the_raced_question(measure, service):
    subjects = [service("unlocked"), service("none"), service("unlocked", "key='Idempotency-Key'")]
    found = measure(kind="race", reps=1, subject=subjects, racers=3, node_ms=1000)
    assert [(cell["verdict"], cell["emissions"]) for cell in found["cells"]] == (
        [("violated", [3]), ("held", [1]), ("held", [1])]
    )
    assert found["finding"].startswith(f"With {subjects[0]}, 3 racing approvals paid up to 3")


def test_a_racer_that_settles_the_next_question_is_no_pass(measure, service):
    keys = {"racers": 2, "jitter_ms": 3000, "seed": 1}
    (cell,) = measure(kind="race", reps=1, subject=service("unaddressed"), **keys)["cells"]
    assert cell["outcomes"] == {"wrong_answer": 1}


def test_the_window_is_about_as_wide_as_the_effect_is_slow(measure, service):
    subjects = [service("unlocked"), service("none")]
    unlocked, locked = measure(kind="window", reps=1, subject=subjects, node_ms=150)["cells"]
    assert unlocked["window_ms"] > 75
    assert (locked["verdict"], locked["window_ms"]) == ("held", 0)


def test_under_load_the_ledger_counts_each_order_that_was_paid_twice(measure, service):
    subjects = [service("unlocked"), service("none")]
    found = measure(**LOAD, subject=subjects, duplicate_share=0.3, node_ms=700, generators=2)
    unlocked, locked = found["cells"]
    assert (unlocked["verdict"], unlocked["duplicated_runs"]) == ("violated", 3)
    assert (locked["verdict"], locked["refusals"], locked["errors"]) == ("held", 6, {})
    assert locked["unanswered"] == 0 and locked["p50_ms"] > 1400


def test_a_replica_that_is_killed_under_load_strands_what_it_had_claimed(measure, service):
    keys = {"rate_per_s": 2, "duration_s": 3, "kills": 1, "node_ms": 2000, "lease_s": 0.1}
    (cell,) = measure(**LOAD | keys, subject=service("none", "replicas = 1"))["cells"]
    assert cell["killed_workers"] == 1
    assert cell["verdict"] == "violated" and cell["run_outcomes"]["stranded"]


LOCUSTFILE = """
from locust import HttpUser, constant, task

class Shopper(HttpUser):
    wait_time = constant(0.2)

    @task
    def shop(self):
        order = self.client.put("%s", json={"order": "its own"}).json()
        self.client.post(f"/{order['id']}", json={"ticket": "deposit"})
        self.client.get("/absent")
"""


@pytest.mark.slow
def test_a_locustfile_runs_beside_the_orders_and_its_payments_are_no_repeats(
    measure, service, tmp_path
):
    (file := tmp_path / "locustfile.py").write_text(LOCUSTFILE % "/")
    keys = {"locustfile": str(file), "users": 2, "duplicate_share": 0.3, "node_ms": 700}
    found = measure(**LOAD, subject=[service("none"), service("unlocked")], **keys)
    locked, unlocked = found["cells"]
    assert (locked["verdict"], unlocked["duplicated_runs"]) == ("held", 3)
    assert locked["background_requests"] > locked["background_effects"] > 0
    assert ["404" in text for text in locked["background_errors"]] == [True]
    assert any(name.endswith("locustfile.py") for name in found["run"].manifest.files)


@pytest.mark.slow
def test_a_locustfile_reaches_only_the_service(measure, service, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        (file := tmp_path / "locustfile.py").write_text(LOCUSTFILE % f"http://{address}/")
        with pytest.raises(BadInput, match=f"tried to contact {address}"):
            measure(**LOAD | {"duration_s": 20}, subject=service("none"), locustfile=str(file))
        assert not select.select([other], [], [], 0)[0]


def test_load_needs_effects_that_name_their_order(measure, service):
    with pytest.raises(BadInput, match="POST /pay has neither"):
        measure(**LOAD, subject=service("anonymous"))


def test_keys_that_a_service_would_ignore_are_unsupported(measure, service):
    found = measure(kind="race", subject=service("none"), answers="conflicting")
    assert [cell["verdict"] for cell in found["cells"]] == ["unsupported"]
    found = measure(kind="growth", subject=service("none"))
    assert {cell["verdict"] for cell in found["cells"]} == {"unsupported"}


@pytest.mark.parametrize("kind", ["docker", "ssh"])
def test_a_service_on_another_host(measure, service, request, kind):
    hosts = request.getfixturevalue(f"{kind}_hosts")
    with pytest.raises(BadInput, match="share no files"):
        measure({"hosts": hosts}, kind="race", subject=service("unlocked"))
    keys = {"subject": service("unlocked"), "duplicate_share": 0.3, "node_ms": 700}
    found = measure({"hosts": hosts[1:]}, **LOAD, **keys)
    assert found["cells"][0]["duplicated_runs"] == 3
    assert {call.host for call in found["run"].history[0].calls} == {f"{kind}-2"}


@pytest.mark.parametrize(
    "keys",
    [{"kind": "kill", "point": "parked at question 1"}, {"kind": "fault", "fault": "slow_step"}],
    ids=lambda keys: keys["kind"],
)
def test_kills_and_faults_land_on_a_service(measure, service, keys):
    found = measure(**keys, reps=1, subject=service("none"))
    assert sorted(len(trial.faults) for trial in found["run"].history) == [0, 1]
    assert found["cells"][0]["outcomes"] == {"once": 1}
