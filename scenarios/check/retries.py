"""Tells a decorator that tries a call again, which a check leaves in force, from any other."""

import ast
import inspect
import re
import textwrap
from types import FunctionType

from resumebench.scenarios.check.project import is_users

_NAMED = re.compile("retry|retries|tenacity|backoff|stamina", re.IGNORECASE)


def retries(wrapper: FunctionType) -> bool:
    """It is named so, or is the user's own and catches errors."""
    code = wrapper.__code__
    if _NAMED.search(f"{wrapper.__globals__.get('__name__')} {getattr(code, 'co_qualname', '')}"):
        return True
    if not is_users(code.co_filename):
        return False
    try:
        source = textwrap.dedent(inspect.getsource(code))
        catches = any(isinstance(node, ast.ExceptHandler) for node in ast.walk(ast.parse(source)))
    except (OSError, SyntaxError):
        return False
    return catches or bool(_NAMED.search(source))


def enclosed(wrapper: FunctionType, name: str) -> FunctionType | None:
    """The function of that name which a decorator without `functools.wraps` holds."""
    if wrapper.__code__.co_name == name:
        return None
    held = inspect.getclosurevars(wrapper).nonlocals.values() if wrapper.__closure__ else ()
    return next((f for f in held if isinstance(f, FunctionType) and f.__name__ == name), None)
