"""A run is continued only with the files that it began with, and replays as it ran."""

import json
import random
import shutil
from pathlib import Path

import pytest

from resumebench.analysis.history import Role
from resumebench.analysis.run import read_history, read_manifest
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.kinds.race import KIND, RaceCell
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.folder import choose_folder, open_run_folder
from resumebench.orchestrator.run.runner import Settings, Watcher, manifest_of, record

EXAMPLES = Path(__file__).parents[3] / "examples"
PROJECT = {
    "mine.py": "import beside\n\ndef open(*_):\n    from parts.inner import x\n",
    "beside.py": "import mine, json\n",
    "parts/__init__.py": "",
    "parts/inner.py": "from . import deep\n",
    "parts/deep.py": "x = 1\n",
    "app.py": "import mine\ngraph = None\n",
    "notes.py": "",
    "empty.py": "",
    "pyproject.toml": '[tool.resumebench]\neffect = "mine:open"\n',
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    for name, text in PROJECT.items():
        Path(name).write_text(text)


def scenario(**keys):
    return parse_scenario({"kind": "race", **keys}, "test", "test")


def opened(out, **keys):
    wanted = manifest_of(scenario(**keys))
    with open_run_folder(choose_folder(out and Path(out), wanted, True), wanted, True) as folder:
        return folder.path


def change(name):
    Path(name).write_text(Path(name).read_text() + "\n# changed\n")


@pytest.mark.parametrize("changed", ["mine.py", "beside.py", "parts/__init__.py", "parts/deep.py"])
@pytest.mark.parametrize(
    "keys",
    [
        {"subject": "mine.py"},
        {"gate": "mine.py"},
        {"subject": "empty.py", "backend": "mine.py"},
        {"subject": "app.py:graph"},
    ],
)
def test_a_changed_module_is_refused_and_an_unused_one_is_not(keys, changed):
    opened("results/run", **keys)
    change("notes.py")
    assert opened(None, **keys) == Path("results/run")
    change(changed)
    with pytest.raises(BadInput, match=f"{changed} has changed since it began"):
        opened(None, **keys)


def test_a_graphs_changed_options_are_refused():
    opened("run", subject="app.py:graph")
    change("pyproject.toml")
    with pytest.raises(BadInput, match=r"pyproject\.toml has changed"):
        opened("run", subject="app.py:graph")


def test_a_services_changed_code_is_refused_and_its_data_is_not():
    shutil.copytree(EXAMPLES / "refund_service", "shop")
    subject = next(str(file) for file in sorted(Path("shop").glob("*.toml")))
    opened("run", subject=subject)
    Path("shop/orders.json").write_text("[]")
    opened("run", subject=subject)
    Path("shop/routes.js").write_text("// new")
    with pytest.raises(BadInput, match=r"routes\.js is not among the files"):
        opened("run", subject=subject)


def test_a_change_is_seen_from_another_directory(tmp_path, monkeypatch):
    keys = {"out": tmp_path / "run", "gate": str(tmp_path / "mine.py")}
    opened(**keys)
    monkeypatch.chdir("parts")
    opened(**keys)
    change(tmp_path / "mine.py")
    with pytest.raises(BadInput, match=r"mine\.py has changed"):
        opened(**keys)


def test_the_run_that_has_those_reps_is_taken_before_a_newer_one_with_fewer():
    for reps in (5, 2):
        opened(f"results/of-{reps}", reps=reps)
    assert opened(None, reps=5).name == "of-5"
    assert opened(None, reps=3).name == "of-2"


def test_repetitions_are_added_and_never_taken_away(toy):
    def run(reps):
        keys = {"subject": toy("none"), "racers": 2, "reps": reps}
        record(scenario(**keys), Settings(Path("run"), continuing=True), Watcher())
        return list(read_history(Path("run")))

    first, later = run(2), run(4)
    assert (later[:2], [trial.rep for trial in later]) == (first, [0, 1, 2, 3])
    with pytest.raises(BadInput, match="--set reps=4"):
        run(3)
    assert read_manifest(Path("run")).reps == 4


@pytest.mark.parametrize("has_schedule", [True, False])
def test_a_race_of_an_earlier_release_replays_with_its_own_offsets(toy, has_schedule):
    cell = RaceCell(subject=toy("none"), racers=3, jitter_ms=20)
    then = [random.Random(5 + 2000 + n).uniform(0, 20) for n in range(3)]

    def gaps_ms(trial):
        due = sorted(call.due_ns for call in trial.calls_as(Role.RACER))
        return [(ns - due[0]) / 1e6 for ns in due]

    with open_passing_lab(Settings().hosts, None) as lab:
        old = run_trial(lab, lambda *given: KIND.protocol(*given, then), cell, 0, 2, 5).history
        stored = json.loads(old.model_dump_json(exclude=None if has_schedule else {"measures"}))
        again = run_trial(lab, KIND.replay(old.model_validate(stored)), cell, 0, 2, 5).history
        fresh = run_trial(lab, KIND.protocol, cell, 0, 2, 5).history
    expected = pytest.approx(sorted(ms - min(then) for ms in then), abs=0.001)
    assert gaps_ms(again) == expected
    assert gaps_ms(fresh) != expected
