"""Finds what APP names, and calls it if it is a factory."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import inspect
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from resumegate.cli.arguments import APP_HELP, BadInput

_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")


def find(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise BadInput(f"APP must be {APP_HELP}")
    try:
        if where.endswith(".py"):
            module = _import_file(where)
        else:
            sys.path[:0] = [str(Path.cwd()), str(Path.cwd() / "src")]
            module = importlib.import_module(where)
    except ImportError as error:
        raise BadInput(f"cannot import {where}: {error}") from None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        near = difflib.get_close_matches(name, vars(module), n=1)
        hint = f". Did you mean {near[0]!r}?" if near else ""
        raise BadInput(f"{where} has no {name!r}{hint}") from None


def _import_file(where: str) -> ModuleType:
    """Under the name that the project's other modules know it by."""
    file = Path(where).resolve()
    if not file.is_file():
        raise BadInput(f"there is no file {where}")
    home = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    marked = (f for f in (home, *home.parents) if any((f / m).is_file() for m in _ROOT_MARKS))
    root = next(marked, home)
    sys.path[:0] = map(str, dict.fromkeys([home, root, root / "src", Path.cwd(), file.parent]))
    name = ".".join(file.relative_to(home).with_suffix("").parts).removesuffix(".__init__")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec and spec.origin and Path(spec.origin).resolve() == file:
        return importlib.import_module(name)
    # Its name is taken, as `queue` and `select` are.
    spec = importlib.util.spec_from_file_location(f"resumegate_app_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_async_factory(target: Any) -> bool:
    inner = inspect.unwrap(target) if inspect.isfunction(target) else None
    return inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)


async def built(target: Any, spec: str, saver: Any, config: Any, stack: AsyncExitStack) -> Any:
    """The compiled graph, gated if the user gated it."""
    if callable(target) and not isinstance(target, (Pregel, StateGraph)):
        target = _call(target, spec, saver, config)
    if inspect.isawaitable(target):
        target = await target
    if isinstance(target, AbstractAsyncContextManager):
        target = await stack.enter_async_context(target)
    elif isinstance(target, AbstractContextManager):
        target = stack.enter_context(target)
    if isinstance(target, StateGraph):
        target = target.compile()
    if not isinstance(target, Pregel):
        raise BadInput(f"{spec} gives a {type(target).__name__}, not a graph")
    return target


def _signature(factory: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Or an annotation whose name is imported only for type checkers would raise.
        return inspect.signature(factory, annotation_format=Format.FORWARDREF)
    return inspect.signature(factory)


def _call(factory: Any, spec: str, saver: Any, config: Any) -> Any:
    signature, given, unknown = _signature(factory), {}, []
    for key, parameter in signature.parameters.items():
        is_needed = parameter.default is parameter.empty and not str(parameter).startswith("*")
        is_saver = "checkpoint" in key or "saver" in key
        if is_saver and saver is not None:
            given[key] = saver
        elif is_needed and key == "config":
            given[key] = config
        elif is_needed:
            unknown.append(key)
    if len(unknown) == 1 and given.keys() <= {"config"}:
        if saver is None:
            raise BadInput(f"{spec} takes {unknown[0]!r}. If that is its checkpointer, pass --db")
        given[unknown.pop()] = saver
    if unknown:
        raise BadInput(
            f"{spec} needs the argument {unknown[0]!r}, and a factory is given only a checkpointer "
            "or a config. Name a function that supplies the rest"
        )
    bound = inspect.BoundArguments(signature, given)
    return factory(*bound.args, **bound.kwargs)
