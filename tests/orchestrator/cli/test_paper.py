import copy
import json
import os
import shutil
from pathlib import Path

import pytest

from resumebench.analysis.paper.claims import assess, race_rows
from resumebench.analysis.run import read_published, read_run
from resumebench.analysis.summary import summarize

ROOT = Path(__file__).parents[3]
REFERENCE = ROOT / "results" / "reference"
PUBLISHED = read_published(ROOT / "scenarios" / "paper")


def results(experiment, summary):
    claims = assess(PUBLISHED, {experiment: summary}, {})
    return [claim["result"] for claim in claims if claim["experiment"] == experiment]


@pytest.mark.parametrize("experiment", ["race", "dose-response"])
def test_the_rules_accept_the_published_figures_and_reject_others(experiment):
    more = {"trials": 10, "outcomes": {}, "lateness_max_ms": 0, "model_saturation": None}
    summary = {"cells": [row | more for row in race_rows(PUBLISHED, experiment)], "models": []}
    assert results(experiment, summary) == ["reproduced"] * 2

    changed = copy.deepcopy(summary)
    for cell in changed["cells"]:
        if cell["jitter_ms"] in (25, 500):
            cell |= {"mean_emissions": 1, "saturation": 1 / cell["racers"]}
    assert results(experiment, changed) == ["differs"] * 2

    summary["cells"][3]["trials"] = 0
    assert results(experiment, summary) == ["not run"] * 2


def test_a_part_that_cannot_run_is_reported_and_the_rest_goes_on(cli, tmp_path):
    env = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    arguments = ["paper", "--quick", "--only", "cross-host,Kill", "--out", "paper", "--json"]
    result = cli(*arguments, env=env)
    assert result.returncode == 0, result.stderr
    claims = {claim["experiment"]: claim for claim in json.loads(result.stdout)["claims"]}
    assert claims["kill"]["result"] == "reproduced"
    assert claims["cross-host"]["result"] == "not run"
    assert "Docker" in claims["cross-host"]["note"]
    assert "sending the input again" in (tmp_path / "paper/tables/claims.csv").read_text()

    history = (tmp_path / "paper/kill/history.jsonl").read_bytes()
    assert "never overwritten" in cli(*arguments).stderr
    assert cli(*arguments, "--continue", env=env).returncode == 0
    assert (tmp_path / "paper/kill/history.jsonl").read_bytes() == history

    if not shutil.which("chromium"):
        pytest.skip("exporting figures needs Chromium")
    for form, start in {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
        assert (tmp_path / f"paper/figures/kill-crash-map.{form}").read_bytes().startswith(start)


def test_an_unknown_experiment_is_refused(cli, tmp_path):
    result = cli("paper", "--only", "races")
    assert (result.returncode, 'Did you mean "race"?' in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_the_reference_run_keeps_opening_with_the_same_verdicts():
    folders = [path.parent for path in REFERENCE.glob("*/manifest.json")]
    assert len(folders) == 8
    for folder in folders:
        then, now = json.loads((folder / "summary.json").read_text()), summarize(read_run(folder))
        for old, new in zip(then["cells"], now["cells"], strict=True):
            assert old.keys() <= new.keys()
            assert (old["outcomes"], old["verdict"]) == (new["outcomes"], new["verdict"])


def test_compare_accepts_the_reference_run(cli):
    result = cli("compare", REFERENCE, REFERENCE, "--strict")
    assert (result.returncode, "0 regressions" in result.stdout) == (0, True)
