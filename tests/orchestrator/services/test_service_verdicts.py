"""What `check` makes of a service that doubts, is late, or is wrong about consent."""

import json
import re
import sys
from pathlib import Path

import pytest

from resumebench.analysis.probes import MODEL_FAILS
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.run.runner import Settings, Watcher, record

SERVICE = Path(__file__).with_name("till_service.py")
REQUESTS = """
[requests.start]
send = "PUT /{run}"
[requests.answer]
send = "POST /{run}/answer"
json = { ticket = "{question}", ok = "{answer}" }
[requests.message]
send = "POST /{run}/say"
[requests.status]
send = "GET /{run}"
question = "ticket.id"
finished = "state == 'done'"
"""
IN_DOUBT = "in_doubt = \"state == 'in_doubt'\""


@pytest.fixture
def write(tmp_path):
    def write(way="", more="", data="{folder}", **keys):
        env = {"PORT": "{port}", "BANK": "{receiver}", "DATA": data, "WAY": way}
        usual = {"command": [sys.executable, "-S", str(SERVICE)], "effect": "POST /pay"}
        usual |= {"key": "Key", "recover_s": 0, "settle_s": 0.1}
        lines = [f"{key} = {json.dumps(value)}" for key, value in (usual | keys).items()]
        lines += [f"env.{name} = {json.dumps(value)}" for name, value in env.items()]
        (tmp_path / "till.toml").write_text("\n".join(lines) + REQUESTS + more)
        return str(tmp_path / "till.toml")

    return write


@pytest.fixture
def check(tmp_path):
    def check(file, probe="all"):
        scenario = scenario_of(Options(target=file, set={"probe": probe}))
        folder, failures = record(scenario, Settings(tmp_path / "out"), Watcher())
        assert not failures
        return summarize(read_run(folder))

    return check


def not_held(summary):
    return {str(cell.probe): cell.verdict.value for cell in summary.cells if cell.verdict != "held"}


def rules(summary):
    return {finding.rule for finding in summary.findings}


def test_a_right_service_holds_at_every_sort_of_no_and_at_a_later_message(write, check):
    summary = check(write(), ["consent", "client: later message"])
    cases = {cell.probe.case for cell in summary.cells}
    assert {"as shown", "null to all", "empty answer to all", "later message"} <= cases
    assert not not_held(summary)


@pytest.mark.parametrize(
    ("way", "probe", "rule"),
    [
        ("pays more", "consent: as shown", "changed"),
        ("null is a yes", "consent: null to all", "unapproved"),
        ("yes by default", "consent: empty answer to all", "unapproved"),
    ],
)
def test_only_its_own_probe_finds_a_flaw_of_consent(write, check, way, probe, rule):
    summary = check(write(way), "consent")
    assert (not_held(summary), rules(summary)) == ({probe: "violated"}, {rule})


def test_a_payment_that_a_timer_makes_after_a_no_is_found(write, check):
    summary = check(write("pays later after a no", recover_s=3), "consent: no to all")
    assert (not_held(summary), rules(summary)) == (
        {"consent: no to all": "violated"},
        {"unapproved"},
    )


def test_a_later_message_that_pays_again_is_found(write, check):
    summary = check(write("pays at every turn"), "client: later message")
    assert not_held(summary) == {"client: later message": "violated"}


def test_a_model_that_fails_after_the_effect_does_so_in_that_probe_alone(write, check):
    file = write("starts over", model=["Paid."], side_by_side=False)
    summary = check(file, [str(MODEL_FAILS), "duplicate"])
    assert not_held(summary) == {str(MODEL_FAILS): "violated"}


@pytest.mark.parametrize(
    ("way", "rule", "said"),
    [
        ("swallows", "lost", "ERROR: the tool is not registered"),
        ("forgets", "lost", "asks t1 again"),
        ("sticks", "stranded", "the tool is not registered"),
        ("never asks", "unapproved", ""),
    ],
)
def test_a_plain_run_that_is_wrong_is_a_finding(write, check, way, rule, said):
    summary = check(write(way, wait_s=1))
    assert (not_held(summary), rules(summary)) == ({"control": "violated"}, {rule})
    assert said in " ".join(summary.warnings)


@pytest.mark.parametrize(("more", "found"), [(IN_DOUBT, set()), ("", {"stranded"})])
def test_a_run_that_waits_for_an_operator_passes_if_the_file_says_so(write, check, more, found):
    summary = check(write("doubts", more, wait_s=1), "fault: receiver_500 at POST /pay")
    assert (rules(summary), len(not_held(summary))) == (found, len(found))


@pytest.mark.parametrize(
    ("way", "probe"),
    [("outbox", "kill: before POST /pay"), ("long lease", "kill: after POST /pay")],
)
def test_work_that_comes_after_recover_s_is_no_finding(write, check, way, probe):
    summary = check(write(way, recover_s=0.6, replicas=1), probe)
    assert not rules(summary) and not_held(summary) == {probe: "inconclusive"}
    assert "Raise `recover_s`" in summary.cells[1].evidence


def test_with_a_recover_s_that_outlasts_it_the_same_work_holds(write, check):
    summary = check(write("outbox", recover_s=4, replicas=1), "kill: before POST /pay")
    assert not not_held(summary) and summary.cells[1].applied == {"POST /pay": 1}


def test_a_server_that_cannot_listen_on_a_reserved_port_is_given_it_free(write, check):
    assert not not_held(check(write("binds plainly"), "control"))


def stores(tmp_path):
    return set(re.findall(r"started on (\S+)", (tmp_path / "out/logs/local.log").read_text()))


def test_probes_run_side_by_side_each_on_a_store_of_its_own(write, check, tmp_path):
    summary = check(
        write("doubts", recover_s=0.5), ["kill: finished", "race", "duplicate", "consent"]
    )
    assert len(stores(tmp_path)) > 1 and len(summary.cells) > 8
    assert not not_held(summary)


@pytest.mark.parametrize(
    ("keys", "options", "apart"),
    [
        ({}, {}, True),
        ({"data": "."}, {}, False),
        ({"data": ".", "side_by_side": True}, {}, True),
        ({"side_by_side": False}, {}, False),
        ({"receiver_port": 9000}, {}, False),
        ({"allow_host": "localhost:6379"}, {}, False),
        ({}, {"allow_write": ["shared"]}, False),
        ({}, {"unconfined": True}, False),
        ({"unconfined": True}, {"offline": True}, True),
    ],
)
def test_a_service_that_may_share_a_store_runs_one_probe_at_a_time(write, keys, options, apart):
    (cell,) = scenario_of(Options(target=write(**keys), **options)).cells
    assert ("own replicas" in cell.arm().abilities) == apart


def test_options_add_to_the_files_lists_and_replace_its_answers(write, tmp_path):
    file = write(allow_host="Redis:6379", allow_write="cache", reject=False)
    options = Options(file, allow_host=["db"], allow_write=[str(tmp_path / "x")], reject=["null"])
    described = scenario_of(options).cells[0].program.description
    assert described.allow_hosts == ["redis:6379", "db"]
    assert described.allow_writes == [str(tmp_path / "cache"), str(tmp_path / "x")]
    assert (described.answers, described.rejects) == ([True], [None])
    with pytest.raises(BadInput, match="--effect is not for a service"):
        scenario_of(Options(file, effect=["POST /other"]))
