"""Exports a report's parts for use elsewhere: figures as SVG, PNG and PDF, and tables as CSV."""

import re
from collections.abc import Mapping
from pathlib import Path

from resumebench.analysis.drawing.section import Section
from resumebench.analysis.outputs import csv_text, replace_file
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.report.pages import figure_data
from resumebench.analysis.results import Row, Summary

_WIDTH_PX = 1000
_SCALES = {"svg": 1, "pdf": 1, "png": 2}
_FIGURE_S = 60


def export(folder: Path, sections: Mapping[str, Section]) -> str | None:
    """`sections` are by file name. Returns why there are no images, if there are none."""
    named = {re.sub(r"[^\w-]+", "-", name): section for name, section in sections.items()}
    for subfolder in ("tables", "figures"):
        (folder / subfolder).mkdir(exist_ok=True)
    for name, section in named.items():
        if table := section.table:
            rows = [dict(zip(table.headers, map(str, row), strict=True)) for row in table.rows]
            replace_file(folder / "tables" / f"{name}.csv", csv_text(rows))
    figures = {name: s.figure for name, s in named.items() if s.figure is not None}
    return _write_images(folder / "figures", figures) if figures else None


def export_run(folder: Path, summary: Summary[Row]) -> str | None:
    return export(folder, {s.name: s for s in Chapter(summary).sections})


def _write_images(folder: Path, figures: Mapping[str, object]) -> str | None:
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    images = []
    for name, figure in figures.items():
        data = figure_data(figure)
        for form, scale in _SCALES.items():
            size = {"width": _WIDTH_PX, "height": data["layout"]["height"], "scale": scale}
            images.append({"fig": data, "path": folder / f"{name}.{form}", "opts": size})
    try:
        # Without mathjax=False, the page would fetch it from the network.
        options = {"mathjax": False, "timeout": _FIGURE_S}
        kaleido.write_fig_from_object_sync(images, kopts=options, cancel_on_error=True)
    except ChromeNotFoundError:
        return (
            "Figures were not exported as SVG, PNG and PDF, which takes Chrome or Chromium. "
            "Install one, and run `resumebench report --export` on this folder."
        )
    except Exception as error:  # the measurements are safe, and must still be reported
        return f"Figures were not exported: {type(error).__name__}: {error}"
    return None
