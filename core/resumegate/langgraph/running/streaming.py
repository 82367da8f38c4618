"""Holds a stream's questions back until they can be answered, and ends a stream that is dropped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from resumegate.langgraph.internals import INTERRUPT, StreamProtocol

_LIVE_MODES = ("messages", "custom", "tools")


class Holdback:
    """A caller may answer a question, or drop the stream, the moment it sees one.

    So the first chunk with a question waits until the run has parked and its lease is released.
    Later chunks wait behind it to keep their order, but for tokens and custom events.
    """

    def __init__(self, outlet: StreamProtocol) -> None:
        self._outlet = outlet
        self._held: list[Any] = []

    def before(self, outlet: StreamProtocol) -> StreamProtocol:
        def put(chunk: Any) -> None:
            _, mode, payload = chunk
            if mode not in _LIVE_MODES and (self._held or _asks(mode, payload)):
                self._held.append(chunk)
            else:
                outlet(chunk)

        return StreamProtocol(put, outlet.modes)

    def release(self) -> None:
        for chunk in self._held:
            self._outlet(chunk)


def _asks(mode: str, payload: Any) -> bool:
    if not isinstance(payload, dict):
        return False
    if mode in ("tasks", "debug"):
        return bool(payload.get("payload", payload).get("interrupts"))
    return INTERRUPT in payload


def is_eager(options: Mapping[str, Any], default_mode: str) -> bool:
    """Whether LangGraph yields chunks while a task runs, not only between steps."""
    mode = options.get("stream_mode") or default_mode
    modes = [mode] if isinstance(mode, str) else mode
    return bool(options.get("subgraphs")) or any(each in _LIVE_MODES for each in modes)


open_streams: set[Any] = set()
"""LangGraph's own generators, kept from the collector so that only the gate's can close them."""
