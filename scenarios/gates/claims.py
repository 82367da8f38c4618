"""The smallest gate there is, to show where one can bind: a saver that claims the checkpoint.

A claim is a row with a unique key, so one racer gets it. LangGraph stores an answer in the
background while the step runs, so a claim on that write is refused too late. It reads the
checkpoint before any step. Neither is fit for use: a claim is never given back.
"""

import contextlib
import functools
import sqlite3
from typing import Any

from resumebench.scenarios.subjects.interface import Refusal, Setup, Unsupported

_TABLE = "CREATE TABLE IF NOT EXISTS claims (checkpoint TEXT PRIMARY KEY)"
_NO_TASK = "00000000-0000-0000-0000-000000000000"  # the author of a request's own writes


class Claims:
    def __init__(self, setup: Setup) -> None:
        if setup.options.get("saver") == "async":
            raise Unsupported(f"{setup.gate} is written for the sync savers")
        self._on_write = setup.gate == "claim-on-write"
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

    def _take(self, config: Any) -> None:
        key = "{thread_id} {checkpoint_id}".format_map(config["configurable"])
        with contextlib.closing(self._connection.execute(self._insert, [key])) as cursor:
            if not cursor.rowcount:
                raise Refusal("another resume has claimed this checkpoint")

    def saver(self, stock: Any, connection: Any) -> Any:
        @functools.wraps(stock.put_writes)  # LangGraph reads the signature
        def put_writes(
            saver: Any, config: Any, writes: Any, task_id: str, *more: Any, **kw: Any
        ) -> Any:
            if task_id == _NO_TASK and "__resume__" in dict(writes):
                self._take(config)
            return stock.put_writes(saver, config, writes, task_id, *more, **kw)

        def get_tuple(saver: Any, config: Any) -> Any:
            saved = stock.get_tuple(saver, config)
            asks = saved and "__interrupt__" in (write[1] for write in saved.pending_writes)
            if asks and not config["configurable"].get("remit_inspect"):  # a mere look has that
                self._take(saved.config)
            return saved

        method: Any = put_writes if self._on_write else get_tuple
        return type(stock.__name__, (stock,), {method.__name__: method})(connection)


def open(setup: Setup) -> Claims:
    return Claims(setup)
