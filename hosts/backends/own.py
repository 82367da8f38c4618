"""A store in a file of the user's. The file runs on the orchestrator's machine."""

import contextlib
import functools
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resumebench.errors import BadInput, InstrumentError
from resumebench.secrets import redact

if TYPE_CHECKING:
    from resumebench.hosts.fleet import Fleet


@functools.cache
def load(path: Path, content: bytes) -> dict[str, Any]:
    """The names that the file defines. Raises ValueError, with a message for the user."""
    sys.path.append(str(path.parent))  # for the modules beside it
    try:
        names = runpy.run_path(str(path), run_name="resumebench_store")
    except Exception as error:
        raise ValueError(_failure(path, "cannot be loaded", error)) from None
    if "open" not in names:
        raise ValueError(f"store file {path.name} has no function open(fleet, dsn).")
    return names


def _failure(path: Path, what: str, error: Exception) -> str:
    return redact(f"store file {path.name} {what}: {type(error).__name__}: {error}")


@contextlib.contextmanager
def _blamed(path: Path, doing: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, InstrumentError):
        raise
    except Exception as error:
        raise InstrumentError(_failure(path, f"failed in {doing}", error)) from None


class OwnBackend:
    def __init__(self, path: Path, fleet: "Fleet", opened: Any) -> None:
        self._path, self._fleet, self._opened = path, fleet, opened

    def new_store(self) -> Any:
        from resumebench.hosts.backends.files import FileStore

        with _blamed(self._path, "new_store()"):
            store = self._opened.new_store()
            if not isinstance(store, str | Path):
                store.address(self._fleet.connections[0])
                return store
        if apart := [c.host.name for c in self._fleet.connections if c.host.kind != "local"]:
            raise BadInput(
                f"new_store() of {self._path.name} returns one address, which may mean another "
                f'store on host "{apart[0]}". Return an object with address(connection).'
            )
        return FileStore(str(store))

    def describe(self) -> dict[str, str]:
        with _blamed(self._path, "describe()"):
            found: Any = getattr(self._opened, "describe", dict)()
            return {str(name): redact(str(value)) for name, value in found.items()}


@contextlib.contextmanager
def open_own(path: Path, fleet: "Fleet", dsn: str | None) -> Iterator[OwnBackend]:
    scope = contextlib.ExitStack()
    with _blamed(path, "open()"):
        opened = scope.enter_context(load(path, path.read_bytes())["open"](fleet, dsn))
    try:
        yield OwnBackend(path, fleet, opened)
    finally:
        with _blamed(path, "closing"):
            scope.close()
