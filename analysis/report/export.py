"""Exports a report's parts: figures as SVG, PNG and PDF, tables as CSV and LaTeX."""

import re
from collections.abc import Mapping
from pathlib import Path

from resumebench.analysis import tidy
from resumebench.analysis.drawing.section import Section
from resumebench.analysis.outputs import csv_text, replace_file
from resumebench.analysis.report import print_width
from resumebench.analysis.report.chapter import cell_table, sections_of
from resumebench.analysis.report.latex import latex_table
from resumebench.analysis.report.pages import figure_data
from resumebench.analysis.results import Row, Summary

_WIDTH_PX = 1000
_SCALES: Mapping[str, float] = {"svg": 1, "pdf": 1, "png": 2}
_PRINT_DPI = 600
_FIGURE_S = 60


def export(
    folder: Path, sections: Mapping[str, Section], inches: float | None = None
) -> str | None:
    """`sections` are by file name, and `inches` is a figure's width in print. Returns why there
    are no images, if there are none."""
    named = {re.sub(r"[^\w-]+", "-", name): section for name, section in sections.items()}
    for subfolder in ("tables", "figures"):
        (folder / subfolder).mkdir(exist_ok=True)
    for name, section in named.items():
        if table := section.table:
            rows = [dict(zip(table.headers, map(str, row), strict=True)) for row in table.rows]
            replace_file(folder / "tables" / f"{name}.csv", csv_text(rows))
            text = latex_table(table, f"{section.title}. {section.caption}")
            replace_file(folder / "tables" / f"{name}.tex", text)
    figures = {name: s.figure for name, s in named.items() if s.figure is not None}
    return _write_images(folder / "figures", figures, inches) if figures else None


def export_run(folder: Path, summary: Summary[Row], inches: float | None = None) -> str | None:
    trials = tidy.trials(summary)
    rows = trials.astype(object).where(trials.notna(), None).to_dict("records")
    replace_file(folder / "trials.csv", csv_text([{str(k): r[k] for k in r} for r in rows]))
    sections = [*sections_of(summary), cell_table(summary)]
    return export(folder, {section.name: section for section in sections}, inches)


def _write_images(folder: Path, figures: Mapping[str, object], inches: float | None) -> str | None:
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    images = []
    for name, figure in figures.items():
        data = figure_data(figure)
        width_px, scales = _WIDTH_PX, _SCALES
        if inches:
            width_px = round(inches * print_width.PX_PER_INCH / print_width.SHRINK)
            print_width.fit(data, width_px)
            dots = {**dict.fromkeys(_SCALES, print_width.PX_PER_INCH), "png": _PRINT_DPI}
            scales = {form: inches * per_inch / width_px for form, per_inch in dots.items()}
        for form, scale in scales.items():
            size = {"width": width_px, "height": data["layout"]["height"], "scale": scale}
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
