"""Opens LangGraph's own savers as its docs do, with a named point around each store operation."""

import asyncio
import functools
import sqlite3
from collections.abc import Callable
from typing import Any

import aiosqlite
import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from resumebench.scenarios.subjects.interface import Probe, Setup, Unsupported

_OPERATIONS = ("get_tuple", "put", "put_writes")
_AS_FROM_CONN_STRING: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": 0,
    "row_factory": dict_row,
}


def open_saver(setup: Setup, probe: Probe) -> Any:
    connection: Any
    if setup.backend == "sqlite":
        connection = sqlite3.connect(setup.address, check_same_thread=False)
    elif _pooled(setup):
        connection = ConnectionPool(setup.address, open=True, **_pool_options(setup))
    else:
        connection = psycopg.connect(setup.address, **_AS_FROM_CONN_STRING)
    stock = SqliteSaver if setup.backend == "sqlite" else PostgresSaver
    saver = _construct(_watched(stock, probe, ""), connection, setup)
    # SQLite's setup is per connection, and would otherwise run inside the first timed call.
    if setup.first or setup.backend == "sqlite":
        saver.setup()
    return saver


async def open_async_saver(setup: Setup, probe: Probe) -> Any:
    connection: Any
    if setup.backend == "sqlite":
        connection = await aiosqlite.connect(setup.address)
    elif _pooled(setup):
        connection = AsyncConnectionPool(setup.address, open=False, **_pool_options(setup))
        await connection.open()
    else:
        connection = await psycopg.AsyncConnection.connect(setup.address, **_AS_FROM_CONN_STRING)
    stock = AsyncSqliteSaver if setup.backend == "sqlite" else AsyncPostgresSaver
    saver = _construct(_watched(stock, probe, "a"), connection, setup)
    if setup.first or setup.backend == "sqlite":
        await saver.setup()
    return saver


def _pooled(setup: Setup) -> bool:
    return bool(setup.options.get("pool_size"))


def _pool_options(setup: Setup) -> dict[str, Any]:
    return {"min_size": setup.options["pool_size"], "kwargs": _AS_FROM_CONN_STRING}


def _construct(saver_class: type, connection: Any, setup: Setup) -> Any:
    if _pooled(setup) and setup.backend == "sqlite":
        raise Unsupported("the SQLite savers take one connection, not a pool")
    if setup.gate != "remit":
        return saver_class(connection)
    from remit.langgraph_shim import wrap

    return wrap(saver_class, connection, cross_process_gate=True)


def _watched(stock: type, probe: Probe, prefix: str) -> type:
    watch = _watch_async if prefix else _watch
    methods = {
        prefix + name: watch(getattr(stock, prefix + name), name, probe) for name in _OPERATIONS
    }
    return type(stock.__name__, (stock,), methods)


def _watch(operation: Callable[..., Any], name: str, probe: Probe) -> Callable[..., Any]:
    @functools.wraps(operation)  # LangGraph reads the signature
    def watched(saver: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        run = config["configurable"]["thread_id"]
        probe.point(run, f"before {name}")
        result = operation(saver, config, *args, **kwargs)
        probe.point(run, f"after {name}")
        return result

    return watched


def _watch_async(operation: Callable[..., Any], name: str, probe: Probe) -> Callable[..., Any]:
    @functools.wraps(operation)
    async def watched(saver: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        run = config["configurable"]["thread_id"]
        if not probe.tracing(run):
            return await operation(saver, config, *args, **kwargs)
        # On a thread, so that a hold stops this operation and not the whole loop.
        await asyncio.to_thread(probe.point, run, f"before {name}")
        result = await operation(saver, config, *args, **kwargs)
        await asyncio.to_thread(probe.point, run, f"after {name}")
        return result

    return watched
