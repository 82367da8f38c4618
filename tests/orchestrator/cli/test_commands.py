"""The small commands, as a user types them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from resumebench.orchestrator.kinds.table import KINDS
from resumebench.scenarios.subjects.catalog import SUBJECTS


@pytest.fixture(scope="module")
def recorded(measure, toy):
    return measure(kind="race", subject=toy("skips"), racers=2, reps=2)["folder"]


def test_help_imports_nothing_heavy():
    code = "import sys, resumebench.orchestrator.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "numpy", "psycopg", "docker", "paramiko", "langgraph"} & set(loaded)


def test_list_names_every_kind_and_subject(cli):
    listed = cli("list").stdout
    assert all(name in listed for name in [*KINDS, *SUBJECTS, "paper/race"])


def test_doctor_passes_without_optional_programs_and_gives_remedies(cli, tmp_path):
    env = {**os.environ, "PATH": str(tmp_path), "RESUMEBENCH_TEMPORAL": ""}
    env["RESUMEBENCH_MONGOD"] = ""
    result = cli("doctor", env=env)
    assert result.returncode == 0, result.stdout
    assert "paid once" in result.stdout
    assert "Put its CLI on the PATH" in result.stdout
    assert "no mongod was found" in result.stdout


@pytest.mark.parametrize("trial", ["c0r1", "1"])
def test_replay_runs_the_trial_again_and_leaves_the_folder_alone(cli, recorded, trial):
    before = (recorded / "history.jsonl").read_bytes()
    result = cli("replay", recorded, trial)
    assert "Replayed c0r1, lost" in result.stdout
    assert "The same outcome: lost." in result.stdout
    assert (recorded / "history.jsonl").read_bytes() == before


def test_replay_of_an_unknown_trial_lists_those_that_exist(cli, recorded):
    result = cli("replay", recorded, "c9r9")
    assert (result.returncode, "c0r0, c0r1" in result.stderr) == (2, True)


def test_report_derives_everything_from_the_history(cli, recorded):
    result = cli("report", recorded, "--json", "--strict")
    assert result.returncode == 1
    assert json.loads(result.stdout) == json.loads((recorded / "summary.json").read_text())
    assert {"cells.csv", "report.html"} <= {path.name for path in recorded.iterdir()}


@pytest.mark.parametrize(
    ("manifest", "said"),
    [(None, "not a run folder"), ('{"format": 2}', "Upgrade"), ('{"form', "is damaged")],
)
def test_a_folder_that_cannot_be_read_is_refused(cli, tmp_path, manifest, said):
    if manifest:
        (tmp_path / "manifest.json").write_text(manifest)
    result = cli("report", tmp_path)
    assert (result.returncode, said in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: manifest["cells"][0].pop("racers"),
        lambda manifest: manifest["cells"][0].update(racers="many"),
        lambda manifest: manifest.update(kind="relay"),
    ],
)
def test_a_run_whose_files_do_not_fit_together_is_bad_input(cli, recorded, tmp_path, damage):
    folder = shutil.copytree(recorded, tmp_path / "damaged")
    (folder / "summary.json").unlink(missing_ok=True)
    damage(manifest := json.loads((folder / "manifest.json").read_text()))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for arguments in (["report", folder], ["compare", folder, folder]):
        done = cli(*arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
