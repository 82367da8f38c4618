"""What earlier releases stored can be run again."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from resumebench.analysis.run import read_manifest
from resumebench.orchestrator.plan.scenario import parse_scenario

ROOT = Path(__file__).parents[3]
STORED = ROOT / "tests" / "analysis"
RUNS = sorted(
    path.parent.relative_to(ROOT)
    for folder in (STORED, ROOT / "results" / "reference", ROOT / "results" / "scoreboard")
    for path in folder.rglob("manifest.json")
)


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    for example in ("refund_agent", "refund_service"):
        shutil.copytree(ROOT / "examples" / example, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_each_stored_cell_is_read_as_it_was_written(run):
    manifest = read_manifest(ROOT / run)
    for keys in manifest.cells:
        (cell,) = parse_scenario({"kind": manifest.kind, **keys}, "stored", "stored").cells
        now = cell.as_keys()
        kept = keys.keys() - {"offline", "allow_programs"}  # the kernel confines in their place
        assert {key: now[key] for key in kept} == {key: keys[key] for key in kept}


@pytest.mark.parametrize(
    ("run", "trial"),
    [
        ("released/check", "c0r0"),
        ("released-2/consent", "c6r0"),
        ("released-2/exhaustive", "c0r0"),
        ("released-2/service-check", "c21r0"),
    ],
)
def test_a_stored_trial_has_the_same_outcome_again(cli, run, trial):
    replayed = cli("replay", STORED / run, trial)
    assert "The same outcome" in replayed.stdout, replayed.stdout + replayed.stderr


@pytest.mark.parametrize(
    "case", sorted(STORED.rglob("shrunk-*.json")), ids=lambda path: path.parent.name
)
def test_a_stored_shrunk_case_fails_again(cli, case):
    replayed = cli("replay", case)
    assert "came about in 1 of 1" in replayed.stdout, replayed.stdout + replayed.stderr
