"""`check` on whole services: real processes and containers, with known answers."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from watching import alive, command_line, descendants, wait_until

from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.hosts.backends.postgres_server import find_binaries
from resumebench.hosts.transports.docker_images import LOCAL_BASE
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.run.runner import Settings, Watcher, record

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples" / "refund_service"
SIDES = ("before", "after")
REQUESTS = """
[requests.start]
send = "PUT /{run}"
[requests.answer]
send = "POST /{run}"
json = { ticket = "{question}" }
[requests.status]
send = "GET /{run}"
question = "ticket"
finished = "done"
"""


@pytest.fixture
def write(tmp_path):
    """Writes the toy's file, with these keys. None leaves one out."""

    def write(flaw="", requests=REQUESTS, more_env=None, **keys):
        env = {"PORT": "{port}", "BANK": "{receiver}", "DATA": "{folder}", "FLAW": flaw}
        usual = {"command": [sys.executable, "-S", str(HERE / "toy_service.py")]}
        usual |= {"effect": "POST /pay", "recover_s": 0, "settle_s": 0.1}
        lines = [f"{k} = {json.dumps(v)}" for k, v in (usual | keys).items() if v is not None]
        lines += [f"env.{k} = {json.dumps(v)}" for k, v in (env | (more_env or {})).items()]
        (tmp_path / "service.toml").write_text("\n".join(lines) + requests)
        return tmp_path / "service.toml"

    return write


@pytest.fixture
def check(tmp_path):
    def check(file, probe="all"):
        scenario = scenario_of(Options(target=str(file), set={"probe": probe}))
        folder, failures = record(scenario, Settings(tmp_path / "out"), Watcher())
        assert not failures
        return summarize(read_run(folder))

    return check


@pytest.fixture
def node(postgres, monkeypatch):
    """The command of a service that runs psql for each statement."""
    # On Debian, the psql on the PATH is a Perl script that takes several times as long.
    monkeypatch.setenv("PATH", str(find_binaries()), prepend=os.pathsep)
    if not (shutil.which("node") and shutil.which("psql")):
        pytest.skip("needs node and psql")
    return ["node", str(HERE / "orders.js")]


def verdicts(summary):
    return {str(cell.probe): cell.verdict.value for cell in summary.cells}


def failed(summary):
    return {probe for probe, verdict in verdicts(summary).items() if verdict != "held"}


def rules(summary):
    return {finding.rule for finding in summary.findings}


def test_the_example_fails_and_shows_its_requests(cli):
    probes = "probe=race,kill: after POST /refunds"
    done = cli("check", EXAMPLE / "service.toml", "--set", probes, "--out", "out")
    assert done.returncode == 1, done.stderr
    assert "raced: POST /refunds fires 2 times instead of once" in done.stdout
    assert "crashed: POST /refunds fires 2 times instead of once" in done.stdout
    assert done.stdout.count("curl -g -X POST") >= 4 and "# replica 1 is killed" in done.stdout


def test_its_gated_twin_passes_every_family(check):
    summary = check(EXAMPLE / "gated.toml")
    assert not failed(summary)
    families = {"control", "consent", "race", "duplicate", "kill", "fault", "client"}
    assert {cell.family for cell in summary.cells} == families
    assert any("at commits" in line for line in summary.not_tested)


@pytest.mark.parametrize("split", ["", "yes"])
def test_only_a_kill_between_two_commits_finds_a_node_services_flaw(write, check, node, split):
    env = {"DATABASE_URL": "{postgres}", "SPLIT": split}
    file = write(command=node, more_env=env, key="Idempotency-Key")
    summary = check(file, "kill")
    commits = {"kill: before commit to orders on start", "kill: after commit to outbox on answer 1"}
    assert commits <= verdicts(summary).keys()
    between = {
        "kill: after commit to orders on answer 1",
        "kill: before commit to outbox on answer 1",
    }
    assert (failed(summary), rules(summary)) == ((between, {"lost"}) if split else (set(), set()))


def test_racers_meet_before_a_claim_that_is_not_atomic(write, check, node):
    env = {"DATABASE_URL": "{postgres}", "READS_FIRST": "yes"}
    summary = check(write(command=node, more_env=env), "race")
    assert "race: question 1, before commit to orders" in failed(summary)


