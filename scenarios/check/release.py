"""Refuses a LangGraph that is too old, before any import of ours can fail on it."""

import importlib.metadata
import re
import sys

from resumebench.scenarios.subjects.interface import Unsupported

_OLDEST = (0, 6)  # the first whose questions have ids


def require_recent_langgraph() -> None:
    release = importlib.metadata.version("langgraph")
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST:
        raise Unsupported(
            f"The check needs LangGraph 0.6 or later, and {sys.executable} has {release}. "
            "Upgrade it, or name another interpreter with --python."
        )
