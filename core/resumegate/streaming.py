"""Holds a stream's questions back until they can be answered, and gives them their tickets."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from langgraph.types import Interrupt

from resumegate.internals import INTERRUPT

_LIVE_MODES = ("messages", "custom", "tools")


class Holdback:
    """A caller may answer a question, or drop the stream, the moment it sees one.

    So the first chunk with a question waits until the run has parked and its lease is released.
    Later chunks wait behind it to keep their order, but for tokens and custom events.
    """

    def __init__(self, options: Mapping[str, Any], default_mode: str) -> None:
        mode = options.get("stream_mode") or default_mode
        self._mode = mode if isinstance(mode, str) else None
        self._typed = options.get("version") == "v2"
        self._wrapped = self._mode is None or bool(options.get("subgraphs"))
        self._held: list[Any] = []
        modes = [mode] if isinstance(mode, str) else mode
        self.is_eager = bool(options.get("subgraphs")) or any(m in _LIVE_MODES for m in modes)
        """Whether LangGraph yields chunks while a task runs, not only between steps."""

    def holds(self, chunk: Any) -> bool:
        if self._typed:
            mode, payload = chunk["type"], chunk["data"]
        elif self._wrapped:
            mode, payload = self._mode or chunk[-2], chunk[-1]
        else:
            mode, payload = self._mode, chunk
        if mode in _LIVE_MODES:
            return False
        if self._held or _asks(mode, payload) or (self._typed and chunk.get("interrupts")):
            self._held.append(chunk)
            return True
        return False

    def release(self, tickets: Mapping[str, str]) -> list[Any]:
        return [_ticketed(chunk, tickets) for chunk in self._held] if tickets else self._held


def _asks(mode: str | None, payload: Any) -> bool:
    if not isinstance(payload, dict):
        return False
    if mode in ("tasks", "debug"):
        return bool(payload.get("payload", payload).get("interrupts"))
    return INTERRUPT in payload


def with_ticket(interrupt: Interrupt, ticket: str) -> Interrupt:
    renamed = copy.copy(interrupt)
    renamed.id = ticket
    return renamed


def _ticketed(part: Any, tickets: Mapping[str, str]) -> Any:
    """A copy of a chunk, walking only the containers that LangGraph puts interrupts in."""
    if type(part) is tuple:
        return tuple(_ticketed(item, tickets) for item in part)
    if type(part) is not dict:
        return part
    part = dict(part)
    for key in part.keys() & {"data", "payload"}:
        part[key] = _ticketed(part[key], tickets) if "type" in part else part[key]
    for key in part.keys() & {INTERRUPT, "interrupts"}:
        if type(part[key]) in (list, tuple):
            part[key] = type(part[key])(_renamed(item, tickets) for item in part[key])
    return part


def _renamed(item: Any, tickets: Mapping[str, str]) -> Any:
    if isinstance(item, Interrupt) and item.id in tickets:
        return with_ticket(item, tickets[item.id])
    if isinstance(item, dict) and isinstance(item.get("id"), str) and item["id"] in tickets:
        return {**item, "id": tickets[item["id"]]}
    return item
