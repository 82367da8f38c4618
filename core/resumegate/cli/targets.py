"""Makes a graph of what APP names, which may be a factory."""

from __future__ import annotations

import inspect
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from resumegate.cli.arguments import BadInput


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
