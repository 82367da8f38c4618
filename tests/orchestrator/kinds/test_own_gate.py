"""A user's gate file as an arm. docs/architecture.md's own is run in test_adding_parts.py."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.plan.scenario import load_scenario

EXAMPLES = Path(__file__).parents[3] / "examples"
# It needs no store, so it works on any host: the racers are threads of one worker.
GATE = """
import threading
from contextlib import contextmanager
from gate_words import BUSY
from resumebench.scenarios.subjects.interface import Refusal

KEYS = {"lets_in": 1, "claim_ttl_s": 0.5, "note": "", "fires": True}

class Counting:
    def __init__(self, setup):
        self.options, self.runs, self.lock = setup.options, [], threading.Lock()

    @contextmanager
    def answer(self, run, question, answer):
        with self.lock:
            if self.runs.count(run) >= self.options["lets_in"]:
                raise Refusal(BUSY)
            self.runs.append(run)
        try:
            yield
        finally:
            self.runs.remove(run)

    def call(self, run, step, effect):
        if self.options["fires"] or step != "pay":
            effect()

def open(setup):
    return Counting(setup)
"""
THREADS = {"kind": "race", "racers_as": "threads", "racers": 3, "node_ms": 1000, "reps": 1}


@pytest.fixture
def gate(tmp_path):
    def write(old="", new="", name="counting.py"):
        (tmp_path / "gate_words.py").write_text('BUSY = "a colleague has it"')
        assert old in GATE
        (tmp_path / name).write_text(GATE.replace(old, new, 1))
        return str(tmp_path / name)

    return write


def test_its_keys_reach_it_and_multiply_only_its_own_cells(measure, toy, gate):
    found = measure(**THREADS, subject=toy("unguarded"), gate=["none", gate()], lets_in=[1, 2])
    assert [(c["lets_in"], c["emissions"]) for c in found["cells"]] == [
        (None, [3]),
        (1, [1]),
        (2, [2]),
    ]
    assert "Behind counting.py (lets_in 2), 3 racing approvals paid up to 2" in found["finding"]
    assert "a colleague has it" in (found["folder"] / "history.jsonl").read_text()


def test_a_gate_that_drops_an_effect_has_lost_it(measure, toy, gate):
    keys = THREADS | {"node_ms": 0, "racers": 1, "fires": False}
    [cell] = measure(**keys, subject=toy("none"), gate=gate())["cells"]
    assert cell["outcomes"] == {"lost": 1}


def test_it_goes_around_a_users_graph(measure, gate):
    graph = f"{EXAMPLES}/refund_agent/agent.py:graph"
    [cell] = measure(**THREADS, subject=graph, gate=gate())["cells"]
    assert (cell["verdict"], cell["refused_racers"]) == ("held", 2)


def test_it_travels_to_other_hosts_with_the_modules_beside_it(
    measure, gate, docker_hosts, postgres
):
    found = measure({"hosts": docker_hosts}, **THREADS, backend="postgres", gate=gate())
    assert [cell["emissions"] for cell in found["cells"]] == [[1]]
    refused = [call for call in found["run"].history[0].calls if call.status == "refused"]
    assert {(call.host[:6], call.error) for call in refused} == {
        ("docker", "Refusal: a colleague has it")
    }


def test_a_run_is_replayed_behind_it_and_not_continued_behind_a_changed_one(cli, toy, gate):
    settings = [f"subject={toy('none')}", f"gate={gate()}", "lets_in=2", "racers=1", "jitter_ms=0"]
    command = ["run", "race", "--out", "run", *(f"--set={s}" for s in [*settings, "reps=1"])]
    assert cli(*command).returncode == 0
    assert cli("replay", "run", "c0r0").returncode == 0
    gate("BUSY)", "'no')")
    refused = cli(*command, "--continue")
    assert (refused.returncode, "counting.py has changed" in refused.stderr) == (2, True)


def test_a_client_outwaits_its_claims_but_not_for_ever(gate):
    settings = [f"gate=none,{gate()}", "claim_ttl_s=0.5,20,3600", "racers=2", "jitter_ms=0"]
    assert [cell.arm().lease_s for cell in load_scenario("race", settings).cells] == [1, 1, 20, 1]


def test_a_scenario_finds_the_file_beside_it(gate, tmp_path):
    (tmp_path / "mine.toml").write_text('kind = "race"\ngate = "counting.py"\nlets_in = 2')
    path = gate()
    [cell] = load_scenario(str(tmp_path / "mine.toml")).cells
    assert cell.as_keys().items() >= {"gate": path, "lets_in": 2, "fires": True}.items()


@pytest.mark.parametrize(
    ("old", "new", "setting", "said"),
    [
        ("", "", "let_in=2", 'Did you mean "lets_in"?'),
        ("", "", "lets_in=many", 'key "lets_in": must be a number, not "many"'),
        ("", "", "lets_in=nan", "must be a finite number"),
        ("", "", "note=redis://:hunter22@db/0", "it holds a password"),
        ("", "", "gate=absent.py", 'gate file "absent.py" does not exist'),
        ('"lets_in": 1', '"racers": 1', "reps=1", '"racers" is a key already'),
        ('"lets_in": 1', '"lets_in": 5 * 60', "reps=1", "line 7: write KEYS as plain values"),
        ("class Counting:", "class Counting", "reps=1", "cannot be read: expected ':'"),
    ],
)
def test_bad_input_is_named_before_anything_runs(gate, old, new, setting, said):
    with pytest.raises(BadInput) as error:
        load_scenario("race", [f"gate={gate(old, new)}", setting])
    assert said in str(error.value) and "hunter22" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("    @contextmanager\n", "", "needs the decorator @contextmanager"),
        ("return Counting(setup)", "return 1", "has no answer() or call()"),
        ("def open", "def make", "has no function open(setup)"),
        ("def call", "async def call", "cannot be async"),
        ("            effect()", "            yield", "must call effect()"),
        ("import threading", "import absent_module", "No module named 'absent_module'"),
    ],
)
def test_a_broken_gate_is_the_instruments_failure_and_no_verdict(
    measure, toy, gate, old, new, said
):
    with pytest.raises(InstrumentError) as error:
        measure(**THREADS, subject=toy("none"), gate=gate(old, new))
    assert said in str(error.value)


def test_what_cannot_take_it_is_unsupported(gate):
    service = next((EXAMPLES / "refund_service").glob("*.toml"))
    saver = gate("KEYS", 'HOOK = "saver"\nKEYS', "saver.py")
    for subject, file in ((service, gate()), ("dbos", saver)):
        cell, *_ = load_scenario("race", [f"subject={subject}", f"gate={file}"]).cells
        assert cell.unsupported() == f"{file} does not fit {subject}"


@pytest.fixture
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    folder = tmp_path_factory.mktemp("redis")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def test_the_search_shows_the_examples_lease_to_pay_twice_when_it_runs_out(measure, redis_url):
    keys = {"gate": str(EXAMPLES / "own_gate.py"), "redis_url": redis_url, "reps": 1}
    [raced] = measure(kind="race", racers=3, node_ms=1000, lease_ttl_s=3600, **keys)["cells"]
    assert (raced["verdict"], raced["refused_racers"]) == ("held", 2)

    keys |= {"kind": "chaos", "faults": "freeze", "lease_s": 0.3, "shrink_s": 0, "timeout_s": 120}
    keys |= {"runs": 8, "duration_s": 300}
    expiring = measure(**keys, lease_ttl_s=0.3, total_runs=200)
    assert expiring["cells"][0]["outcomes"] == {"duplicated": 1}
    lasting = measure(**keys, lease_ttl_s=3600, total_runs=16)
    assert lasting["cells"][0]["verdict"] == "held"
