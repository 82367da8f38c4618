import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from resumebench.analysis.report.pages import write_report
from resumebench.analysis.results import abridged
from resumebench.analysis.run import Run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.cli.terminal import show_summary

HOSTILE = "</script><img src=x onerror=alert(1)><a href='x'>[/b]</a>"


@pytest.fixture(scope="module")
def raced(measure, toy):
    """A real race, in which one of two subjects is given a name full of markup."""
    result = measure(kind="race", subject=toy("none"), reps=1, racers=[2, 3], jitter_ms=[0, 5])
    manifest = result["run"].manifest
    cells = [{**c, "subject": "toy" if c["jitter_ms"] else HOSTILE} for c in manifest.cells]
    run = Run(manifest.model_copy(update={"cells": cells, "name": HOSTILE}), result["run"].history)
    return result["folder"], summarize(run)


def test_the_page_draws_offline_links_to_timelines_and_keeps_text_as_text(raced):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    address = write_report(*raced).as_uri()
    troubles, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        for name in ("gates", "emissions", "dose-response", "saturation", "timeline"):
            page.wait_for_selector(f"#{name} .main-svg")
        assert HOSTILE in page.inner_text("#cells")
        assert "</script><img" in page.text_content("#emissions .figure")
        page.click("#cells a[href='#cell-0']")
        page.wait_for_selector("dialog .plot .point")
        expect(page.locator("dialog code")).to_have_text(f"resumebench replay {raced[0]} c0r0")
        expect(page.locator("dialog strong")).to_contain_text(HOSTILE)
        assert page.locator("img, a[href=x], .figure a[target]").count() == 0
    assert (troubles, requests) == ([], [address])
    assert (raced[0] / "figures" / "saturation.html").exists()


def test_the_terminal_keeps_text_as_text(raced, capsys):
    folder, summary = raced
    show_summary(summary, folder)
    printed = capsys.readouterr().out
    assert any(line.startswith(HOSTILE) for line in printed.splitlines())
    assert printed.endswith(f"Report: {folder / 'report.html'}\n")


def test_abridging_keeps_a_rare_violation():
    cells = [
        SimpleNamespace(number=n, verdict="violated" if n == 4321 else "held") for n in range(5000)
    ]
    kept = abridged(cells, 60)
    assert len(kept) == 60
    assert cells[4321] in kept
