"""Kind `upgrade`, on known-answer subjects and on real releases."""

import pytest
from toy_contract import with_flaw

from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import load_scenario, parse_scenario
from resumebench.orchestrator.run.runner import Settings, run_scenario

CHANGES = ["added", "removed", "renamed", "retyped"]
BOTH = ["upgrade", "rollback"]


def endings(summary):
    return [(*cell["outcomes"], cell["failure"]) for cell in summary["cells"]]


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [
        ("none", [("once", None)] * 4),
        ("strict", [("stranded", "loud")] * 4),
        (
            "takes_fields_as_found",
            [("once", None), ("once", None), ("lost", "silent"), ("property_violated", "silent")],
        ),
    ],
)
def test_loud_failure_is_told_from_silent_loss(measure, tmp_path, flaw, expected):
    subject = with_flaw(flaw, tmp_path)
    summary = measure(kind="upgrade", subject=subject, direction=BOTH, change=CHANGES, lease_s=0.05)
    assert endings(summary) == expected * 2


def test_the_new_release_migrates_the_store_and_the_old_one_finds_it_so(measure, tmp_path):
    old, new = with_flaw("none", tmp_path), with_flaw("migrates", tmp_path)
    summary = measure(kind="upgrade", subject=old, upgrade_to=new, direction=BOTH)
    assert endings(summary) == [("once", None), ("stranded", "loud")]
    assert summary["cells"][1]["error"] == "RuntimeError: the tables are of another release"


def test_a_release_that_cannot_load_is_no_verdict(measure, tmp_path):
    (broken := tmp_path / "broken.py").write_text("import no_such_package")
    old = with_flaw("none", tmp_path)
    summary = measure(kind="upgrade", subject=old, upgrade_to=str(broken), failing=True)
    assert summary["cells"][0]["verdict"] == "inconclusive"
    assert "no_such_package" in summary["failures"][0]


def test_a_worker_that_is_lost_while_opening_the_store_is_no_verdict(measure, tmp_path):
    old, new = with_flaw("none", tmp_path), with_flaw("dies_on_old_runs", tmp_path)
    summary = measure(kind="upgrade", subject=old, upgrade_to=new, failing=True)
    assert summary["cells"][0]["verdict"] == "inconclusive"
    assert "killed by signal 9" in summary["failures"][0]


def test_a_bare_version_is_the_subjects_own():
    table = {"kind": "upgrade", "subject": "langgraph==1.1.0", "upgrade_to": ["1.2.9", "Latest"]}
    cells = parse_scenario(table, "", "").cells
    assert [cell.upgrade_to for cell in cells] == ["langgraph==1.2.9", "langgraph==latest"]
    with pytest.raises(BadInput, match="dbos is another framework"):
        parse_scenario({**table, "upgrade_to": "dbos"}, "", "")


def test_langgraph_pays_the_default_for_a_renamed_field(cli):
    done = cli("run", "upgrade", "--set", "change=added,renamed", "--out", "run", "--strict")
    assert done.returncode == 1, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["added", "held", "held"] in rows
    assert ["renamed", "silent:", "lost", "silent:", "lost"] in rows


def test_checkpoint_postgres_2_0_22_strands_a_parked_chat(postgres, tmp_path):
    scenario = load_scenario("upgrade-checkpoint-postgres", ["direction=upgrade"])
    summary = run_scenario(scenario, Settings(tmp_path / "run")).summary.as_json()
    assert endings(summary) == [("once", None)] * 3 + [("stranded", "loud")]
    assert "is not JSON serializable" in summary["cells"][3]["error"]
    assert "is not JSON serializable" in (tmp_path / "run" / "report.html").read_text()
