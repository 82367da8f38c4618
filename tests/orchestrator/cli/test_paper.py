import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from resumebench.analysis.paper.claims.races import ours, paired, theirs
from resumebench.analysis.paper.folder import assess_all
from resumebench.analysis.run import read_published, read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.run.paper import _on_one_core, _window_lacks_ms

ROOT = Path(__file__).parents[3]
REFERENCE = ROOT / "tests" / "analysis" / "released" / "paper"
PUBLISHED = read_published(ROOT / "scenarios" / "paper")


def results(experiment, summary):
    claims, _ = assess_all(PUBLISHED, {experiment: summary}, {})
    return [claim.result for claim in claims if claim.experiment == experiment][:2]


@pytest.mark.parametrize("experiment", ["race", "dose-response"])
def test_the_rules_accept_the_published_figures_and_reject_others(experiment):
    summary = summarize(read_run(REFERENCE / experiment))
    pairs = paired(ours(summary.measured), theirs(PUBLISHED, experiment))
    for cell, row in zip(summary.measured, pairs.itertuples(), strict=True):
        cell.mean_emissions, cell.saturation = (
            row.mean_emissions_published,
            row.saturation_published,
        )
    assert results(experiment, summary) == ["reproduced"] * 2

    for cell in (cell for cell in summary.measured if cell.jitter_ms in (25, 500)):
        cell.mean_emissions, cell.saturation = 1, 1 / cell.racers
    assert results(experiment, summary) == ["differs"] * 2

    summary.cells[3].valid = []
    assert results(experiment, summary) == ["not run"] * 2


def test_a_narrow_window_is_made_up_to_the_published_one():
    assert _window_lacks_ms(REFERENCE) == pytest.approx(23 - 5, abs=0.5)


def test_the_race_on_one_core_is_pinned_and_must_have_been():
    cores = os.sched_getaffinity(0)
    with _on_one_core():
        assert subprocess.check_output(["nproc"], text=True) == "1\n"
    assert os.sched_getaffinity(0) == cores
    assert results("race-one-core", summarize(read_run(REFERENCE / "race"))) == ["not run"]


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
