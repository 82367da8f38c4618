"""Writes report.html and figures/."""

import html
from pathlib import Path

from resumebench.analysis.outputs import replace_file
from resumebench.analysis.reading import Summary
from resumebench.analysis.run import Run


def write_report(folder: Path, run: Run, summary: Summary) -> Path:
    replace_file(folder / "report.html", f"<h1>{html.escape(summary['finding'])}</h1>")
    return folder / "report.html"
