"""The errors with which the user's own clients report that a reply never came."""

import pkgutil
from collections.abc import Sequence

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


def errors_to_try(project: Project, named: Sequence[str]) -> list[str]:
    """Those that the user named, or else those of the clients that the project imports."""
    for reference in named:
        _class(project, reference)
    if named:
        return list(named)
    imported = {library.partition(".")[0] for library in project.libraries()}
    usual = [error for library, error in _OF_CLIENTS.items() if library in imported]
    return list(dict.fromkeys([*_STANDARD, *(e for e in usual if _exists(project, e))]))


def error_of(project: Project, reference: str) -> BaseException:
    kind = _class(project, reference)
    try:
        return kind(_MESSAGE)
    except TypeError:  # it wants a request or a pool, which only a real call has
        error = kind.__new__(kind)
        error.args = (_MESSAGE,)
        return error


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
