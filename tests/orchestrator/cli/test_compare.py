import json

import pytest

from resumebench.analysis.comparison import compare_folders
from resumebench.analysis.run import Manifest, UnreadableRun
from resumebench.analysis.stats.intervals import bounded_mean_interval


def write_run(folder, *cells, kind="overhead", processor="A", subject="langgraph"):
    """A run without a history. A cell is its gate and its fields."""
    folder.mkdir(parents=True)
    keys = [{"subject": subject, "gate": gate} for gate, _ in cells]
    hosts = [{"processor": processor}]
    manifest = Manifest(name=kind, kind=kind, reps=5, seed=0, scenario={}, cells=keys, hosts=hosts)
    rows = [{**k, "verdict": "held", **fields} for k, (_, fields) in zip(keys, cells, strict=True)]
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    (folder / "summary.json").write_text(json.dumps({"format": 1, "kind": kind, "cells": rows}))
    return folder


def figure(name, value, spread=1.02):
    return {name: value, f"{name}_ci": spread and [value / spread, value * spread]}


@pytest.mark.parametrize(
    ("before", "after", "shift"),
    [
        (figure("p50_ms", 4), figure("p50_ms", 6), "worse"),
        (figure("p50_ms", 6), figure("p50_ms", 4), "better"),
        (figure("p50_ms", 4), figure("p50_ms", 4.2), "same"),
        (figure("p50_ms", 4, 3), figure("p50_ms", 4), "unclear"),
        (figure("p50_ms", 4, 1.5), figure("p50_ms", 6), "unclear"),
        (figure("p50_ms", 4, None), figure("p50_ms", 60), "unjudged"),
        (figure("achieved_per_s", 100), figure("achieved_per_s", 70), "worse"),
        ({"stored_bytes": 100}, {"stored_bytes": 120}, "worse"),
        (
            {"window_ms": 4, "windows_ms": [3.9, 4, 4.1]},
            {"window_ms": 9, "windows_ms": [8.9, 9, 9.1]},
            "worse",
        ),
        ({}, {"verdict": "violated"}, "worse"),
        ({}, {"verdict": "inconclusive"}, "unproven"),
        ({"verdict": "violated"}, {}, "better"),
        ({"verdict": "violated"}, {"verdict": "inconclusive"}, "unjudged"),
    ],
)
def test_a_change_is_judged(tmp_path, before, after, shift):
    old = write_run(tmp_path / "a", ("none", before))
    (found,) = compare_folders(old, write_run(tmp_path / "b", ("none", after)), 0.1)
    assert found.shifts() == [shift]


def violated(**outcomes):
    tested = {"tested_trials": sum(outcomes.values()), "violation_rate_ci": [0, 1]}
    return {"verdict": "violated", "outcomes": outcomes, **tested}


def raced(emissions, racers=6):
    repeats = sum(times > 1 for times in emissions)
    lost = emissions.count(0)
    return violated(duplicated=repeats, lost=lost, once=emissions.count(1)) | {
        "racers": racers,
        "emissions": emissions,
        "saturation": sum(emissions) / len(emissions) / racers,
        "saturation_ci": [bound / racers for bound in bounded_mean_interval(emissions, 1, racers)],
    }


def loaded(duplicated):
    runs = {"duplicated": duplicated, "once": 3000 - duplicated}
    return violated(duplicated=3) | {"run_outcomes": runs}


@pytest.mark.parametrize(
    ("before", "after", "shifts"),
    [
        (raced([2] * 10), raced([6] * 10), {"saturation": "worse"}),
        (raced([6] * 10), raced([2] * 10), {"saturation": "better"}),
        (raced([2] * 10), raced([2] * 10), {}),
        (raced([2]), raced([6]), {"saturation": "unclear"}),
        (raced([2] * 50), raced([2] * 50, racers=2), {}),
        (raced([6] * 10), raced([0] * 10), {"duplicate_rate": "better"}),
        (violated(duplicated=2, once=18), violated(duplicated=20), {"duplicate_rate": "worse"}),
        (violated(lost=2, once=18), violated(lost=20), {"violation_rate": "worse"}),
        (violated(lost=4, once=6), violated(lost=6, once=4), {"violation_rate": "unclear"}),
        (violated(stranded=10), violated(duplicated=10), {"duplicate_rate": "worse"}),
        (
            violated(lost=5000, once=5000),
            violated(lost=5050, once=4950),
            {"violation_rate": "same"},
        ),
        (loaded(3), loaded(90), {"run_duplicate_rate": "worse"}),
        (violated(lost=1, once=19), violated(lost=20) | {"violation_rate_ci": None}, {}),
    ],
)
def test_the_rates_of_a_cell_that_stays_violated_are_judged(tmp_path, before, after, shifts):
    old = write_run(tmp_path / "a", ("none", before))
    (found,) = compare_folders(old, write_run(tmp_path / "b", ("none", after)), 0.1)
    assert {change.rate: change.shift for change in found.rates} == shifts
    assert found.shifts() == list(shifts.values())


