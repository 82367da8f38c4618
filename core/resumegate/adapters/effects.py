"""For workflows, whose steps are code: a decorator that puts one function through `once`.

A step has no call id that lasts. It runs again from its top after a question, a retry or a crash,
so an effect is known by its name, and happens once in a run.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar, cast

from resumegate.adapters.tools import Call, GuardedTools
from resumegate.approvals.halts import Halt
from resumegate.approvals.values import as_json

F = TypeVar("F", bound=Callable[..., Any])


def decorator(
    approvals: Any,
    stop: Callable[[Halt], NoReturn],
    *,
    name: str | None = None,
    idempotent: bool = False,
    identity: Callable[[Mapping[str, Any]], Any] | None = None,
    no_effect: type[Exception] | Iterable[type[Exception]] = (),
) -> Callable[[F], F]:
    """`stop` takes a refusal, or an error that may have followed the effect, out of the framework.

    Args:
        name: By default the function's. Keep it when the function is renamed.
        idempotent: Whether it sends `resumegate.current_call().key` to a receiver that drops
            repeats.
        identity: A function of its arguments, by name. It then happens once for each value.
            Without one, a call with other arguments than the run's first is refused.
        no_effect: The errors that mean that nothing happened.
    """
    if callable(approvals):
        raise TypeError("write @effect(approvals), with your Approvals in the brackets")

    def decorate(function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, which acts after it has returned")
        known_as, signature = name or function.__name__, inspect.signature(function)
        guarded = _Effect(
            approvals,
            [known_as],
            idempotent=[known_as] if idempotent else [],
            identity={known_as: identity} if identity else None,
            no_effect=no_effect,
        )

        def call_of(args: Any, kwargs: Any) -> Call:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = {key: value for key, value in bound.arguments.items() if key != "self"}
            # Another worker compares them, so they must not hold such a thing as an address.
            return Call(known_as, "effect", as_json(given, strict=True))

        @functools.wraps(function)
        def once(*args: Any, **kwargs: Any) -> Any:
            try:
                return guarded.call(call_of(args, kwargs), lambda: function(*args, **kwargs))
            except Halt as halt:
                stop(halt)

        @functools.wraps(function)
        async def aonce(*args: Any, **kwargs: Any) -> Any:
            try:
                return await guarded.acall(call_of(args, kwargs), lambda: function(*args, **kwargs))
            except Halt as halt:
                stop(halt)

        return cast(F, aonce if inspect.iscoroutinefunction(function) else once)

    return decorate


class _Effect(GuardedTools):
    def stored(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            raise TypeError("an effect that returns an awaitable must be declared with async def")
        return as_json(result)
