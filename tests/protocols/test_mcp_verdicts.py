"""An MCP server has no run to read. Its replies and the receiver must still give a fair verdict."""

import json
import shutil
from pathlib import Path

import pytest

from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.probes import AFTER_A_DECLINE, OTHER_ARGUMENTS, USED_AGAIN

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs node")]

MISUSES = AGAIN, DECLINED, ALTERED = [*map(str, (USED_AGAIN, AFTER_A_DECLINE, OTHER_ARGUMENTS))]
BEFORE, AFTER = "kill: before POST /pay", "kill: after POST /pay"


@pytest.fixture
def tool(tmp_path):
    def tool(way, replicas=2, recover_s=0):
        shutil.copy(Path(__file__).with_name("tool.js"), tmp_path)
        (file := tmp_path / "tool.toml").write_text(f"""
            command = "node tool.js"
            env = {{ PORT = "{{port}}", BANK = "{{receiver}}", DATA = "{{folder}}", WAY = "{way}" }}
            replicas = {replicas}
            protocol = "mcp"
            tool = "pay"
            input = {{ order = "{{run}}", cents = 250, note = "never sent on" }}
            answer = [{{ ok = true }}]
            reject = [{{ ok = false, reason = "in private" }}]
            effect = ["POST /pay"]
            recover_s = {recover_s}
            side_by_side = false
        """)
        return file

    return tool


def test_a_server_that_asks_anew_or_ignores_other_arguments_passes(tool, check):
    probes = [*MISUSES, "race", "duplicate: late", AFTER]
    found, summary = check(tool("asks_twice asks_anew keeps_arguments"), probes)
    assert (found, summary.verdict) == ({}, "passed")
    assert [str(cell.probe) for cell in summary.cells if cell.outcomes[Outcome.IN_DOUBT]] == [AFTER]


def test_each_misuse_and_each_false_claim_is_found(tool, check, tmp_path):
    refused = "fault: receiver_refuses at POST /pay"
    found, _ = check(tool("unbound spends_no_no misreads claims"), [*MISUSES, BEFORE, refused])
    assert found == {
        DECLINED: {"unapproved (declined)", "unapproved (after no)"},
        ALTERED: {"changed (other arguments)"},
        BEFORE: {"lost"},
        refused: {"lost (refusal swallowed)"},
    }
    kept = [file.read_bytes() for file in (tmp_path / "out").glob("*.json*")]
    assert kept and not any(json.dumps("in private").encode() in text for text in kept)


def test_a_server_that_remembers_only_until_its_restart_pays_again(tool, check):
    found, _ = check(tool("forgets", replicas=1), "duplicate")
    assert found == {AGAIN: {"resent"}}


def test_a_lock_that_outlasts_recover_s_is_no_doubt_but_a_repeat(tool, check):
    found, _ = check(tool("expires", recover_s=0.6), AFTER)
    assert found == {AFTER: {"crashed"}}


def test_a_run_in_doubt_does_not_end_the_search(tool, measure):
    keys = {"faults": "receiver_refuses", "runs": 1, "total_runs": 4, "lease_s": 0.2}
    [cell] = measure(kind="chaos", subject=str(tool("")), reps=1, **keys)["typed"].cells
    assert len(cell.valid[0].runs) == 4 and cell.outcomes[Outcome.IN_DOUBT] == 1


def test_a_refusal_with_no_fault_to_excuse_it_is_a_finding(tool, check):
    found, summary = check(tool("own_key"), "control")
    assert found == {"control": {"stranded"}}
    assert "replicas = 1" in summary.findings[0].remedies[0]