def test_a_higher_rate_is_a_regression_on_the_same_machine(tmp_path, cli):
    write_run(tmp_path / "a", ("none", raced([2] * 10)))
    write_run(tmp_path / "b", ("none", raced([6] * 10)))
    shown = cli("compare", "a", "b", "--strict")
    assert (shown.returncode, "1 regression," in shown.stdout) == (1, True)
    # The two intervals are 0.188 to 0.630, and 0.743 to 1.
    assert "+0.667 (+0.274 to +0.812)" in " ".join(shown.stdout.split())
    elsewhere = write_run(tmp_path / "c", ("none", raced([6] * 10)), processor="B")
    assert compare_folders(tmp_path / "a", elsewhere, 0.1)[0].shifts() == ["unjudged"]


def test_cells_are_paired_by_their_keys_across_versions(tmp_path):
    broken = {"verdict": "violated"}
    old = write_run(tmp_path / "a", ("none", broken), ("remit", {}), ("resumegate", {}))
    new = write_run(tmp_path / "b", ("resumegate", broken), ("none", broken), subject="x==2")
    (found,) = compare_folders(old, new, 0.1)
    assert [(change.cell, change.shift) for change in found.verdicts] == [("resumegate", "worse")]
    assert found.notes == [
        "subject was langgraph, and is x==2.",
        "Cells left out: 1 only in the first run, 0 only in the second.",
    ]


def test_between_machines_only_ratios_are_judged(tmp_path):
    old = write_run(tmp_path / "a", ("none", figure("p50_ms", 4) | figure("p50_ratio", 1.1)))
    slower = figure("p50_ms", 8) | figure("p50_ratio", 1.5)
    (found,) = compare_folders(old, write_run(tmp_path / "b", ("none", slower), processor="B"), 0.1)
    assert found.shifts() == ["unjudged", "worse"]


def test_paper_folders_are_paired_by_experiment_and_strict_fails_on_a_regression(tmp_path, cli):
    for side, verdict in (("a", "held"), ("b", "violated")):
        write_run(tmp_path / side / "overhead", ("none", figure("p50_ms", 4)))
        fields = {"verdict": verdict, "evidence": "[bold]twice[/x]"}
        write_run(tmp_path / side / "cross-host", ("resumegate", fields), kind="race")
    write_run(tmp_path / "a" / "kill", ("none", {}), kind="kill")
    shown = cli("compare", "a", "b", "--strict")
    assert shown.returncode == 1, shown.stderr
    for text in ("cross-host", "[bold]twice[/x]", "Only the first has it", "1 regression,"):
        assert text in shown.stdout
    lenient = cli("compare", "a", "b", "--json")
    assert (lenient.returncode, json.loads(lenient.stdout)["regressions"]) == (0, 1)
    assert cli("compare", "b", "a", "--strict").returncode == 0
    (alone, *_) = compare_folders(tmp_path / "a", tmp_path / "b" / "overhead", 0.1)
    assert (alone.name, alone.shifts()) == ("overhead", ["same"])


def test_a_real_slowdown_is_a_regression_even_without_a_summary(measure, toy):
    keys = {"kind": "overhead", "subject": toy("none"), "reps": 6, "runs": 2}
    quick, slow = (measure(**keys, node_ms=node_ms)["folder"] for node_ms in (10, 100))
    (found,) = compare_folders(quick, slow, 0.1)
    assert (found.figures[0].figure, found.figures[0].shift) == ("p50_ms", "worse")
    assert "worse" not in compare_folders(quick, quick, 0.1)[0].shifts()


def test_what_cannot_be_compared_is_refused_with_the_reason(tmp_path):
    run = write_run(tmp_path / "run", ("none", {}), ("remit", {}))
    damaged = write_run(tmp_path / "damaged", ("none", {}))
    (damaged / "summary.json").write_text('{"kind": "overhead", "cells": [3]}')
    for other, reason in (
        (tmp_path / "absent", "not a run folder"),
        (write_run(tmp_path / "race", ("none", {}), kind="race"), "one kind"),
        (write_run(tmp_path / "apart", ("resumegate", {})), "no cell in common"),
        (damaged, "is damaged"),
    ):
        with pytest.raises(UnreadableRun, match=reason):
            compare_folders(run, other, 0.1)
