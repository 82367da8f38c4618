"""Makes a graph over our saver out of whatever the user named."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from resumebench.scenarios.check.project import Project, WorkflowError, blamed
from resumebench.scenarios.check.signatures import signature_of

_WANTED = "a compiled graph, a StateGraph, an entrypoint, or a function that returns one"

_entered: list[object] = []  # a factory's context stays open as long as the worker


def find(project: Project, name: str) -> Any:
    with blamed(f"Importing {project.entry}"):
        module = project.load(project.entry)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        names = vars(module)
        graphs = [key for key, value in names.items() if isinstance(value, Pregel | StateGraph)]
        near = difflib.get_close_matches(name, names, n=1) or graphs
        hint = f' Did you mean "{near[0]}"?' if near else ""
        raise WorkflowError(f'{project.entry} has no "{name}".{hint}') from None


def is_async_factory(target: Any) -> bool:
    inner = inspect.unwrap(target) if inspect.isfunction(target) else None
    return inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)


def built(target: Any, name: str, offered: Mapping[str, Any], wait: Callable[[Any], Any]) -> Any:
    """The compiled graph, gated if the user gated it. A factory is `offered` a saver, a store and
    a config. `wait` gives a coroutine's result."""
    with blamed(f"Building {name}"):
        if callable(target) and not isinstance(target, Pregel | StateGraph):
            target = _call(target, name, **offered)
            _entered.append(target)
            if inspect.iscoroutine(target):
                target = wait(target)
            elif isinstance(target, contextlib.AbstractAsyncContextManager):
                target = wait(target.__aenter__())
            elif isinstance(target, contextlib.AbstractContextManager):
                target = target.__enter__()
        if not isinstance(target, Pregel | StateGraph):  # an object may keep its graph in a field
            kept = [v for v in getattr(target, "__dict__", {}).values() if isinstance(v, Pregel)]
            target = kept[0] if len(kept) == 1 else target
        if isinstance(target, StateGraph):
            target = target.compile()
    if not isinstance(target, Pregel):
        raise WorkflowError(f'"{name}" gives a {type(target).__name__}. Name {_WANTED}.')
    return target


def _call(factory: Any, name: str, saver: Any, store: Any, config: Any) -> Any:
    given: dict[str, Any] = {}
    unknown = []
    signature = signature_of(factory)
    for key, parameter in signature.parameters.items():
        if "checkpoint" in key or "saver" in key:
            if saver is not None or parameter.default is parameter.empty:
                given[key] = saver
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            if key == "config":
                given[key] = config
            elif key == "store" and len(signature.parameters) > 1:  # alone, it may mean the saver
                given[key] = store
            else:
                unknown.append(key)
    if len(unknown) == 1 and not any(value is saver for value in given.values()):
        given[unknown.pop()] = saver
    if unknown:
        raise WorkflowError(
            f'"{name}" needs the argument "{unknown[0]}", and a factory is given only a '
            "checkpointer, a store or a config. Name a function that supplies the rest."
        )
    bound = inspect.BoundArguments(signature, given)
    return factory(*bound.args, **bound.kwargs)
