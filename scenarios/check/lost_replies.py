"""The errors with which the user's own clients report that a reply never came."""

import contextlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from resumebench.scenarios.check.project import Project, WorkflowError

_STANDARD = ("builtins:TimeoutError", "builtins:ConnectionResetError")
_OF_CLIENTS = {
    "httpx": "httpx:ReadTimeout",
    "httpx2": "httpx2:ReadTimeout",
    "requests": "requests:ReadTimeout",
    "urllib3": "urllib3.exceptions:ReadTimeoutError",
    "aiohttp": "aiohttp:ServerTimeoutError",
    "boto3": "botocore.exceptions:ReadTimeoutError",
    "botocore": "botocore.exceptions:ReadTimeoutError",
    "stripe": "stripe:APIConnectionError",
    "openai": "openai:APITimeoutError",
    "anthropic": "anthropic:APITimeoutError",
}
_MESSAGE = "The read operation timed out"
_TEXTS = ("message", "msg", "reason")
_URL = "https://receiver.invalid/"


def errors_to_try(project: Project, named: Sequence[str]) -> list[str]:
    """Those that the user named, or else those of the clients that the project imports."""
    for reference in named:
        _class(project, reference)
    if named:
        return list(named)
    imported = {library.partition(".")[0] for library in project.libraries()}
    usual = [error for library, error in _OF_CLIENTS.items() if library in imported]
    return list(dict.fromkeys([*_STANDARD, *(e for e in usual if _exists(project, e))]))


def error_of(project: Project, reference: str) -> BaseException | None:
    """None if it cannot be built. Clients' errors want what only a real call has."""
    kind = _class(project, reference)
    attempts: list[Callable[[], BaseException]] = [
        lambda: kind(**_wanted_by(kind)),
        lambda: kind(_MESSAGE),
        lambda: kind(endpoint_url=_URL),  # type: ignore[call-arg]  # botocore's
    ]
    for attempt in attempts:
        with contextlib.suppress(Exception):
            return attempt()
    return None


def _wanted_by(kind: type[BaseException]) -> dict[str, Any]:
    """Raises for a class that names no parameters."""
    named = inspect.signature(kind).parameters.values()
    wanted = [p.name for p in named if p.default is p.empty and not str(p).startswith("*")]
    if not wanted:
        raise TypeError(kind)
    known = {"url": _URL, "pool": None, "body": None}
    if http := sys.modules.get("httpx2") or sys.modules.get("httpx"):
        known["request"] = request = http.Request("POST", _URL)
        known["response"] = http.Response(504, request=request)
    return {name: _MESSAGE if name in _TEXTS else known[name] for name in wanted}


def _exists(project: Project, reference: str) -> bool:
    try:
        return bool(_class(project, reference))
    except WorkflowError:
        return False


def _class(project: Project, reference: str) -> type[BaseException]:
    module, _, name = reference.rpartition(":")
    try:
        found = pkgutil.resolve_name(f"{project.load(module).__name__}:{name}")
    except (ImportError, AttributeError, OSError) as error:
        raise WorkflowError(f"--raises {reference}: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, Exception)):
        raise WorkflowError(f"--raises {reference}: this is not a class of errors.")
    return found
