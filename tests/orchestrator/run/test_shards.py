"""`run --shard` and `merge`."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import resumebench
from resumebench.analysis.run import HISTORY, MANIFEST, Manifest, read_run
from resumebench.analysis.shards import Deal
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.folder import RunFolder
from resumebench.orchestrator.run.merge import merge
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.run.spreading import parse_shard

GATE = str(Path(__file__).parents[2] / "toy_gate.py")


@given(st.integers(1, 13), st.integers(1, 30), st.integers(1, 12))
def test_shards_are_even_keep_pairs_whole_and_each_meets_every_cell(points, reps, count):
    cells = [{"racers": n, "gate": gate} for gate in ("none", "own.py") for n in range(points)]
    cells[-1]["ttl_s"] = 1
    keys = {"name": "", "kind": "race", "seed": 0, "scenario": {}, "gate_keys": ["ttl_s"]}
    deal = Deal(Manifest(**keys, reps=reps, cells=cells), count)
    pairs = [(cell, rep) for cell in range(points) for rep in range(reps)]
    assert all(deal.shard_of(c, rep) == deal.shard_of(c + points, rep) for c, rep in pairs)
    sizes = Counter(deal.shard_of(*pair) for pair in pairs)
    sizes = [sizes[number] for number in range(1, count + 1)]
    assert sum(sizes) == len(pairs) and max(sizes) - min(sizes) <= 1
    for cell in range(points):
        assert len({deal.shard_of(cell, rep) for rep in range(count)}) == count


@pytest.mark.parametrize("typed", ["0/8", "9/8", "2", "", "a/b", "-1/2", "1/0", "1/10001", "1/2/3"])
def test_what_is_no_shard_is_refused(typed):
    with pytest.raises(BadInput, match="write 2/8"):
        parse_shard(typed)


@pytest.fixture(scope="module")
def scenario(toy):
    keys = {"subject": toy("unguarded"), "gate": ["none", GATE], "racers": [2, 3], "node_ms": 30}
    return parse_scenario({"kind": "race", "reps": 3, **keys}, "test", "test")


@pytest.fixture(scope="module")
def recorded(scenario, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number in (1, 2, 3):
        settings = Settings(folder / str(number), shard=(number, 3))
        assert not record(scenario, settings, Watcher())[1]
    return folder


@pytest.fixture
def shards(recorded, tmp_path):
    return [
        Path(shutil.copytree(folder, tmp_path / folder.name))
        for folder in sorted(recorded.iterdir())
    ]


def test_merged_shards_are_a_whole_run(shards, cli, tmp_path):
    done = cli("merge", *shards, "--out", "all", "--json", "--strict")
    summary = json.loads(done.stdout)
    assert done.returncode == 1 and "Missing" not in done.stderr
    assert [cell["verdict"] for cell in summary["cells"]] == ["violated"] * 2 + ["held"] * 2
    run = read_run(tmp_path / "all")
    assert sorted(t.id for t in run.history) == [f"c{c}r{r}" for c in range(4) for r in range(3)]
    assert {trial.machine for trial in run.history} == set(run.manifest.machines)
    assert not any("shard" in warning or "not run" in warning for warning in summary["warnings"])


def test_a_shard_says_that_it_is_one_and_lacks_nothing(shards):
    warnings = resumebench.load(shards[1]).summary["warnings"]
    assert any("only shard 2/3" in warning for warning in warnings)
    assert not any("Trials not run" in warning for warning in warnings)


def test_what_is_missing_is_named_and_can_be_run(shards, scenario, cli, tmp_path):
    lines = (shards[0] / HISTORY).read_text().splitlines(keepends=True)
    (shards[0] / HISTORY).write_text("".join(lines[:-1]) + lines[-1][:50])
    done = cli("merge", shards[0], shards[2], "--out", "all")
    assert done.returncode == 3
    assert "Missing: 5 trials (c" in done.stderr and "1 of shard 1/3, shard 2/3" in done.stderr
    record(scenario, Settings(tmp_path / "all", continuing=True), Watcher())
    assert len(read_run(tmp_path / "all").history) == 12


def edit(folder, change):
    manifest = json.loads((folder / MANIFEST).read_text())
    change(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest))


def first(table):
    return next(iter(table))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda m: m.update(seed=5), 'another scenario: its "seed" is 5, not 0'),
        (lambda m: m.update(reps=4), 'another scenario: its "reps" is 4, not 3'),
        (lambda m: m["scenario"].update(node_ms=[1]), 'another scenario: its "node_ms"'),
        (lambda m: m["cells"][1].update(racers=9), 'cells are not the same.*"racers": 9'),
        (lambda m: m["cells"].reverse(), "in another order"),
        (lambda m: m["tool"].update(resumebench="0.0.1"), "recorded by resumebench 0.0.1"),
        (lambda m: m["tool"].update(code="abc"), "recorded by resumebench code abc"),
        (lambda m: m["files"].update({first(m["files"]): "0"}), r"other code, in \S+\.py"),
        (lambda m: m["packages"][first(m["packages"])].update(python="3"), "with python 3, not"),
        (lambda m: m.update(cells=[]), "stopped before its first trial"),
    ],
)
def test_a_shard_of_something_else_is_refused(shards, tmp_path, change, said):
    edit(shards[1], change)
    with pytest.raises(BadInput, match=said):
        merge(shards, tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_a_trial_that_is_there_twice_is_refused(shards, tmp_path):
    with pytest.raises(BadInput, match=r"Trial c\dr\d is there twice"):
        merge([*shards, shards[0]], tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_a_stray_in_one_shard_keeps_the_whole_from_passing(shards, tmp_path):
    edit(shards[2], lambda m: m.update(strays=["charge of c0r0-1"]))
    merge(shards, tmp_path / "all")
    assert "held" not in set(resumebench.load(tmp_path / "all").cells["verdict"])


@pytest.mark.parametrize("other", [None, (2, 3), (1, 4)])
def test_a_shard_is_continued_only_as_itself(shards, scenario, other):
    with pytest.raises(BadInput, match="it is shard 1/3"):
        record(scenario, Settings(shards[0], continuing=True, shard=other), Watcher())


def test_timed_kills_need_their_offsets_listed(tmp_path):
    with pytest.raises(BadInput, match="at_ms"):
        resumebench.run("kill", point="timed", shard="1/2", out=tmp_path, progress=False)


def test_shards_seal_a_value_alike_in_any_process(tmp_path, monkeypatch):
    cell = {"effects": "{}", "input": '{"card": "4242 4242 4242 4242 4"}'}
    keys = {"name": "", "kind": "race", "reps": 1, "seed": 0, "scenario": {}, "cells": [cell]}
    sealed = []
    for number in (1, 2):
        monkeypatch.setattr("resumebench.orchestrator.programs.sealing._SALT", f"{number}" * 16)
        RunFolder(tmp_path, Manifest(**keys, shard=(number, 2))).amend()
        sealed.append(read_run(tmp_path).manifest.cells)
    assert sealed[0] == sealed[1] and "4242 4242" not in str(sealed)
