"""resumegate in the crash experiments: effects through `once`, and points around its writes."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from resumebench.scenarios.subjects.interface import Probe
from resumebench.scenarios.subjects.langgraph.savers import by_content, passing, passing_aside

# Reads change nothing, and the others come at no fixed place in a run.
_NOT_POINTS = frozenset({"read", "setup", "heartbeat", "refusal"})

_effect: ContextVar[tuple[str, str]] = ContextVar("effect", default=("", ""))


def emit_once(probe: Probe, run: str, step: str, answer: Any, idempotent: bool) -> None:
    from resumegate import once

    token = _effect.set((run, step))
    try:
        once(step, lambda key: probe.emit(run, step, answer, key=key), idempotent=idempotent)
    finally:
        _effect.reset(token)


def watch(
    probe: Probe, on_a_loop: bool = False
) -> Callable[[str], contextlib.AbstractContextManager[None]]:
    """Put points around the saver's writes, and return the `around_store` for the gate's own."""
    _watch_queued_writes(probe, on_a_loop)

    def around_store(name: str) -> contextlib.AbstractContextManager[None]:
        # A hold on the event loop would stop the other writes too.
        if name in _NOT_POINTS or on_a_loop:
            return contextlib.nullcontext()
        run, step = _effect.get()
        return passing(probe, run, f"{name} {step}".strip())

    return around_store


def _watch_queued_writes(probe: Probe, on_a_loop: bool) -> None:
    """The gate lets one write at a time reach the saver. A write that was held in there would
    keep its rival out, so that only one of their two orders could be forced."""
    from resumegate.run import Run

    write = inspect.unwrap(Run._write)  # a worker may open more than one graph

    @functools.wraps(write)
    async def watched(run: Run, store: Any, method: str, args: Any, *more: Any, **how: Any) -> Any:
        if on_a_loop:
            async with passing_aside(probe, run.thread_id, by_content(method, args[1:])):
                return await write(run, store, method, args, *more, **how)
        with passing(probe, run.thread_id, by_content(method, args[1:])):
            return await write(run, store, method, args, *more, **how)

    setattr(Run, write.__name__, watched)
