"""Opens LangGraph's own savers as its docs do, with a named point around each store operation."""

import asyncio
import contextlib
import functools
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import aiosqlite
import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Setup,
    Unsupported,
)

STEPS = frozenset({APPROVED_STEP}.union(*STEPS_BEFORE_QUESTION.values()))

_OPERATIONS = ("get_tuple", "put", "put_writes")
_SQLITE_DEFAULT_TIMEOUT_S = 5
_AS_FROM_CONN_STRING: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": 0,
    "row_factory": dict_row,
}


def open_saver(setup: Setup, probe: Probe) -> Any:
    connection: Any
    if setup.backend == "sqlite":
        connection = sqlite3.connect(setup.address, _busy_timeout_s(setup), check_same_thread=False)
    elif _pooled(setup):
        connection = ConnectionPool(setup.address, open=True, **_pool_options(setup))
    else:
        connection = psycopg.connect(setup.address, **_connection_options(setup))
    stock = SqliteSaver if setup.backend == "sqlite" else PostgresSaver
    saver = _construct(_watched(stock, setup, probe, ""), connection, setup)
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
    saver = _construct(_watched(stock, setup, probe, "a"), connection, setup)
    if setup.first or setup.backend == "sqlite":
        await saver.setup()
    return saver


def _busy_timeout_s(setup: Setup) -> float:
    return float(setup.options.get("store_timeout_s", _SQLITE_DEFAULT_TIMEOUT_S))


def _connection_options(setup: Setup) -> dict[str, Any]:
    if setup.options.get("prepare", True):
        return _AS_FROM_CONN_STRING
    return {**_AS_FROM_CONN_STRING, "prepare_threshold": None}


def _pooled(setup: Setup) -> bool:
    return bool(setup.options.get("pool_size"))


def _pool_options(setup: Setup) -> dict[str, Any]:
    return {"min_size": setup.options["pool_size"], "kwargs": _AS_FROM_CONN_STRING}


def _construct(saver_class: type, connection: Any, setup: Setup) -> Any:
    if _pooled(setup) and setup.backend == "sqlite":
        raise Unsupported("the SQLite savers take one connection, not a pool")
    if not setup.gate.startswith("remit"):
        return saver_class(connection)
    from remit.langgraph_shim import wrap

    return wrap(saver_class, connection, cross_process_gate=setup.gate == "remit")


@contextlib.contextmanager
def passing(probe: Probe, run: str, operation: str) -> Iterator[None]:
    probe.point(run, f"before {operation}")
    yield
    probe.point(run, f"after {operation}")


def by_content(operation: str, args: Sequence[Any]) -> str:
    """Names a write by what it stores, since writes that race have no fixed number.
    `args` are those after the config."""
    if operation == "put":
        return "put input" if args[1]["source"] == "input" else f"put {args[1]['step']}"
    if operation != "put_writes":
        return operation
    return f"put_writes {_author(dict(args[0]), args[2] if args[2:] else '')}"


def _author(writes: dict[str, Any], task_path: str) -> str:
    """By the writes where they tell, because behind remit a saver is given no path."""
    said = writes.get("done", [writes.get("__return__")])
    if isinstance(said, list) and said and isinstance(said[0], str) and said[0] in STEPS:
        return said[0]
    for channel, name in (("__interrupt__", "question"), ("__end__", "result")):
        if channel in writes:
            return name
    # A node's path ends in its name; a task's in its number, counted from 0, and a flag.
    path = re.findall(r"[\w.-]+", task_path)
    if "__pregel_push" in path:
        return "task " + ".".join(str(int(part) + 1) for part in path[:-1] if part.isdigit())
    if path:
        return str(path[-1].strip("_"))
    return "answer" if "__resume__" in writes else "start"


def _watched(stock: type, setup: Setup, probe: Probe, prefix: str) -> type:
    names: Sequence[str] = _OPERATIONS
    watch: Callable[..., Any] = _watch_async if prefix else _watch
    if setup.options.get("crashes") and not prefix:
        watch = functools.partial(_watch, label=by_content)
        if setup.gate == "resumegate":
            names = ["get_tuple"]  # langgraph_gate watches the writes, outside the gate's lock
    methods = {prefix + name: watch(getattr(stock, prefix + name), name, probe) for name in names}
    return type(stock.__name__, (stock,), methods)


def _watch(
    operation: Callable[..., Any],
    name: str,
    probe: Probe,
    label: Callable[[str, Sequence[Any]], str] = lambda name, args: name,
) -> Callable[..., Any]:
    @functools.wraps(operation)  # LangGraph reads the signature
    def watched(saver: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        run = config["configurable"]["thread_id"]
        if not probe.tracing(run):
            return operation(saver, config, *args, **kwargs)
        with passing(probe, run, label(name, args)):
            return operation(saver, config, *args, **kwargs)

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
