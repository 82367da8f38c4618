"""Stored run folders are judged now just as they were when they were written.

`released/` is of the first release. Its `paper` lacks `crashes`, and has the trials of only two
cells of `overhead`. Beside it are `check` of examples/refund_agent with a few probes, the other
kinds, and timed kills. `released-2/` is of the second release, and has what that added: searches,
services, and probes of consent and of clients. Those releases wrote every file, so never write
them again. The folders of results/ are compared too.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check import exports
from resumebench.analysis.outputs import csv_text
from resumebench.analysis.paper.figures import overlays
from resumebench.analysis.paper.folder import Index, assess_all, derive_paper
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import read_published, read_run
from resumebench.analysis.scoreboard import board
from resumebench.analysis.summary import summarize

RELEASED = Path(__file__).with_name("released")
REFERENCE = RELEASED / "paper"
FOLDERS = {
    p.parent.name: p.parent for d in (REFERENCE, RELEASED) for p in d.glob("*/manifest.json")
}
RESULTS = Path(__file__).parents[2] / "results"
LATER = sorted(
    path.parent
    for folder in (RELEASED.with_name("released-2"), RESULTS / "reference")
    for path in folder.glob("*/summary.json")
)
# Evidence that has been put in other words since.
REWORDED = {
    "was held visibly, and": "was in doubt, and",
    "an operator's call finished the run": "the run was in doubt, and an operator finished it",
    "pay fired 2 times in the fork": "pay in the fork fired 2 times",
    "the new run did not repeat the call": "the run finished, and each due effect fired once",
    ", just as it does after a yes": "",
    "no effect got what changed on resume": "no effect got other values than were shown",
    ": refund was durably complete": "",
}
ADDED_SINCE = [
    "verdict",
    "unconfined",
    "unmatched",
    "id",
    "accepted",
    "stores",
    "inputs",
    "replay_with",
]
# Of `overhead`. The releases did not write them.
COSTS_ADDED_SINCE = re.compile(
    r"(noise_)?throughput_ratio(_ci)?|mean_(ms|ratio(_ci)?)"
    r"|stock_(resumes_per_s|(mean|p95|p99|park_p50)_ms)"
)
LOAD_ADDED_SINCE = re.compile(r"missed_thresholds|achieved_share|background_\w+|knee_\w+")
FIGURES = ("experiment", "published", "measured", "result")


def comparable(summary):
    """A float's last digits depend on the processor. Advice and headlines may get better."""
    text = json.dumps(summary)
    for old, new in REWORDED.items():
        text = text.replace(old, new)
    summary = json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))
    summary.get("findings", []).sort(key=lambda finding: finding["cells"])
    for part in (summary, *summary.get("findings", ())):
        for field in ("finding", "steps", "remedies", "requests", "not_tested", *ADDED_SINCE):
            part.pop(field, None)
    for cell in summary["cells"]:
        cell.pop("rules", None)
        cell.pop("knee", None)  # which a search has replaced
    return summary


def with_the_released_fields(summary):
    for cell in summary["cells"] if summary["kind"] == "overhead" else ():
        for name in list(filter(COSTS_ADDED_SINCE.fullmatch, cell)):
            del cell[name]
    for cell in summary["cells"] if summary["kind"] == "load" else ():
        for name in list(filter(LOAD_ADDED_SINCE.fullmatch, cell)):
            del cell[name]
    return summary


def unfounded_intervals(cell):
    """The one correction: that release gave a tail's interval even with few samples in the tail."""
    samples = cell.get("samples") or cell.get("orders") or 0
    tails = [f"p{rank}_" for rank in (95, 99) if samples * (100 - rank) < 250]
    return [name for name in cell if name.endswith("_ci") and any(t in name for t in tails)]


def as_the_first_release_had_it(summary):
    for cell in summary["cells"]:
        cell |= dict.fromkeys(unfounded_intervals(cell))
        # A fork that paid twice, with the wrong answer, had the less grave of the two outcomes.
        if cell.get("probe") == "fork-resent" and cell["verdict"] == "violated":
            cell |= {"outcomes": None, "evidence": None}
    for part in (summary, *summary.get("findings", ())):
        for added_later in ("lines", "numbered", "file", "notes", "not_tested"):
            part.pop(added_later, None)
    return comparable(summary)


@pytest.fixture(scope="module")
def summaries():
    assert len(FOLDERS) == 13
    return {name: summarize(read_run(folder)) for name, folder in FOLDERS.items()}


@pytest.mark.parametrize("name", sorted(FOLDERS))
def test_the_summary_is_the_stored_one(summaries, name):
    written, folder = with_the_released_fields(summaries[name].as_json()), FOLDERS[name]
    stored = json.loads((folder / "summary.json").read_text())
    if name == "overhead":
        written, stored = ({"cells": [s["cells"][4], s["cells"][12]]} for s in (written, stored))
    header = (folder / "cells.csv").read_text().partition("\n")[0]
    header = header.replace("replaced_void_trials,knee,kept_up", "kept_up,replaced_void_trials")
    assert csv_text(written["cells"]).partition("\n")[0] == f"{header},rules"
    assert as_the_first_release_had_it(written) == as_the_first_release_had_it(stored)


