"""A check's verdict and its outputs, with accepted findings, on recorded histories."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tomllib

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check import exports
from resumebench.analysis.kinds.check.findings import _CAUSES, as_text
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.report.pages import write_report
from resumebench.analysis.run import Run, read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.run.check import Checked
from resumebench.orchestrator.run.exit_status import exit_status
from resumebench.orchestrator.run.runner import Result

STORED = Path(__file__).with_name("released-2")
SERVICE = read_run(STORED / "service-check")
RACED = "service.toml: POST /refunds: raced"
RACING_NO = "service.toml: POST /refunds: unapproved (racing no)"


def judged(run, accepted=(), **changes):
    changes["accepted"] = dict.fromkeys(accepted, "PAY-12")
    summary = summarize(replace(run, manifest=run.manifest.model_copy(update=changes)))
    return summary, exit_status(Result(Path(), summary), strict=True)


def ids(run):
    return [finding.id for finding in summarize(run).findings]


def tags(summary):
    suite = ElementTree.fromstring(exports.junit(summary, Path()).encode())
    return {part.tag for part in suite.iterfind(".//testcase/*")}


def test_accepted_findings_are_shown_and_pass():
    summary, status = judged(SERVICE, ids(SERVICE))
    assert (status, summary.verdict, tags(summary)) == (0, "passed", {"skipped"})
    assert "accepted findings, and no new one" in summary.conclusion
    assert exports.markdown(summary, Path()).count("accepted   PAY-12") == len(ids(SERVICE))


def test_each_finding_fails_the_check_until_its_own_line_is_pasted():
    for finding in summarize(SERVICE).findings:
        (line,) = re.findall("to accept +(.*)", as_text(finding, Path()))
        others = set(ids(SERVICE)) - tomllib.loads(line).keys()
        summary, status = judged(SERVICE, others)
        assert (status, "failure" in tags(summary)) == (1, True)
        assert [f.id for f in summary.findings if not f.accepted] == [summary.findings[0].id]
        assert summary.findings[0].id == finding.id


def test_an_inconclusive_probe_is_not_covered_by_accepted_findings():
    held = next(cell.number for cell in summarize(SERVICE).cells[1:] if cell.verdict == "held")
    others = (trial for trial in SERVICE.history if trial.cell != held)
    run = replace(SERVICE, history=(*others, TrialHistory(cell=held, rep=0, void="lost")))
    summary, status = judged(run, ids(SERVICE))
    assert (status, summary.verdict, tags(summary)) == (3, "inconclusive", {"skipped", "error"})
    (doubt,) = judged(run)[0].doubts()  # the conclusion of a check that fails has no room for it
    assert re.fullmatch(r"Inconclusive in .*: lost\.", doubt)


@pytest.mark.parametrize(
    ("name", "why"), [("consent", "shows in a plain run"), ("service-explore", "search stopped")]
)
def test_an_accepted_finding_that_cut_the_check_short_is_no_pass(name, why):
    run = read_run(STORED / name)
    summary, status = judged(run, ids(run))
    assert (status, why in summary.conclusion, "error" in tags(summary)) == (3, True, True)


def test_an_entry_that_matches_nothing_is_pointed_out():
    summary, status = judged(SERVICE, [*ids(SERVICE), "service.toml: POST /gone: raced"])
    assert (status, summary.unmatched) == (0, ["service.toml: POST /gone: raced"])
    for text in (exports.junit(summary, Path()), exports.markdown(summary, Path())):
        assert 'POST /gone: raced" matches nothing' in text


def test_the_ids_that_users_have_written_down_stay():
    assert {RACED, RACING_NO} <= set(ids(SERVICE))
    assert "agent.py:graph: notify_reviewer in claim/review: replayed (above question)" in ids(
        read_run(STORED / "consent")
    )
    assert set(_CAUSES.values()) >= {
        *("before answer", "after no", "changed", "other question", "above question"),
        *("later question", "sibling asks", "nothing stored", "runs again", "surplus", "retried"),
        *("raced", "racing no", "resent", "crashed", "new input", "checkpoint", "other request"),
        *("turned", "lost", "stranded", "never asks", "swallowed", "unanswered", "after null"),
        *("other value", "same payment", "model error", "model retry", "key dropped"),
        *("later message", "key with other arguments", "key of another input", "asked again"),
        *("never paid", "refusal swallowed"),
    }


def test_a_cause_is_one_finding_on_all_stores_and_inputs():
    run = read_run(STORED / "consent")
    count, cells = len(run.manifest.cells), run.manifest.cells
    both = [cell | {"input_number": 1} for cell in cells]
    both += [cell | {"input_number": 2, "backend": "postgres"} for cell in cells]
    again = [trial.model_copy(update={"cell": trial.cell + count}) for trial in run.history]
    summary, _ = judged(Run(run.manifest, (*run.history, *again)), cells=both)
    assert [finding.id for finding in summary.findings] == ids(run)
    assert summary.findings[0].seen_in.endswith("on sqlite and postgres, with inputs 1 and 2")
    assert "| store | input | family |" in exports.markdown(summary, Path())


@pytest.mark.parametrize("unconfined", [True, False])
def test_every_output_says_if_the_code_was_unconfined(tmp_path, unconfined):
    cells = [cell | {"unconfined": unconfined} for cell in SERVICE.manifest.cells]
    summary, status = judged(SERVICE, cells=cells)
    checked = Checked(tmp_path, summary.as_json(), status)
    texts = [exports.junit(summary, Path()), exports.markdown(summary, Path()), repr(checked)]
    texts.append(write_report(tmp_path, summary).read_text())
    assert ["With --unconfined" in text for text in texts] == [unconfined] * 4
    assert checked.unconfined is unconfined


def test_the_lanes_of_a_service_are_its_replicas():
    samples = Chapter(summarize(SERVICE)).samples
    lanes = {event[2].partition(",")[0] for sample in samples for event in sample["events"]}
    assert {"replica 1", "replica 2"} <= lanes
    assert not [lane for lane in lanes if lane.startswith("process")]
