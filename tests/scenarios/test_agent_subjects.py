"""The agents for real, with and without the gate. One lab, so each is imported once."""

import os
import select
import signal
from pathlib import Path

import pytest

from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import Moment, Schedule, Step
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab import Pause
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.programs.bundled import APPROVAL
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.agents.script import DONE, Script
from resumebench.scenarios.subjects.catalog import SUBJECTS

AGENTS = [name for name, entry in SUBJECTS.items() if ".agents." in entry.module]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab([LocalHost()], tmp_path_factory.mktemp("logs"), None) as lab:
        yield lab
        assert not lab.ledger.strays


def trial(lab, protocol, kind="kill", **keys):
    cell = kind_named(kind).cell(**{"lease_s": 0.5, "timeout_s": 120, **keys})
    history = run_trial(lab, protocol, cell).history
    assert not history.void
    assert not history.unsupported
    return history


def payments(history):
    return [emission.applied for emission in history.emissions if emission.step == "pay"]


def second_answer_at(point):
    """Two answers, the second sent while the first stands at the point."""

    def protocol(cell, crew, trial):
        client, (first, second) = Client.begin(crew, APPROVAL), crew.workers("racer", 2)
        asked = client.park(first)
        waiting = client.answer(first, asked, pauses=[pause := Pause(point)])
        pause.reached()
        client.answer(second, asked).wait()
        pause.release()
        waiting.wait()
        client.finish(second)

    return protocol


def kill_after_paying(cell, crew, trial):
    follow(Schedule.of(Step(at=Moment.AFTER, fault="kill")), crew, APPROVAL)


@pytest.mark.parametrize("subject", AGENTS)
def test_racing_approvals_pay_twice_but_for_the_gate(lab, subject):
    # Its next checkpoint has the answer, and so refuses whoever loads that one.
    point = "after load" if subject == "agent-framework" else "before pay"
    for gate, paid in (("none", [True, True]), ("resumegate", [True])):
        history = trial(
            lab, second_answer_at(point), subject=subject, gate=gate, workflow="approval"
        )
        assert (gate, payments(history)) == (gate, paid)
    assert judge(history).outcome == "once"


@pytest.mark.parametrize("subject", AGENTS)
def test_a_kill_after_paying_pays_twice_but_for_the_gate(lab, subject):
    for gate, sink, paid, outcome in (
        ("none", "plain", [True, True], "duplicated"),
        ("resumegate", "plain", [True], "in_doubt"),
        ("resumegate", "idempotent", [True, False], "once"),
    ):
        keys = {"subject": subject, "gate": gate, "sink": sink, "workflow": "approval"}
        history = trial(lab, kill_after_paying, **keys)
        assert (payments(history), judge(history).outcome) == (paid, outcome)


@pytest.mark.parametrize("subject", AGENTS)
def test_a_late_duplicate_leaves_the_next_question_to_its_rejection(lab, subject):
    keys = {"subject": subject, "probe": "late-duplicate"}
    history = trial(lab, kind_named("conformance").protocol, "conformance", **keys)
    fired = [(emission.step, emission.answer) for emission in history.emissions]
    assert fired == [("s1", None), ("pay", True), ("ship", False)]
    assert summary_type("conformance").tested(history)
    assert summary_type("conformance").judge(history).outcome == "once"


def test_a_store_that_is_wrapped_keeps_no_question_that_the_gate_does_not_know(lab):
    def kill_once_stored(cell, crew, trial):
        follow(Schedule.of(Step(at="after upsert_run", fault="kill")), crew, APPROVAL)

    history = trial(lab, kill_once_stored, subject="agno", gate="resumegate", workflow="approval")
    assert (payments(history), judge(history).outcome) == ([True], "once")


def test_agno_goes_behind_the_gate_on_postgres_too(lab, postgres):
    keys = {"subject": "agno", "backend": "postgres", "gate": "resumegate", "workflow": "approval"}
    history = trial(lab, kill_after_paying, **keys)
    assert (payments(history), judge(history).outcome) == ([True], "in_doubt")


def test_claudes_program_has_nothing_of_the_users_and_dies_with_its_worker(tmp_path, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OTHER"):
        monkeypatch.setenv(name, "the user's own")

    def kill_beside_a_stopped_program(cell, crew, trial):
        client, [worker] = Client.begin(crew, APPROVAL), crew.workers("owner", 1)
        waiting = client.answer(worker, client.park(worker), pauses=[pause := Pause("before pay")])
        pause.reached()
        lists = Path(f"/proc/{pause.pid}/task").glob("*/children")
        [program] = (int(pid) for each in lists for pid in each.read_text().split())
        variables = Path(f"/proc/{program}/environ").read_text().split("\0")
        assert "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1" in variables
        assert f"HOME={Path.home()}" not in variables
        assert not [each for each in variables if "the user's own" in each or "PROXY" in each]
        with os.fdopen(os.pidfd_open(program)) as ending:
            os.kill(program, signal.SIGSTOP)  # so that it cannot end by itself
            os.kill(pause.pid, signal.SIGKILL)
            assert select.select([ending], [], [], 60)[0]
        waiting.wait()

    cell = kind_named("kill").cell(subject="claude-agent-sdk", workflow="approval", timeout_s=120)
    with open_lab([LocalHost()], tmp_path, None) as own_lab:
        history = run_trial(own_lab, kill_beside_a_stopped_program, cell).history
    assert [call.status for call in history.calls if call.method == "resume"] == ["died"]


@pytest.mark.parametrize(
    ("told", "tool"),
    [
        ([], "pay"),
        (["Error: timed out"], "pay"),
        (["Error: timed out", "The call was denied."], "skip_pay"),
        (["This call requires confirmation, please approve or reject."], "pay"),
        (["Error: timed out", DONE], None),
    ],
)
def test_the_scripted_model_tells_a_rejection_from_an_error(told, tool):
    assert (
        Script(["s1", "pay"]).next_tool([("s1", DONE), *(("pay", text) for text in told)]) == tool
    )
