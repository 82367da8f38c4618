"""The tools and steps of a program on any framework, and which of them run.

A framework is handed its tools, so a tool is a function that is decorated or passed on.
"""

import ast
import contextlib
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from resumebench.scenarios.check.project import is_users

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OF_PYTHON = {"staticmethod", "classmethod", "property", "contextmanager", "asynccontextmanager"}


def paying_tools(effects: Mapping[str, str]) -> dict[str, list[str]]:
    """By the name of each tool in the user's imported modules, the effects that it can reach."""
    named: dict[str, set[str]] = {}
    tools: set[str] = set()
    for nodes in map(list, map(ast.walk, _trees())):
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        tools |= {_name(node) for node in nodes if id(node) not in called}
        for function in (node for node in nodes if isinstance(node, _FUNCTIONS)):
            named.setdefault(function.name, set()).update(map(_name, ast.walk(function)))
            if set(map(_name, function.decorator_list)) - _OF_PYTHON or any(
                isinstance(decorator, ast.Call) for decorator in function.decorator_list
            ):
                tools.add(function.name)
    replaced = {re.split("[:.]", reference)[-1]: name for name, reference in effects.items()}
    found = {}
    for tool in sorted(tools & named.keys() - replaced.keys()):
        reached = [tool]
        for name in reached:
            reached += named.get(name, set()) - {*reached} if name not in replaced else ()
        found[tool] = sorted(replaced[name] for name in reached if name in replaced)
    return {tool: reached for tool, reached in found.items() if reached}


class Watch:
    """Notes the user's functions that begin, on this thread, on `loop` and on any later thread."""

    def __init__(self, loop: Any) -> None:
        self.ran: set[str] = set()
        threading.setprofile(self._called)
        loop.call_soon_threadsafe(sys.setprofile, self._called)
        sys.setprofile(self._called)

    def _called(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and is_users(frame.f_code.co_filename):
            self.ran.add(frame.f_code.co_name)


def _trees() -> Iterator[ast.AST]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    for file in {file for file in files if isinstance(file, str) and is_users(file)}:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            yield ast.parse(Path(file).read_bytes())


def _name(node: ast.AST) -> str:
    """What it reads, if it is a name or an attribute."""
    is_read = isinstance(getattr(node, "ctx", None), ast.Load)
    return str(getattr(node, "id", None) or getattr(node, "attr", "")) if is_read else ""
