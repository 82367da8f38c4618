"""One worker's hold on one thread."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from resumegate.engine.errors import LeaseLost, Unsupported
from resumegate.engine.failures import describe
from resumegate.engine.heartbeat import Heartbeat
from resumegate.engine.store.database import Statement
from resumegate.engine.store.tables import Tables

logger = logging.getLogger("resumegate")

T = TypeVar("T")


class Lease:
    def __init__(
        self,
        tables: Tables,
        heartbeat: Heartbeat,
        thread_id: str,
        token: int,
        lease_ms: int,
        granted_at: float,
    ) -> None:
        self.token = token
        self.granted_at = granted_at
        self.released = False
        self._tables = tables
        self._pid = os.getpid()
        self._heartbeat = heartbeat
        self._thread_id = thread_id
        self._lease_ms = lease_ms
        self._lease_s = lease_ms / 1000
        # Taken before the statement was sent, so the store's deadline is never earlier than ours.
        self._renewed_at = granted_at
        self._lost = False
        self._beating = False
        heartbeat.add(self)

    def _guard(self, settled: bool | None, columns: dict[str, Any]) -> Statement:
        if self._lost:
            raise self._loss()
        if self._pid != os.getpid():
            raise Unsupported(
                f"thread {self._thread_id!r} is held by the process that this one was forked "
                "from, and the two could not tell which has made a call. Call once in the parent"
            )
        sql = self._tables.sql
        if settled is None:
            return sql.renew(self._thread_id, self.token, self._lease_ms, **columns)
        return sql.release(self._thread_id, self.token, settled=settled, **columns)

    def _loss(self) -> LeaseLost:
        self._lost = True
        return LeaseLost(
            f"thread {self._thread_id!r} was taken over or cancelled while this worker had it: "
            "nothing more of this worker's is stored"
        )

    def _confirm(self, sent_at: float, settled: bool | None) -> None:
        self._renewed_at = max(self._renewed_at, sent_at)
        if settled is not None:
            self.released = True
            self.stop_renewing()

    async def commit(
        self,
        name: str,
        also: Sequence[Statement] = (),
        *,
        settled: bool | None = None,
        **columns: Any,
    ) -> None:
        """Commit the gate's own statements, and these columns of the row, behind the fence.

        `settled` also releases the lease.
        """
        sent_at = time.monotonic()
        if not await self._tables.commit(name, self._guard(settled, columns), also):
            raise self._loss()
        self._confirm(sent_at, settled)

    async def write(
        self,
        fenced: Callable[[Statement], Awaitable[T]],
        settled: bool | None = None,
        **columns: Any,
    ) -> T:
        """Like `commit`, for a framework's write that is given the guard."""
        sent_at = time.monotonic()
        try:
            result = await fenced(self._guard(settled, columns))
        except LeaseLost:
            raise self._loss() from None
        self._confirm(sent_at, settled)
        return result

    async def assure(self) -> None:
        """Before work that no fence can undo: if we may have been frozen, ask the store again."""
        if not self.released and (self._lost or self._older_than(1 / 2)):
            await self._extend()

    async def _extend(self) -> None:
        sent_at = time.monotonic()
        renewed = await self._tables.touch(self._guard(None, {}))
        if renewed is False:
            raise self._loss()
        if renewed:
            self._confirm(sent_at, None)

    def _older_than(self, share: float) -> bool:
        return time.monotonic() - self._renewed_at > self._lease_s * share

    def beat(self) -> None:
        if not self._beating and self._older_than(1 / 6):
            self._tables.database.spawn(self._renew)

    async def _renew(self) -> None:
        self._beating = True
        try:
            await self._extend()
        except LeaseLost:
            self.stop_renewing()
        except Exception as error:
            logger.warning("could not renew the lease on %r: %s", self._thread_id, describe(error))
        finally:
            self._beating = False

    def stop_renewing(self) -> None:
        self._heartbeat.discard(self)
