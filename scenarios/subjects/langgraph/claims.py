"""The smallest gate there is, to show where one can bind: a saver that claims the checkpoint.

A claim is a row with a unique key, so one racer gets it. LangGraph stores an answer in the
background while the step runs, so a claim on that write is refused too late. It reads the
checkpoint before any step. Neither is fit for use: a claim is never given back.
"""

import contextlib
import functools
import sqlite3
from typing import Any

from resumebench.scenarios.subjects.interface import Refusal, Setup

GATES = ("claim-on-write", "claim-on-read")

_TABLE = "CREATE TABLE IF NOT EXISTS claims (checkpoint TEXT PRIMARY KEY)"
_NO_TASK = "00000000-0000-0000-0000-000000000000"  # the author of a request's own writes


class _Claims:
    def __init__(self, setup: Setup) -> None:
        self._connection: Any
        if setup.backend == "sqlite":
            self._connection = sqlite3.connect(
                setup.address, isolation_level=None, check_same_thread=False
            )
        else:
            import psycopg

            self._connection = psycopg.connect(setup.address, autocommit=True)
        mark = "?" if setup.backend == "sqlite" else "%s"
        self._insert = f"INSERT INTO claims VALUES ({mark}) ON CONFLICT DO NOTHING"
        if setup.first:
            self._connection.execute(_TABLE)

    def take(self, config: Any) -> None:
        key = "{thread_id} {checkpoint_id}".format_map(config["configurable"])
        with contextlib.closing(self._connection.execute(self._insert, [key])) as cursor:
            if not cursor.rowcount:
                raise Refusal("another resume has claimed this checkpoint")


def claiming(stock: Any, setup: Setup) -> type:
    claims = _Claims(setup)

    @functools.wraps(stock.put_writes)  # LangGraph reads the signature
    def put_writes(
        saver: Any, config: Any, writes: Any, task_id: str, *more: Any, **kw: Any
    ) -> Any:
        if task_id == _NO_TASK and "__resume__" in dict(writes):
            claims.take(config)
        return stock.put_writes(saver, config, writes, task_id, *more, **kw)

    def get_tuple(saver: Any, config: Any) -> Any:
        saved = stock.get_tuple(saver, config)
        asks = saved and any(channel == "__interrupt__" for _, channel, _ in saved.pending_writes)
        if asks and not config["configurable"].get("remit_inspect"):  # which marks a mere look
            claims.take(saved.config)
        return saved

    method: Any = put_writes if setup.gate == "claim-on-write" else get_tuple
    return type(stock.__name__, (stock,), {method.__name__: method})
