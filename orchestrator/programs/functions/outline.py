"""Each framework's recipe as three functions, which `init` writes for the user to fill in.

In a file of outlines/, a line that begins with + is there only with the gate, one that begins with
- only without it, and <NAME> stands for another file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).with_name("outlines")
_REFUND = {"name": "refund", "args": {"cents": 250}}
_ASKS_FIRST = [
    {"content": "Shall I refund 250 cents?", "tool_calls": [{"name": "transfer_to_user"}]},
    {"tool_calls": [_REFUND]},
    "Done.",
    {"when": "No.", "content": "I have not refunded it."},
]
_SCRIPTS: dict[str, list[Any]] = {
    "autogen": _ASKS_FIRST,
    "claude-agent-sdk": [{"tool_calls": [{**_REFUND, "name": "mcp__shop__refund"}]}, "Done."],
    "crewai": [],
    "llamaindex": [],
}


def outline_of(framework: str, gated: bool) -> str:
    return render((_FOLDER / f"{framework}.txt").read_text(), gated)


def script_for(framework: str) -> list[Any]:
    """What the outline's model has to say, if it has one."""
    return _SCRIPTS.get(framework, [{"tool_calls": [_REFUND]}, "Done."])


def render(template: str, gated: bool) -> str:
    whole = re.sub(r"(?m)^<(\w+)>\n", lambda m: (_FOLDER / f"{m[1]}.txt").read_text(), template)
    return "".join(f"{line}\n" for line in _lines(whole, gated))


def _lines(template: str, gated: bool) -> Iterator[str]:
    within = ""  # the indentation of the lines of a block whose head was left out
    for marked in template.splitlines():
        line = marked[1:] if marked.startswith(("+", "-")) else marked
        within = within if not line or line.startswith(within) else ""
        if not marked.startswith("-" if gated else "+"):
            yield line[4:] if within else line
        elif not gated and line.endswith(":"):
            within = " " * (len(line) - len(line.lstrip()) + 4)
