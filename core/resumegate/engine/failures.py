"""What the gate keeps of an error: its class and its place. Its text may hold a secret."""

from __future__ import annotations

import re
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from resumegate.engine.errors import InvalidState, Refused, Unsupported

_PASSWORD = re.compile(r"(://[^:/@\s]*:)[^@\s]*(?=@)|(password\s*=\s*)('[^']*'|\S+)", re.IGNORECASE)
_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))
_LONGEST_TEXT = 800
_NOT_STORED = "(the gate stores no text of an error)"


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


def describe(error: BaseException) -> str:
    """The gate's own messages quote no value, and are kept. `InvalidState` quotes a validator."""
    name = type(error).__name__
    if isinstance(error, (Refused, Unsupported)) and not isinstance(error, InvalidState):
        return f"{name}: {error}"[:_LONGEST_TEXT].encode(errors="replace").decode()
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    users = [frame for frame in frames if not frame[0].co_filename.startswith(_LIBRARIES)]
    for code, line in (users or frames)[-1:]:
        return f"{name} at {Path(code.co_filename).name}:{line} in {code.co_name}"
    return name


def outline(error: BaseException) -> list[Any]:
    """Enough of an error for a node to take the same branch: its class, numbers and codes."""
    plain = {
        name: _NOT_STORED if isinstance(value, str) and not name.endswith("code") else value
        for name, value in vars(error).items()
        if isinstance(value, (str, int, float, type(None)))
    }
    return [type(error).__qualname__, _NOT_STORED, plain]


def revived(stored: Sequence[Any], fits: Callable[[BaseException], bool]) -> BaseException:
    """The error of an `outline`. Among classes of its name, one that `fits` is preferred."""
    name, message, attributes = stored
    family: list[type[BaseException]] = [Exception]
    found = []
    for kind in family:
        family += type.__subclasses__(kind)
        if kind.__qualname__ == name:
            error = kind.__new__(kind)
            error.args = (message,)
            vars(error).update(attributes)
            found.append(error)
    gone = RuntimeError(f"this call raised {name} before, and this code has no such class")
    return max(found, key=fits, default=gone)
