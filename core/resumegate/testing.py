"""Lets a unit test call a tool or a node that uses `once`, without a graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from resumegate.engine.calls.current import CallInProgress, in_progress
from resumegate.engine.fingerprints import key_of

_made: ContextVar[list[CallInProgress] | None] = ContextVar("resumegate_made", default=None)


@contextmanager
def ungated_calls() -> Iterator[list[CallInProgress]]:
    """Within this, `once` simply makes each call, and adds its name and key to the list."""
    made: list[CallInProgress] = []
    reset = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(reset)


@contextmanager
def unrecorded_call(name: str) -> Iterator[str]:
    if (made := _made.get()) is None:
        raise RuntimeError(
            f"once({name!r}) was called outside a gated run, so nothing could record it. Call it "
            "from a node of a graph that gated() returned, or in a unit test within "
            "resumegate.testing.ungated_calls()"
        )
    made.append(CallInProgress(name, key_of(name, len(made))))
    with in_progress(name, made[-1].key):
        yield made[-1].key
