"""The gate for LangGraph. Importing it refuses a release that the gate cannot vouch for."""

import re
from importlib import import_module, metadata

from resumegate.engine.errors import Unsupported

_OLDEST, _NEXT_MAJOR = (1, 2, 9), (2,)


def _check_release() -> None:
    needs = "resumegate needs LangGraph 1.2.9 or a later 1.x"
    remedy = "pip install 'langgraph>=1.2.9,<2'"
    try:
        release = metadata.version("langgraph")
    except metadata.PackageNotFoundError:
        raise Unsupported(f"{needs}, and none is installed: {remedy}") from None
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", release)[:3])) < _NEXT_MAJOR:
        raise Unsupported(f"{needs}, and this is LangGraph {release}: {remedy}")
    try:
        import_module("resumegate.langgraph.internals")
    except ImportError as error:
        raise Unsupported(
            f"LangGraph {release} lacks a part that resumegate relies on ({error}): upgrade "
            "resumegate, or go back to the LangGraph that worked"
        ) from error


_check_release()
