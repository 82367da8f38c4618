"""`resumebench.load`, on the stored folders of both releases."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import plotly.graph_objects as go
import pytest
from pandas.api.types import is_numeric_dtype

import resumebench
from resumebench.orchestrator.kinds.table import KINDS

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("released*/**/manifest.json"))
RACE = HERE / "released-2/service-race"


def test_the_folders_have_every_kind():
    assert {json.loads((f / "manifest.json").read_text())["kind"] for f in FOLDERS} == set(KINDS)


@pytest.mark.parametrize(
    "folder",
    [pytest.param(f, marks=[pytest.mark.slow] * (f.parent.name == "paper")) for f in FOLDERS],
    ids=lambda folder: str(folder.relative_to(HERE)),
)
def test_the_tables_are_plain_and_agree_with_the_summary(folder):
    run = resumebench.load(folder)
    for table in (run.cells, run.trials, run.emissions):
        for name, column in table.items():
            texts = all(isinstance(value, str) for value in column.dropna())
            assert is_numeric_dtype(column) or texts, name
    assert len(run.emissions) == run.trials.emissions.sum()
    assert run.emissions.applied.sum() == run.trials.applied.sum()
    for row, cell in zip(run.cells.to_dict("records"), run.summary["cells"], strict=True):
        trials = run.trials[
            (run.trials.cell == cell["cell"]) & (run.trials.outcome != "unsupported")
        ]
        assert trials.outcome.value_counts().to_dict() == cell["outcomes"]
        assert trials.tested.sum() == cell["tested_trials"]
        assert row["outcomes_duplicated"] == cell["outcomes"].get("duplicated", 0)
        for name in (name for name in cell if name.endswith("_ci") and cell[name]):
            assert [row[f"{name}_low"], row[f"{name}_high"]] == cell[name]
    assert all(isinstance(figure, go.Figure) and figure.data for figure in run.figures.values())


def test_a_run_with_no_trial_yet_has_its_columns_and_is_not_written_to(tmp_path):
    shutil.copy(RACE / "manifest.json", tmp_path)
    run, whole = resumebench.load(tmp_path), resumebench.load(RACE)
    assert run.trials.empty and list(run.trials) == list(whole.trials)
    assert run.emissions.empty and list(run.emissions) == list(whole.emissions)
    assert run.cells.violation_rate_ci_low.dtype == float
    assert "Trials not run" in repr(run)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]


def test_a_gates_key_does_not_replace_a_column(tmp_path):
    manifest = json.loads((RACE / "manifest.json").read_text())
    manifest["gate_keys"] = ["outcome"]
    manifest["cells"] = [cell | {"outcome": 7} for cell in manifest["cells"]]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    shutil.copy(RACE / "history.jsonl.gz", tmp_path)
    trials = resumebench.load(tmp_path).trials
    assert set(trials.key_outcome) == {7}
    assert list(trials.outcome) == list(resumebench.load(RACE).trials.outcome)


@pytest.mark.parametrize(
    ("folder", "said"), [("released/paper", "Load one of .* race,"), ("absent", "not a run folder")]
)
def test_what_is_not_one_run_is_refused(folder, said):
    with pytest.raises(resumebench.BadInput, match=said):
        resumebench.load(HERE / folder)


def test_importing_the_package_loads_nothing_else():
    code = "import sys; a = {*sys.modules}; import resumebench; print(*{*sys.modules} - a)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
    assert set(loaded.split()) - {"__future__"} == {"resumebench"}
