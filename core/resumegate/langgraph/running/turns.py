"""LangGraph retries a node while the tasks and subgraphs of its last attempt are still running.

Two runs of one subgraph would each make checkpoints of their own, and so keys of their own.
"""

from __future__ import annotations

from collections.abc import Hashable

from resumegate.engine.backoff import Backoff
from resumegate.engine.store.database import Database


class Turns:
    """Lets one attempt at a time into each task and each subgraph."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._holders: dict[Hashable, object] = {}

    async def take(self, place: Hashable, holder: object, wait_s: float) -> bool:
        backoff = Backoff(self._database, wait_s)
        while self._holders.setdefault(place, holder) is not holder:
            if not await backoff.allows_another(waiting=True):
                return False
        return True

    def leave(self, place: Hashable, holder: object) -> None:
        if self._holders.get(place) is holder:
            del self._holders[place]