def test_the_twin_on_postgres_outlasts_faults_at_its_commits(check, postgres, tmp_path):
    shutil.copytree(EXAMPLE, folder := tmp_path / "twin")
    saver = "saver = PostgresSaver(ConnectionPool(os.environ['DATABASE'], min_size=2, open=True, "
    saver += "check=ConnectionPool.check_connection, kwargs={'autocommit': True})); saver.setup()"
    code = re.sub("saver = .*", saver, (folder / "refunds.py").read_text(), count=1)
    imports = "from langgraph.checkpoint.postgres import PostgresSaver\n"
    imports += "from psycopg_pool import ConnectionPool\n"
    (folder / "refunds.py").write_text(imports + code)
    text = (folder / "gated.toml").read_text().replace("{folder}/refunds.db", "{postgres}")
    (folder / "gated.toml").write_text(text.replace('"python ', f'"{sys.executable} '))
    probes = ["fault: drop_after_effect", "fault: reply_lost_after_effect"]
    probes += [f"fault: freeze {s} commit to resumegate_threads #2 on answer 1" for s in SIDES]
    probes.append("race")
    summary = check(folder / "gated.toml", probes)
    assert verdicts(summary) == dict.fromkeys(verdicts(summary), "held")
    assert len(summary.cells) == 7


def test_a_scripted_model_answers_the_service(write, check):
    summary = check(write("asks a model", model=["Pay it."]), "control")
    assert not failed(summary) and not any("also got" in line for line in summary.warnings)


def test_a_late_repeat_that_answers_the_next_question_is_found(write, check):
    summary = check(write("any question"), "duplicate")
    assert (failed(summary), rules(summary)) == ({"duplicate: late"}, {"misanswered"})


def test_so_is_a_racer_that_a_queue_gives_to_the_next_question(write, check):
    summary = check(write("queue", replicas=1), "race: question 1")
    assert (failed(summary), rules(summary)) == ({"race: question 1"}, {"misanswered"})


def test_a_repeat_by_the_services_own_recovery_is_waited_for(write, check):
    summary = check(write("redelivers", recover_s=2), "kill: finished")
    assert (failed(summary), rules(summary)) == ({"kill: finished"}, {"crashed"})


def test_an_effect_that_follows_its_reply_is_counted(write, check):
    summary = check(write("pays late", recover_s=1), "control")
    assert [cell.applied for cell in summary.cells] == [{"POST /pay": 2}] and not failed(summary)
    assert "came after the reply" in summary.warnings[0]


def test_a_kill_waits_for_a_point_that_comes_later_than_in_the_plain_runs(write, check):
    summary = check(write("slows down", key="Key"), "kill: after POST /pay")
    (killed,) = summary.cells[1].valid
    assert [fault.detail["point"] for fault in killed.faults] == ["after POST /pay"]


def test_kills_and_freezes_reach_the_whole_process_group(write, check):
    probes = ["kill: before POST /pay", "kill: after POST /pay", "fault: freeze after POST /pay"]
    summary = check(write("has a parent"), probes)
    assert failed(summary) == set(probes[1:])
    (killed,) = (cell.valid[0] for cell in summary.cells if str(cell.probe) == probes[0])
    assert [call.status for call in killed.calls if call.role == "owner"] == ["ok", "failed"]


@pytest.mark.parametrize(
    ("flaw", "keys", "said"),
    [
        ("", {"effect": "POST /refunds"}, "It got POST /pay."),
        ("never pays", {"unconfined": True}, "Is the service pointed at {receiver}?"),
    ],
)
def test_a_silent_effect_is_inconclusive_if_the_set_up_is_suspect(write, check, flaw, keys, said):
    (control,) = check(write(flaw, **keys)).cells
    assert control.verdict == "inconclusive" and said in control.evidence


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"command": "no-such-program"}, "cannot run no-such-program"),
        ({"command": "sh -c 'echo no config; exit 3'"}, r"(?s)exited with status 3.*no config"),
        ({"command": "sh -c 'echo hm; sleep 99'", "ready_s": 1}, r"(?s)not ready after 1 s.*hm"),
        ({"ready": "/health", "ready_s": 3}, "/health"),
        ({"flaw": "exits"}, r"(?s)answer 1 failed.*exited with status 7.*out of cheese"),
        ({"requests": REQUESTS.replace('= "ticket"\n', '= "id"\n'), "wait_s": 1}, '"ticket": 1'),
        ({"more_env": {"BANK": "http://127.0.0.1:1"}}, "nothing points the service at the rec"),
    ],
)
def test_a_service_that_cannot_be_run_says_why(write, check, keys, said):
    with pytest.raises(BadInput, match=said):
        check(write(**keys))


