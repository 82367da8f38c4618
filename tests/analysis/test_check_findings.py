"""Consent, comparisons and the report of a check, on small histories and on a recorded one."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from resumebench.analysis.history import Call, Emission, State, TrialHistory
from resumebench.analysis.kinds.check import exports
from resumebench.analysis.kinds.check.comparison import with_earlier_check
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.measures import Site
from resumebench.analysis.report.pages import write_report
from resumebench.analysis.rules.answers import changes
from resumebench.analysis.run import Run, read_run
from resumebench.analysis.sites import as_told
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options, with_kept
from resumebench.scenarios.check.callers import code_at
from resumebench.scenarios.check.words import words_of

RECORDED = Path(__file__).with_name("released") / "check"
WHO = {"worker": "w", "host": "h"}
CENTS = st.integers(1, 10**7)


def paid(run, *arguments):
    where = {"node": "pay", "arguments": "", "words": words_of(arguments, "salt")}
    return Emission(run=run, step="pay", answer=where, call=1, at_ns=0, **WHO)


def asked(number, question):
    put = {"place": "t #1", "words": words_of(question, "salt"), "answered": bool(number)}
    state = State(status="parked", detail={"put": [put]})
    times = {"began_ns": 0, "ended_ns": 0}
    return Call(id=number, run="r", method="resume", status="ok", state=state, **times, **WHO)


def reached(before, after, *arguments):
    calls, emissions = [asked(0, before), asked(1, after)], [paid("r", *arguments)]
    trial = TrialHistory(cell=0, rep=0, runs=["r"], calls=calls, emissions=emissions)
    return [bool(later) for _, _, later in changes(trial, "r")]


@given(CENTS, CENTS, st.sampled_from(["Pay {0}", "Pay\n{0}", "${1:,.2f}?", "{1} EUR"]))
def test_a_changed_amount_is_found_however_the_question_writes_it(was, now, form):
    assume(was != now)
    before, after = (form.format(cents, cents / 100) for cents in (was, now))
    assume(str(now) not in re.findall(r"[\d.,]+", before))
    assert reached(before, after, "acme", now) == [True]
    assert reached(before, before, "acme", was) == []


@given(CENTS, st.uuids(), st.uuids())
def test_a_change_that_reaches_no_argument_is_no_finding(cents, one, other):
    assume(one != other)
    before, after = ({"cents": cents, "id": str(ticket)} for ticket in (one, other))
    assert reached(before, after, "acme", cents) == [False]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(0, 20))
def test_fires_sets_the_total_and_leaves_other_effects(counts, due):
    seen = {Site("pay", str(node)): count for node, count in enumerate(counts)}
    told = as_told(seen | {Site("mail", "0"): 2}, {"pay": due})
    assert (told.pop(Site("mail", "0")), sum(told.values())) == (2, due)
    assert min(told.values()) >= 0


def test_a_control_that_misses_what_the_other_probes_left_to_it_is_no_pass():
    measures = {"probe": "control", "doubt": "", "silent": [], "faulty": [["pay", "node"]]}
    assert not CheckSummary.tested(TrialHistory(cell=0, rep=0, measures=measures))


def test_the_options_of_consent_can_be_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").touch()
    Path("pyproject.toml").write_text(
        '[tool.resumebench]\neffect = "bank:pay"\nreject = "no"\nfires = { "bank:pay" = 2 }\n'
        'always = "bank:pay"\nraises = "OSError"\n'
    )
    (cell,) = scenario_of(with_kept(Options(target="app.py:graph"))).cells
    kept = (json.loads(cell.as_keys()[key]) for key in ("rejects", "fires", "always", "raises"))
    assert list(kept) == [["no"], {"pay": 2}, ["pay"], ["builtins:OSError"]]
    with pytest.raises(BadInput, match="write EFFECT=N"):
        scenario_of(Options(target="app.py:graph", fires=["pay=-1"]))


def test_a_source_line_is_shown_without_its_secrets(tmp_path):
    (app := tmp_path / "app.py").write_text('pay("acme", "live_51Habcdefghijklmnopqrs", token="t")')
    assert code_at(f"{app}:1") == 'pay("acme", "***", token="***")'


@pytest.fixture
def earlier(tmp_path):
    """The ungated half of the recorded check, as a folder of its own."""
    run = read_run(RECORDED)
    folder = shutil.copytree(RECORDED, tmp_path / "earlier")
    manifest = run.manifest.model_copy(
        update={"cells": [cell | {"gate": "none"} for cell in run.manifest.cells]}
    )
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    return run


def sound_behind_the_gate(run, probes, **changes):
    """A check of those probes, each of which held."""
    cells = [run.manifest.cells[0] | {"gate": "resumegate", "probe": probe} for probe in probes]
    scenario = {"probe": probes}
    manifest = run.manifest.model_copy(update={"cells": cells, "scenario": scenario, **changes})
    summary = summarize(Run(manifest, ()))
    for cell in summary.cells:
        cell.verdict = "held"
    return summary


def test_a_comparison_calls_fixed_only_what_was_tried_again(earlier, tmp_path):
    races = sorted({c["probe"] for c in earlier.manifest.cells if c["probe"].startswith("race")})
    told = with_earlier_check(sound_behind_the_gate(earlier, races), tmp_path / "now")
    assert "fixed: refund raced. Remaining: nothing. Not tried again: notify_reviewer" in told
    assert "versions" not in told

    packages = {"langgraph on local": {"langgraph": "9.0"}}
    fewer = sound_behind_the_gate(earlier, races[:1], packages=packages)
    told = with_earlier_check(fewer, tmp_path / "now")
    assert "fixed: nothing." in told
    assert told.endswith("langgraph 1.2.9 then, 9.0 now.")


def test_the_report_puts_failures_first_in_the_users_words(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    run = read_run(RECORDED)
    used = [t.model_copy(update={"measures": t.measures | {"python": "/p y"}}) for t in run.history]
    void = TrialHistory(cell=1, rep=0, void="the second of all, and the only one not violated")
    summary = summarize(replace(run, history=tuple(void if t.cell == 1 else t for t in used)))
    summary.findings[0].lines["app.py:1"] = "<img src=x>"
    troubles = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        page.goto(write_report(tmp_path, summary).as_uri())
        verdicts = page.locator("#probes td:first-child").all_inner_texts()
        for folded in page.locator("#findings summary").all():
            folded.click()
        page.click("#findings a")
        page.wait_for_selector("dialog .plot .point")
        expect(page.locator("dialog code")).to_contain_text("--python '/p y'")
        text = page.inner_text("body")
    assert (troubles, verdicts[0], verdicts[-1]) == ([], "violated", "inconclusive")
    assert "<img src=x>" in text
    assert not re.findall(r"(?i)\b(?:cells?|arms?|parker|emissions?|rate below)\b", text)
    for export in (
        exports.junit(summary, Path(), (), " -x"),
        exports.markdown(summary, Path(), " -x"),
    ):
        assert re.search(r"resumebench replay \. c\d+r0 -x", export)
