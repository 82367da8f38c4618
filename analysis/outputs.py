"""Writes the files that are derived from a run's history. Each is replaced atomically."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from resumebench.analysis.results import Row, Summary

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def replace_file(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def csv_text(rows: list[dict[str, Any]]) -> str:
    def field(value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            return json.dumps(value)
        if isinstance(value, float):
            return "" if math.isnan(value) else float(value)
        # A spreadsheet would run such text as a formula.
        is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text, names = io.StringIO(), dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writerow({name: field(name) for name in names})
    writer.writerows({name: field(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def markdown_text(text: str) -> str:
    """On one line, and with nothing that would become markup, a mention or a link to an issue."""
    return re.sub(r"([\\`*_\[\]<>|&~#$@])", r"\\\1", " ".join(text.split()))


def markdown_table(headers: Sequence[str], rows: Iterable[Iterable[str]]) -> list[str]:
    first, *others = (f"| {' | '.join(row)} |" for row in (headers, *rows))
    return [first, "|---" * len(headers) + "|", *others]


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def write_summary(folder: Path, summary: Summary[Row]) -> None:
    written = summary.as_json()
    replace_file(folder / "summary.json", json_text(written))
    replace_file(folder / "cells.csv", csv_text(written["cells"]))
