"""Every row of the gate's table, with real processes, against all three arms."""

import pytest

from resumebench.analysis.rules.table import judge
from resumebench.orchestrator.plan.scenario import load_scenario

ROWS = load_scenario("gate-table").values()["probe"]
# These end in a fork or a refused write, where the common checker has nothing to go by.
OWN_ENDING = {"fork", "fork-nested", "fork-resent", "invalid-write"}


def verdicts(summary):
    return {cell["probe"]: cell["verdict"] for cell in summary["cells"]}


def test_resumegate_holds_every_row(measure, backend):
    summary = measure(kind="conformance", probe=ROWS, gate="resumegate", backend=backend, reps=1)
    expected = dict.fromkeys(ROWS, "held")
    if backend == "sqlite":
        expected["race-pool"] = "unsupported"
    assert verdicts(summary) == expected, [cell["evidence"] for cell in summary["cells"]]
    for trial in summary["run"].history:
        if (probe := trial.measures["probe"]) not in OWN_ENDING and not trial.unsupported:
            due = "in_doubt" if probe == "kill-after-effect" else "once"
            assert judge(trial).outcome == due, probe


@pytest.mark.parametrize(
    ("gate", "held"),
    [
        ("none", {"status-read", "kill-before-effect", "node-error", "two-questions-one-step"}),
        ("remit", {"race", "conflicting-answers", "frozen-owner", "fork", "invalid-write"}),
    ],
)
def test_the_other_arms_fail_the_other_rows(measure, gate, held):
    # Whether two parallel answers collide depends on the order of their writes.
    rows = [row for row in ROWS if row not in ("race-pool", "parallel-questions")]
    summary = measure(kind="conformance", probe=rows, gate=gate, lease_s=0.1, reps=1)
    assert verdicts(summary) == {row: "held" if row in held else "violated" for row in rows}
