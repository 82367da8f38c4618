"""Writes docs/results.md from a folder made by `resumebench paper`: results_page.py FOLDER PAGE"""

import json
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from resumebench.analysis.kinds.crashes import repeated_effects
from resumebench.analysis.kinds.kill import CONTROL, KillRow, KillSummary
from resumebench.analysis.results import grouped
from resumebench.analysis.run import read_run
from resumebench.analysis.stats.latency import show_ms, show_ratio
from resumebench.analysis.summary import summarize

TEMPLATE = Path(__file__).with_name("results.md.jinja")


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def field(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def created(manifest: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(manifest["created"])


def by_gate(cells: list[KillRow]) -> dict[str, Counter[str]]:
    """The kills, their outcomes, and the steps that they repeated."""
    counts: dict[str, Counter[str]] = {}
    for (gate,), arm in grouped(cells, ["gate"]).items():
        counts[gate] = repeated_effects(arm)
        for cell in arm:
            counts[gate].update({**cell.outcomes, "kills": len(cell.valid)})
    return counts


def kills(folder: Path) -> dict[str, dict[str, Counter[str]]]:
    summary = summarize(read_run(folder))
    assert isinstance(summary, KillSummary)
    every = [cell for cell in summary.measured if cell.point != CONTROL]
    return {"shared": by_gate(summary.shared_kills()), "all": by_gate(every)}


def render(folder: Path) -> str:
    """An experiment that did not run to its end gives no figure."""
    index = read(folder / "paper.json")
    names = [name for name in index["experiments"] if name not in index["missing"]]
    manifests = [read(folder / name / "manifest.json") for name in names]
    templates = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters.update(field=field, ms=show_ms, ratio=show_ratio)
    return templates.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        index=index,
        paper=read(folder / "claims.json"),
        runs={name: read(folder / name / "summary.json") for name in names},
        manifest=manifests[0],
        later=[m for m in manifests if (created(m) - created(manifests[0])).days > 0],
        kills=kills(folder / "crashes") if "crashes" in names else None,
    )


if __name__ == "__main__":
    folder, page = map(Path, sys.argv[1:])
    page.write_text(render(folder), encoding="utf-8")
