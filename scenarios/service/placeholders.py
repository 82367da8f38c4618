"""Fills in `{name}`. A value is put in once, as data: nothing in it is read as syntax."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

_NAME = r"[A-Za-z_]\w*(?:\.\w+)?"
# `{{name}}` is the text "{name}". Braces around anything else are left as they are.
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}", re.ASCII)
VARIABLE = "env."

Values = Mapping[str, Any]


def names(template: Any) -> Iterator[str]:
    """The placeholders in a text, or in the texts of a JSON value."""
    if isinstance(template, str):
        yield from (match[2] for match in _PLACEHOLDER.finditer(template) if match[2])
    elif isinstance(template, dict):
        yield from names([*template, *template.values()])
    elif isinstance(template, list):
        for part in template:
            yield from names(part)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill_text(template: str, values: Values, escape: Callable[[str], str] = str) -> str:
    def filled(match: re.Match[str]) -> str:
        return escape(as_text(values[match[2]])) if match[2] else f"{{{match[1]}}}"

    return _PLACEHOLDER.sub(filled, template)


def fill_path(template: str, values: Values) -> str:
    return fill_text(template, values, _one_part)


def fill_json(template: Any, values: Values) -> Any:
    """A text that is only a placeholder takes the value's own type."""
    if isinstance(template, str):
        whole = _PLACEHOLDER.fullmatch(template)
        return values[whole[2]] if whole and whole[2] else fill_text(template, values)
    if isinstance(template, dict):
        return {fill_text(key, values): fill_json(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill_json(part, values) for part in template]
    return template


def without(template: Any, name: str) -> Any:
    """Without each field whose whole value is that placeholder. None if the template is."""
    whole = f"{{{name}}}"
    if isinstance(template, dict):
        return {key: without(part, name) for key, part in template.items() if part != whole}
    if isinstance(template, list):
        return [without(part, name) for part in template if part != whole]
    return None if template == whole else template


def _one_part(text: str) -> str:
    """Dots alone would name another folder of the path."""
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")
