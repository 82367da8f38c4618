"""Writes report.html, which needs no other file and no network, and figures/."""

import base64
import functools
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from resumebench.analysis.drawing import figure_style
from resumebench.analysis.drawing.section import Section
from resumebench.analysis.kinds.table import KINDS
from resumebench.analysis.labels import VERDICT_SIGNS, counted
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.report.chapter import MOST_ROWS, Chapter
from resumebench.analysis.results import Row, Summary

_PAGE_FILES = Path(__file__).with_name("page")
_UNSAFE_TAG = re.compile(r"<(?!/?(?:br|b|i|sub|sup|extra)>)")


def write_report(folder: Path, summary: Summary[Row]) -> Path:
    chapter, manifest = Chapter(summary), summary.run.manifest
    write_figures(folder / "figures", chapter.sections)
    template = KINDS[manifest.kind].page
    return write_page(folder, manifest.name, summary.conclusion, template, {"chapters": [chapter]})


def write_page(
    folder: Path, title: str, conclusion: str, template: str, parts: Mapping[str, Any]
) -> Path:
    """report.html shows any number of `chapters`, after an `overview` that links to no cell."""
    headline, *rest = re.split(r"(?<=[a-z0-9)]\.) (?=[A-Z])", conclusion, maxsplit=1)
    head = {"title": title, "conclusion": conclusion, "headline": headline, "rest": rest}
    page = _templates().get_template(template)
    replace_file(path := folder / "report.html", page.render({**head, **parts}, plotly=_plotly()))
    return path


def write_figures(folder: Path, sections: Sequence[Section]) -> None:
    """Each figure as a page of its own, beside one copy of plotly that they share."""
    folder.mkdir(exist_ok=True)
    drawn = [section for section in sections if section.figure is not None]
    if drawn:
        replace_file(folder / "plotly.min.js", _plotly())
    for section in drawn:
        name = re.sub(r"[^\w-]+", "-", section.name)[:100]
        page = _templates().get_template("figure.html").render(section=section)
        replace_file(folder / f"{name}.html", page)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE_FILES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(chapters=(), overview=(), most_rows=MOST_ROWS)
    templates.globals.update(style=figure_style, signs=VERDICT_SIGNS, asset=_asset)
    templates.filters.update(figure_data=figure_data, packed=_packed, counted=counted)
    return templates


def _asset(name: str) -> str:
    return (_PAGE_FILES / name).read_text(encoding="utf-8")


@functools.cache
def _plotly() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def figure_data(figure: Any) -> Any:
    data = _without_markup(json.loads(figure.to_json(validate=False)))
    data["layout"] = {"height": 400, **data.get("layout", {}), "template": figure_style.TEMPLATE}
    return data


def _without_markup(value: Any) -> Any:
    """Should a label have missed `figure_style.plain`, it still cannot become a link or a style."""
    if isinstance(value, dict):
        return {key: _without_markup(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_markup(item) for item in value]
    return _UNSAFE_TAG.sub("&lt;", value) if isinstance(value, str) else value


def _packed(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
