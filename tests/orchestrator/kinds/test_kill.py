"""Real SIGKILLs of real workers."""

import json

import pytest

SHORT = {"kind": "kill", "workflow": "approval", "lease_s": 0.3}


def outcomes(summary, *keys):
    return {
        tuple(cell[key] for key in keys) if keys[1:] else cell[keys[0]]: cell["outcomes"]
        for cell in summary["cells"]
    }


def test_the_papers_table_of_recovery_calls(cli, tmp_path):
    done = cli("run", "paper/kill", "--set", "reps=1", "--out", tmp_path / "run", "--json")
    assert done.returncode == 0, done.stderr
    table = {}
    for cell in json.loads(done.stdout)["cells"]:
        table.setdefault(cell["point"], []).append((cell["applied"]["s1"], cell["applied"]["s2"]))
    assert table == {
        "before s2": [(2, 1), (1, 1)],
        "after put input": [(2, 2), (2, 2)],
        "after put_writes s1": [(2, 2), (1, 2)],
        "after put_writes s2": [(2, 2), (1, 1)],
        "after put_writes result": [(2, 2), (1, 1)],
        "after put 0": [(2, 2), (1, 1)],
        "none": [(2, 2), (1, 1)],
    }
    page = (tmp_path / "run/report.html").read_text()
    assert "Crash map" in page and "The two recovery calls" in page


def test_the_order_of_two_racing_writes_decides(measure, backend):
    summary = measure(**SHORT, backend=backend, durability="sync", point="before put 2", reps=3)
    assert outcomes(summary, "point", "order") == {
        ("none", "in_turn"): {"once": 3},
        ("before put 2", "in_turn"): {"once": 3},
        ("before put 2", "behind"): {"duplicated": 3},
    }
    assert [cell["durable"] for cell in summary["cells"][1:]] == [["pay", "s1"], ["s1"]]
    assert summary["cells"][2]["repeated_in_flight"] == 3


def test_no_claim_repeats_and_a_permanent_claim_strands(measure):
    gates = ["none", "remit", "resumegate", "resumegate-plain"]
    summary = measure(**SHORT, gate=gates, point=["answer accepted", "after pay"])
    found = outcomes(summary, "gate", "point")
    assert [found[gate, "after pay"] for gate in gates] == [
        {"duplicated": 1},
        {"stranded": 1},
        {"in_doubt": 1},
        {"in_doubt": 1},
    ]
    assert [found[gate, "answer accepted"] for gate in gates] == [
        {"once": 1},
        {"stranded": 1},
        {"once": 1},
        {"in_doubt": 1},  # with no once(), the gate cannot know that nothing has fired
    ]
    for trial in summary["run"].history:
        owners = {fault.target for fault in trial.faults}
        assert not owners & {call.worker for call in trial.calls_as("witness")}


@pytest.mark.parametrize(
    ("store", "api", "sink"),
    [("sqlite", "graph", "plain"), ("postgres", "functional", "idempotent")],
)
def test_resumegate_survives_every_point(measure, request, store, api, sink):
    if store == "postgres":
        request.getfixturevalue("postgres")
    cells = measure(**SHORT, gate="resumegate", backend=store, api=api, sink=sink)["cells"]
    points = {cell["point"] for cell in cells}
    assert {"parked", "after admit", "after intent pay", "before receipt pay"} <= points
    assert {cell["verdict"] for cell in cells} == {"held"}
    seen = {outcome for cell in cells for outcome in cell["outcomes"]}
    assert seen == ({"once"} if sink == "idempotent" else {"once", "in_doubt"})
    [repeated] = [cell for cell in cells if cell["point"] == "after pay"][:1]
    assert repeated["attempts"]["pay"] == (2 if sink == "idempotent" else 1)


def test_recoverers_race_each_other_unless_gated(measure):
    keys = {"point": "answer accepted", "recoverers": 3, "node_ms": 400}
    found = outcomes(measure(**SHORT, **keys, gate=["none", "resumegate"]), "gate", "point")
    assert found["none", "answer accepted"] == {"duplicated": 1}
    assert found["resumegate", "answer accepted"] == {"once": 1}


def test_durability_is_run_as_labelled_or_not_at_all(measure):
    summary = measure(
        **SHORT, gate=["none", "resumegate"], durability=["sync", "exit"], point="before s1"
    )
    cells = {(c["gate"], c["durability"]): c for c in summary["cells"] if c["point"] != "none"}
    assert cells["none", "sync"]["found"] == {"running": 1}
    assert cells["none", "exit"]["found"] == {"unknown": 1}
    assert cells["resumegate", "exit"]["verdict"] == "unsupported"
    assert "forces sync" in cells["resumegate", "exit"]["evidence"]


def test_timed_kills_record_where_they_landed(measure):
    summary = measure(**SHORT, point=["timed", "random"], node_ms=300, step_ms=150, seed=5)
    timed = [cell for cell in summary["cells"] if cell["point"] == "timed"]
    assert [cell["at_ms"] for cell in timed[:3]] == [0, 150, 300]
    assert len({place for cell in timed for place in cell["landed"]}) > 1
    for trial in summary["run"].history:
        assert not trial.void
        assert all(fault.at_ns >= fault.planned_ns for fault in trial.faults)


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [
        ("none", {"after s1": "duplicated", "parked": "once", "before pay": "once"}),
        ("forgets", {"parked": "lost", "finished": "lost"}),
        ("holds", {"parked": "in_doubt"}),
    ],
)
def test_a_subject_with_only_the_five_calls(measure, toy, flaw, expected):
    found = outcomes(measure(**SHORT, subject=toy(flaw)), "point")
    assert {point: found[point] for point in expected} == {p: {o: 1} for p, o in expected.items()}


def test_an_unknown_point_lists_those_that_exist(cli, tmp_path):
    done = cli("run", "kill", "--set", "gate=none", "--set", "point=after pya", "--out", "run")
    assert done.returncode == 2
    assert 'Did you mean "after pay"?' in done.stderr
    assert "parked" in done.stderr and "before put_writes s1" in done.stderr