def test_a_token_reaches_no_file_and_no_output(write, cli, tmp_path):
    file = write(requests='\nheaders.Authorization = "Bearer {env.TOKEN}"' + REQUESTS)
    env = {**os.environ, "TOKEN": "tok-1f2e3d4c"}
    done = cli("check", file, "--set", "probe=race", "--out", "out", env=env)
    assert done.returncode == 1 and "Authorization: ***" in done.stdout
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert any(b"Bearer ***" in content for content in written)  # the service printed it
    assert not any(b"1f2e3d4c" in text for text in [*written, (done.stdout + done.stderr).encode()])


def test_replicas_that_are_running_are_raced_and_never_killed(write, check, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as b:
        port, bank = one.getsockname()[1], b.getsockname()[1]
    env = {"PORT": str(port), "BANK": f"http://127.0.0.1:{bank}", "DATA": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-S", HERE / "toy_service.py"], env=env) as running:
        try:
            keys = {"command": None, "urls": f"http://127.0.0.1:{port}", "receiver_port": bank}
            summary = check(write(**keys, unconfined=True), "race")
            assert running.poll() is None
        finally:
            running.kill()
    assert rules(summary) == {"raced"}
    assert any(line.startswith("Kills, freezes") for line in summary.not_tested)


def begin(file, tmp_path):
    argv = [sys.executable, "-m", "resumebench", "check", file, "--out", tmp_path / "killed"]
    return subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_nothing_outlives_a_check_that_is_killed(write, tmp_path):
    def replicas():
        return [pid for pid in descendants(checking.pid) if "toy_service" in command_line(pid)]

    with begin(write("has a parent"), tmp_path) as checking:
        try:
            wait_until(lambda: len(replicas()) >= 4, "two replicas or more, each with a child")
            started = descendants(checking.pid)
        finally:
            checking.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(alive, started)), "all that it started has ended", 30)


@pytest.fixture
def compose_file(write, tmp_path, docker_engine):
    shutil.copy(HERE / "toy_service.py", tmp_path)
    api = {"image": LOCAL_BASE, "command": "python3 -S /app/toy_service.py"}
    api |= {"volumes": [".:/app:ro"], "depends_on": ["other"], "labels": {"test": str(tmp_path)}}
    other = {"image": LOCAL_BASE, "command": "sleep 999", "labels": api["labels"]}
    content = {"version": "3", "services": {"api": api, "other": other}}
    (tmp_path / "compose.yml").write_text(json.dumps(content))
    return write(command=None, compose="compose.yml", service="api", more_env={"HOST": "0.0.0.0"})


def containers(tmp_path):
    listing = ["docker", "ps", "-aq", "--filter", f"label=test={tmp_path}"]
    return subprocess.run(listing, capture_output=True, check=True).stdout.split()


def test_containers_of_a_compose_file_are_killed_and_frozen(compose_file, check, tmp_path):
    probes = ["kill: before POST /pay", "kill: after POST /pay", "fault: freeze after POST /pay"]
    assert failed(check(compose_file, probes)) == set(probes[1:])
    assert not containers(tmp_path)


def test_no_container_outlives_a_check_that_is_killed(compose_file, tmp_path):
    with begin(compose_file, tmp_path) as checking:
        try:
            wait_until(lambda: len(containers(tmp_path)) >= 2, "a replica and what it depends on")
        finally:
            checking.send_signal(signal.SIGKILL)
    wait_until(lambda: not containers(tmp_path), "its containers are gone", 60)
