"""Adapters, which put a framework's tool calls through `Approvals.once`. One module a framework."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType, SimpleNamespace
from typing import Any, TypeVar

from resumegate.engine.errors import Unsupported

F = TypeVar("F", bound=Callable[..., Any])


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


def around(owner: Any, name: str) -> Callable[[F], F]:
    """Put the decorated function around a method of a class, or a function of a module, once.

    It gets the original as its first argument. Frameworks copy and rebuild their agents and tools,
    so a hook on one object would be lost. Each hook changes nothing where no guard applies.
    """

    def install(hook: F) -> F:
        original = getattr(owner, name)
        if hook in (hooks := getattr(original, "_resumegate_hooks", ())):
            return hook

        def hooked(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        async def ahooked(*args: Any, **kwargs: Any) -> Any:
            return await hook(original, *args, **kwargs)

        wrapper = functools.wraps(original)(
            ahooked if inspect.iscoroutinefunction(original) else hooked
        )
        vars(wrapper)["_resumegate_hooks"] = (*hooks, hook)
        setattr(owner, name, wrapper)
        return hook

    return install


def owner_of(kind: type, method: str) -> type | None:
    """The class that `kind` has this method from."""
    return next((each for each in kind.__mro__ if method in vars(each)), None)


def around_method(kind: type, method: str, hook: Callable[..., Any]) -> None:
    """As `around`, for a class that is only met at run time, and may lack the method."""
    if owner := owner_of(kind, method):
        around(owner, method)(hook)


def around_save(store: Any, method: str, hook: Callable[..., Any]) -> None:
    """As `around_method`, with a hook that may run twice. A wrapper on the object itself, such as
    a tracer's, may hold the method from before the class was hooked."""
    around_method(type(store), method, hook)
    own = getattr(store, "__dict__", {}).get(method)
    if own and hook not in getattr(own, "_resumegate_hooks", ()):
        holder = SimpleNamespace(save=functools.wraps(own)(lambda _, *a, **k: own(*a, **k)))
        around(holder, "save")(hook)
        setattr(store, method, MethodType(holder.save, store))
