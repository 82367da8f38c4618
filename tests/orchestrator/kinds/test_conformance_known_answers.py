"""Each probe passes on a subject that keeps the contract, and fails on one that breaks it."""

import pytest
from toy_contract import with_flaw

from resumebench.analysis.kinds.conformance.probes import PROBES
from resumebench.orchestrator.kinds.conformance.protocols import PROTOCOLS

RACES = ["race", "race-threads", "race-async", "race-pool", "race-breakpoint", "race-recoveries"]
RESENDS = ["crash-resubmit", "resubmit-control", "tasks-crash-resubmit", "tasks-resubmit-control"]
LATE = ["late-duplicate", "late-duplicate-bare", "late-duplicate-one-step"]
CLAIMED = ["kill-before-effect", "node-error", "status-read"]
# The toy has no proposals, cancels, drains or subgraphs. test_check_clients.py runs these for real.
BEYOND_THE_TOY = [
    "changed-question",
    "input-after-cancel",
    "cancel-in-effect",
    "stream-dropped",
    "drain",
    "answer-with-checkpoint",
    "replay-in-subgraph",
    # The paper's protocols for one framework each. test_paper_rules.py has their known answers.
    "fork-same-checkpoint",
    "fork-three-answers",
    "fork-two-checkpoints",
    "write-orders",
    "unserialisable-state",
    "tampered-state",
    "restore-twice",
]


def all_are(outcome, *probes):
    return dict.fromkeys(probes, outcome)


CAUGHT = {
    "unguarded": {
        **all_are("duplicated", *RACES, "conflicting-answers", "frozen-owner"),
        "input-while-running": "duplicated",
        "parallel-questions": "duplicated",
    },
    "forgets": {"cold-restart": "lost", "interrupt": "lost", "separate-runs": "stranded"},
    "restarts": all_are(
        "duplicated", "error-prefix", "crash-prefix", "crash-continue", "tasks-crash-continue"
    ),
    "starts_anew": all_are("duplicated", *RESENDS, "error-resubmit", "input-after-crash"),
    "reruns_above": {"code-above-question": "duplicated"},
    "no_intent": {"kill-after-effect": "duplicated"},
    "claims_for_good": all_are("stranded", *CLAIMED, "two-questions", "two-questions-one-step"),
    "never_released": {"crash-finishes": "stranded"},
    "stale_forks": all_are("wrong_answer", "fork", "fork-nested", "fork-resent"),
    "nameless_forks": {"fork": "once", "fork-resent": "duplicated"},
    "stores_invalid": {"invalid-write": "property_violated"},
    "drops_invalid": {"invalid-write": "lost"},
    "consumes_again": all_are("duplicated", "duplicate", "second-answer"),
    "misroutes": all_are("wrong_answer", *LATE, "unknown-id"),
    "ignores_strays": {"unknown-id": "lost"},
    "reuses_answer": {"answer-then-continue": "wrong_answer"},
    "takes_no_for_yes": all_are("wrong_answer", "rejection", "parallel-in-turn"),
    "flatters": {"conflicting-answers": "wrong_answer"},
    "moody": {"twin-recoveries": "property_violated"},
}


@pytest.fixture
def probe(measure, tmp_path):
    def run(flaw, probes, **keys):
        subject = with_flaw(flaw, tmp_path)
        keys = {"reps": 1, "lease_s": 0.05, "node_ms": 0, **keys}
        summary = measure(kind="conformance", subject=subject, probe=probes, **keys)
        return {cell["probe"]: cell for cell in summary["cells"]}

    return run


def test_every_probe_has_a_protocol_and_a_flaw_that_it_catches():
    failing = {name for found in CAUGHT.values() for name in found if found[name] != "once"}
    assert failing | set(BEYOND_THE_TOY) == set(PROBES) == set(PROTOCOLS)


def test_a_sound_subject_holds_every_probe(probe):
    cells = probe("none", "all", reps=2)
    expected = all_are("held", *PROBES) | all_are("unsupported", *BEYOND_THE_TOY)
    assert {name: cell["verdict"] for name, cell in cells.items()} == expected
    assert cells["kill-after-effect"]["outcomes"] == {"in_doubt": 2}


@pytest.mark.parametrize("flaw", CAUGHT)
def test_a_flaw_is_caught(probe, flaw):
    # These flaws show only where racers meet, which a longer node makes sure of.
    node_ms = 600 if flaw in ("unguarded", "flatters") else 0
    cells = probe(flaw, list(CAUGHT[flaw]), node_ms=node_ms)
    assert {name: next(iter(cell["outcomes"])) for name, cell in cells.items()} == CAUGHT[flaw]
    for cell in cells.values():
        assert cell["documented"] == ("the toy's manual" if flaw == "reruns_above" else None)


def test_finished_work_is_told_from_work_in_flight(probe):
    cells = probe("restarts", "crash-continue") | probe("no_intent", "kill-after-effect")
    repeats = [(cell["repeated_finished"], cell["repeated_in_flight"]) for cell in cells.values()]
    assert repeats == [(1, 0), (0, 1)]


def test_a_probe_is_not_failed_for_another_property(probe):
    cells = probe("restarts", ["crash-continue", "twin-recoveries"])
    assert [cell["verdict"] for cell in cells.values()] == ["violated", "held"]
    assert cells["twin-recoveries"]["evidence"] == "each of 3 recoveries ran s1, s2, pay"


def test_a_subject_that_refuses_every_fork_shows_nothing(probe):
    for cell in probe("refuses_forks", ["fork", "fork-resent"]).values():
        assert cell["verdict"] == "inconclusive"
        assert "turned away" in cell["evidence"]


def test_the_five_calls_are_enough_for_some_probes(measure, toy):
    probes = ["interrupt", "duplicate", "fork", "invalid-write", "unknown-id", "race-async"]
    cells = measure(kind="conformance", subject=toy("none"), probe=probes, reps=1)["cells"]
    assert [cell["verdict"] for cell in cells] == ["held"] * 2 + ["unsupported"] * 4
