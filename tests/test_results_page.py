import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_page_is_that_of_the_reference_run():
    render = runpy.run_path(str(ROOT / "scripts" / "results_page.py"))["render"]
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    mend = "stale: run scripts/results_page.py results/reference docs/results.md"
    assert page == render(ROOT / "results" / "reference"), mend
