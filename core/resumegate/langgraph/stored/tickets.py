"""The tickets that name questions. They are stored and handed out, so no formula may change."""

from __future__ import annotations

import re

from xxhash import xxh3_128_hexdigest

_TICKET = re.compile(r"[0-9a-f]{32}")


def as_ticket(key: object) -> str | None:
    """The ticket that `key` spells, forgiving what copying and pasting does to one."""
    ticket = key.strip().lower() if isinstance(key, str) else ""
    return ticket if _TICKET.fullmatch(ticket) else None


def digest(text: str) -> str:
    """32 hex digits, by the hash that LangGraph makes its interrupt ids with."""
    return xxh3_128_hexdigest(text.encode())


def numbered(task_ns: str, ordinal: int) -> str:
    """The ticket of a task's first or later question. Newer LangGraphs make their ids alike."""
    return digest(f"{task_ns}|{ordinal}" if ordinal else task_ns)


def pause_ticket(graph_ns: str, checkpoint_id: str) -> str:
    return digest(f"{graph_ns}|{checkpoint_id}")