@pytest.mark.parametrize("folder", LATER, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_later_summary_is_the_stored_one(folder):
    summary, stored = summarize(read_run(folder)), json.loads((folder / "summary.json").read_text())
    written = summary.as_json()
    if RESULTS not in folder.parents:
        written = with_the_released_fields(written)
    assert comparable(written) == comparable(stored)
    assert Chapter(summary).sections


def test_the_later_folders_are_all_there():
    assert len(LATER) == 11 + len(Index.read(RESULTS / "reference").experiments)


def test_the_claims_of_the_reference_run_are_the_stored_ones():
    folder = RESULTS / "reference"
    index, published = Index.read(folder), read_published(folder)
    results = {
        name: summarize(read_run(folder / name)) for name in index.experiments
    } | index.checks
    stored = json.loads((folder / "claims.json").read_text())
    written = [list(map(vars, part)) for part in assess_all(published, results, index.missing)]
    assert written == [stored["claims"], stored["explanations"]]


def test_the_scoreboard_is_the_stored_one():
    folder = RESULTS / "scoreboard"
    index = board.Index.read(folder)
    summaries = {name: summarize(read_run(folder / name)) for name in index.experiments}
    written = board.judge_board(index, summaries).model_dump(mode="json")
    assert written == json.loads((folder / "answers.json").read_text())


def test_the_claims_are_the_stored_ones(summaries):
    index = Index.read(REFERENCE)
    claims, _ = assess_all(read_published(REFERENCE), {**summaries, **index.checks}, index.missing)
    stored = json.loads((REFERENCE / "claims.json").read_text())["claims"]
    for claim, old in zip(claims, stored, strict=True):
        fields = ("experiment", "published") if claim.experiment == "overhead" else FIGURES
        # The gap over all cells has been added since.
        claim = replace(
            claim, measured=re.sub(r", and \S+ over all 30 cells.*", "", claim.measured)
        )
        assert [getattr(claim, name) for name in fields] == [old[name] for name in fields]
        assert ("before they were corrected" in claim.note) == (claim.experiment == "conformance")


def test_its_folder_of_paper_opens_and_is_not_continued(cli, tmp_path, monkeypatch):
    left_out = shutil.ignore_patterns("race", "dose-response", "conformance", "overhead", "window")
    shutil.copytree(REFERENCE, tmp_path / "old", ignore=left_out)
    monkeypatch.setattr("resumebench.analysis.paper.folder.export", lambda *_: None)
    assert derive_paper(tmp_path / "old").finding.startswith("5 of 18 claims")
    assert "Two hosts that resume" in (tmp_path / "old" / "report.html").read_text()
    refused = cli("paper", "--continue", "--out", "old")
    assert (refused.returncode, "other experiments" in refused.stderr) == (2, True)


def test_a_checks_exports_are_the_stored_ones(summaries):
    summary, folder = summaries["check"], RELEASED / "check"
    written, stored = (
        [(part.tag, part.attrib) for part in ElementTree.fromstring(text.encode()).iter()]
        for text in (exports.junit(summary, Path("check")), (folder / "junit.xml").read_text())
    )
    assert written == stored
    headlines = re.findall(r"```text\n(.*)", (folder / "summary.md").read_text())
    markdown = exports.markdown(summary, Path("check"))
    assert sorted(re.findall(r"```text\n(.*)", markdown)) == sorted(headlines)


@pytest.mark.parametrize("name", sorted(set(FOLDERS) - {"conformance", "overhead"}))
def test_a_cell_with_no_valid_trial_is_written_and_drawn(summaries, name):
    run = summaries[name].run
    kept = [trial for trial in run.history if trial.cell and trial.rep < 2]
    summary = summarize(replace(run, history=(TrialHistory(cell=0, rep=0, void="lost"), *kept)))
    void, sound, *_ = json.loads(json.dumps(summary.as_json(), allow_nan=False))["cells"]
    assert (void["verdict"], void["evidence"]) == ("inconclusive", "lost")
    assert list(void) == [field for field in sound if field in void]
    assert Chapter(summary).sections


def test_compare_sets_a_stored_summary_beside_a_history(cli, tmp_path):
    for name in ("cross-host", "window"):
        shutil.copytree(REFERENCE / name, tmp_path / "again" / name)
        (tmp_path / "again" / name / "summary.json").unlink()
    result = cli("compare", REFERENCE, "again", "--strict", "--json")
    hosts, window, *_ = json.loads(result.stdout)["runs"]
    assert (result.returncode, hosts["cells"] > 0, hosts["verdicts"]) == (0, True, [])
    assert [change["ratio"] for change in window["figures"]] == [1] * window["cells"]

    # As if every cell had held before: the races without a gate are then regressions.
    shutil.copytree(REFERENCE / "cross-host", tmp_path / "before")
    summary = tmp_path / "before" / "summary.json"
    summary.write_text(summary.read_text().replace('"violated"', '"held"'))
    result = cli("compare", "before", "again/cross-host", "--strict")
    assert (result.returncode, "1 regression," in result.stdout) == (1, True)


def test_the_published_figures_are_laid_over_four_experiments(summaries):
    published = read_published(REFERENCE)
    laid = {name for name, summary in summaries.items() if overlays(name, summary, published)}
    assert laid == {"race", "dose-response", "window", "overhead"}
