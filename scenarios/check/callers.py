"""Who is calling: the task that LangGraph runs, and the line of the user's code."""

import hashlib
import itertools
import linecache
import re
import sys
import traceback
from types import FrameType
from typing import Any

from resumebench.scenarios.check.project import Project, is_users
from resumebench.secrets import redact

# Text that is given to a name such as `token`, or that looks like a key.
_SECRET = re.compile(
    r"""(?i)((?:api_?key|token|secret|passw|auth)\w*["']?\s*[=:]\s*)f?(["']).*?\2"""
    r"""|(["'])(?=[^"'\s]*\d)[\w+/=.-]{20,}\3"""
)
_LONGEST_CODE = 400


def running_task() -> tuple[str, str, object]:
    """The path of the node that is running, its task, and an object for this attempt at it."""
    try:
        config = _config()["configurable"]
        namespace = config["checkpoint_ns"]
    except (RuntimeError, KeyError):
        return "", "", None  # a thread of the user's own
    parts = [part for part in namespace.split("|") if not part.isdigit()]
    node = "/".join(part.partition(":")[0] for part in parts)
    if not config.get("__pregel_checkpointer"):
        # A subgraph that stores nothing has new task ids whenever its caller runs again.
        return node, digest(f"{parts[0]} {node}"), None
    return node, digest(namespace), config.get("__pregel_runtime")


def caller(project: Project) -> dict[str, Any]:
    """The nearest line of the user's own on this stack, and the tool and agent that it runs in."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    found: dict[str, Any] = {}
    if own := next((f for f in frames if is_users(f.f_code.co_filename)), None):
        file = own.f_code.co_filename
        found["source"] = project.place(file, own.f_lineno)
        found["code"] = _shown(linecache.getline(file, own.f_lineno))
        found["call"] = _shown(_expression(own))
    for frame in frames:
        if frame.f_globals.get("__name__", "").startswith("langchain_core.tools"):
            found.setdefault("tool", str(getattr(frame.f_locals.get("self"), "name", "")))
    if found.get("tool") and running_task()[0]:
        made_by = _config().get("metadata", {}).get("ls_integration")
        found["agent"] = made_by == "langchain_create_agent"
    return found


def _config() -> Any:
    """Raises KeyError in a program that has no LangGraph, and RuntimeError outside a node."""
    return sys.modules["langgraph.config"].get_config()


def code_at(source: str) -> str:
    file, _, line = source.rpartition(":")
    return _shown(linecache.getline(file, int(line))) if line.isdigit() else ""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _expression(frame: FrameType) -> str:
    """The call that the frame is making. Python 3.10 does not say."""
    positions: Any = getattr(frame.f_code, "co_positions", list)()
    span = next(itertools.islice(positions, frame.f_lasti // 2, None), None)
    if not span or None in span:
        return ""
    first, last, begin, end = span
    file = frame.f_code.co_filename
    lines = [linecache.getline(file, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    return b"".join(lines)[begin:].decode(errors="replace")


def _shown(code: str) -> str:
    masked = _SECRET.sub(lambda found: f'{found[1] or ""}"***"', code.strip())
    return redact(masked)[:_LONGEST_CODE]
