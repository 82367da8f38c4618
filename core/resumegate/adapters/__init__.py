"""Adapters, which put a framework's tool calls through `Approvals.once`. One module a framework."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from resumegate.engine.errors import Unsupported


@contextmanager
def require(package: str, tested: str) -> Iterator[Callable[..., None]]:
    """Import an adapter's hooks in here, so that a release which lacks one is refused.

    It gives a function `has(thing, *attributes)`. Name every method that the adapter overrides,
    since a release that lacks one would never call it, and the tools would run unguarded.
    """

    def has(thing: object, *attributes: str) -> None:
        for attribute in attributes:
            getattr(thing, attribute)

    try:
        yield has
    except (ImportError, AttributeError) as error:
        try:
            found = f"{package} {importlib.metadata.version(package)} lacks a hook that it needs"
        except importlib.metadata.PackageNotFoundError:
            found = f"{package} is not installed"
        raise Unsupported(
            f"resumegate cannot guard these tools: {found} ({error}). "
            f"It is tested with {package}=={tested}"
        ) from error
