"""Writes docs/results.md from a folder made by `resumebench paper`: results_page.py FOLDER PAGE"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from resumebench.analysis.stats.latency import show_ms, show_ratio

TEMPLATE = Path(__file__).with_name("results.md.jinja")


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def field(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def kills_by_gate(cells: list[dict[str, Any]]) -> dict[str, Counter[str]]:
    outcomes: dict[str, Counter[str]] = {}
    for cell in cells:
        if cell["point"] != "none":
            outcomes.setdefault(cell["gate"], Counter()).update(cell["outcomes"])
    for counts in outcomes.values():
        del counts["void"]
    return outcomes


def render(folder: Path) -> str:
    """An experiment that did not run to its end gives no figure."""
    index = read(folder / "paper.json")
    names = [name for name in index["experiments"] if name not in index["missing"]]
    templates = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters.update(field=field, ms=show_ms, ratio=show_ratio, by_gate=kills_by_gate)
    return templates.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        index=index,
        paper=read(folder / "claims.json"),
        runs={name: read(folder / name / "summary.json") for name in names},
        manifest=read(folder / names[0] / "manifest.json"),
    )


if __name__ == "__main__":
    folder, page = map(Path, sys.argv[1:])
    page.write_text(render(folder), encoding="utf-8")
