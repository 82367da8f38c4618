"""resumegate in the crash experiments: effects through `once`, and points around its writes."""

import contextlib
from contextvars import ContextVar
from typing import Any

from resumebench.scenarios.subjects.interface import Probe
from resumebench.scenarios.subjects.langgraph.savers import by_content, passing_aside
from resumebench.scenarios.subjects.plans import NOT_POINTS, Effects

_effect: ContextVar[tuple[str, str]] = ContextVar("effect", default=("", ""))


def serve(run: str) -> None:
    """The gate's own transactions name no run, and a worker may have many under way."""
    _effect.set((run, ""))


def emit_once(probe: Probe, run: str, step: str, answer: Any, idempotent: bool, **how: Any) -> None:
    from resumegate import once

    token = _effect.set((run, step))
    try:
        once(step, lambda key: probe.emit(run, step, answer, key=key, **how), idempotent=idempotent)
    finally:
        _effect.reset(token)


def hooks(probe: Probe, on_a_loop: bool = False) -> dict[str, Any]:
    """The options of `gated` that put points around the saver's writes and the gate's own."""

    def around_store(name: str) -> contextlib.AbstractContextManager[None]:
        # A pause on the event loop would stop the other writes too.
        if name in NOT_POINTS or on_a_loop:
            return contextlib.nullcontext()
        run, step = _effect.get()
        return Effects(probe, run).operation(f"{name} {step}".strip())

    def around_write(run: str, method: str, args: Any) -> Any:
        """Paused inside the saver, a write would keep its rival out, and fix the order."""
        name = by_content(method, args[1:])
        return passing_aside(probe, run, name) if on_a_loop else Effects(probe, run).operation(name)

    return {"around_store": around_store, "around_write": around_write}
