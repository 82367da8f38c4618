"""Tells a decorator that tries a call again, which a check leaves in force, from any other."""

import ast
import contextlib
import inspect
import re
import textwrap
from types import FunctionType
from typing import Any

from resumebench.scenarios.check.project import is_users

_NAMED = re.compile("retry|retries|tenacity|backoff|stamina", re.IGNORECASE)


def retries(wrapper: FunctionType, inner: Any) -> bool:
    """A library's is known by its name. The user's own has to use what it wraps, or it may be
    what really has the effect."""
    code = wrapper.__code__
    name = f"{wrapper.__globals__.get('__name__')} {getattr(code, 'co_qualname', '')}"
    if not is_users(code.co_filename):
        return bool(_NAMED.search(name))
    try:
        source = textwrap.dedent(inspect.getsource(code))
        body = getattr(ast.parse(source).body[0], "body", [])  # without its own decorators
    except (OSError, SyntaxError):
        return False
    nodes = [node for statement in body for node in ast.walk(statement)]
    used = {ast.unparse(p) for n in nodes if isinstance(n, ast.Call) for p in (n.func, *n.args)}
    if not any(value is inner and free in used for free, value in _closure(wrapper).items()):
        return False
    catches = any(isinstance(node, ast.ExceptHandler) for node in nodes)
    return catches or bool(_NAMED.search(name + source))


def is_the_gates(wrapper: FunctionType) -> bool:
    """Without its `@effect`, a gated program would be checked without its gate."""
    return str(wrapper.__globals__.get("__name__")).startswith("resumegate.")


def enclosed(wrapper: FunctionType, name: str) -> FunctionType | None:
    """The function of that name which a decorator without `functools.wraps` holds."""
    values = _closure(wrapper).values() if wrapper.__code__.co_name != name else ()
    return next((f for f in values if isinstance(f, FunctionType) and f.__name__ == name), None)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values
