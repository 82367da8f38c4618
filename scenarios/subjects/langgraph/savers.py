"""Opens LangGraph's own savers as its docs do, with a named point around each store operation."""

import asyncio
import contextlib
import functools
import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Setup,
    Unsupported,
)
from resumebench.scenarios.subjects.plans import Effects, importing

STEPS = frozenset({APPROVED_STEP}.union(*STEPS_BEFORE_QUESTION.values()))
PROPOSED_STEP = "resumebench_step"  # in the metadata of a scripted model's message

_OPERATIONS = ("get_tuple", "put", "put_writes")
_SQLITE_DEFAULT_TIMEOUT_S = 5
# What a killed process has written survives it all the same. Only a power cut would tell.
_UNSYNCED = "PRAGMA synchronous = OFF"
# Before the fork. A user's own environment may have only one backend's.
importing("langgraph.checkpoint.sqlite.aio", "langgraph.checkpoint.postgres.aio", "psycopg_pool")()
importing("langgraph.checkpoint.mongodb")()


def open_saver(setup: Setup, probe: Probe) -> Any:
    stock: type
    connection: Any
    if setup.options.get("saver") == "memory":
        from langgraph.checkpoint.memory import InMemorySaver

        return with_points(InMemorySaver, setup, probe, "")()
    if setup.backend == "mongodb":
        return _mongodb_saver(setup, probe)
    if setup.backend == "sqlite":
        from langgraph.checkpoint.sqlite import SqliteSaver

        stock = SqliteSaver
        connection = sqlite3.connect(setup.address, _busy_timeout_s(setup), check_same_thread=False)
        if setup.options.get("unsynced"):
            connection.execute(_UNSYNCED)
    else:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg_pool import ConnectionPool

        stock = PostgresSaver
        if _pooled(setup):
            connection = ConnectionPool(setup.address, open=True, **_pool_options(setup))
        else:
            connection = psycopg.connect(setup.address, **_connection_options(setup))
    saver = _construct(with_points(stock, setup, probe, ""), connection, setup)
    # SQLite's setup is per connection, and would otherwise run inside the first timed call.
    if setup.first or setup.backend == "sqlite":
        saver.setup()
    return saver


async def open_async_saver(setup: Setup, probe: Probe) -> Any:
    stock: type
    connection: Any
    if setup.backend == "mongodb":
        return _mongodb_saver(setup, probe)
    if setup.backend == "sqlite":
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        stock = AsyncSqliteSaver
        # A step that is paused on the loop would keep a write from its commit, and so keep the lock
        # from the fault that is to take it.
        commits: Any = {"isolation_level": None} if "store_timeout_s" in setup.options else {}
        timeout_s = _busy_timeout_s(setup)
        connection = await aiosqlite.connect(setup.address, timeout=timeout_s, **commits)
        if setup.options.get("unsynced"):
            await connection.execute(_UNSYNCED)
    else:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg import AsyncConnection
        from psycopg_pool import AsyncConnectionPool

        stock = AsyncPostgresSaver
        if _pooled(setup):
            connection = AsyncConnectionPool(setup.address, open=False, **_pool_options(setup))
            await connection.open()
        else:
            connection = await AsyncConnection.connect(setup.address, **_connection_options(setup))
    saver = _construct(with_points(stock, setup, probe, "a"), connection, setup)
    if setup.first or setup.backend == "sqlite":
        await saver.setup()
    return saver


def _mongodb_saver(setup: Setup, probe: Probe) -> Any:
    """Its async methods run the others in a thread, so one class and its points serve both."""
    from langgraph.checkpoint.mongodb import MongoDBSaver
    from pymongo import MongoClient

    if hasattr(setup.hooks, "saver"):
        raise Unsupported(f"{setup.gate} wraps only the SQLite and Postgres savers")
    pool = {"minPoolSize": setup.options["pool_size"]} if _pooled(setup) else {}
    client: Any = MongoClient(setup.address, **pool)
    return with_points(MongoDBSaver, setup, probe, "")(client, client.get_default_database().name)


def _busy_timeout_s(setup: Setup) -> float:
    return float(setup.options.get("store_timeout_s", _SQLITE_DEFAULT_TIMEOUT_S))


def _connection_options(setup: Setup) -> dict[str, Any]:
    """Those of the savers' own `from_conn_string`."""
    from psycopg.rows import dict_row

    threshold = 0 if setup.options.get("prepare", True) else None
    return {"autocommit": True, "prepare_threshold": threshold, "row_factory": dict_row}


def _pooled(setup: Setup) -> bool:
    return bool(setup.options.get("pool_size"))


def _pool_options(setup: Setup) -> dict[str, Any]:
    return {"min_size": setup.options["pool_size"], "kwargs": _connection_options(setup)}


def _construct(saver_class: type, connection: Any, setup: Setup) -> Any:
    if _pooled(setup) and setup.backend == "sqlite":
        raise Unsupported("the SQLite savers take one connection, not a pool")
    if hasattr(setup.hooks, "saver"):
        return setup.hooks.saver(saver_class, connection)
    return saver_class(connection)


@contextlib.asynccontextmanager
async def passing_aside(probe: Probe, run: str, operation: str) -> AsyncIterator[None]:
    """On a thread of its own, so that a pause stops this operation and not the whole loop."""
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    try:
        await loop.run_in_executor(thread, probe.point, run, f"before {operation}")
        yield
        await loop.run_in_executor(thread, probe.point, run, f"after {operation}")
    finally:
        thread.shutdown(wait=False)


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
        return " ".join([path[-1].strip("_"), *_proposed(writes.get("messages"))])
    return "answer" if "__resume__" in writes else "start"


def _proposed(messages: Any) -> list[str]:
    """A bundled agent's node writes several times in a request, and each write needs a name."""
    last = messages[-1] if isinstance(messages, list) and messages else None
    step = getattr(last, "response_metadata", {}).get(PROPOSED_STEP)
    return [step] if step else []


def with_points(stock: type, setup: Setup, probe: Probe, prefix: str) -> type:
    """Only crashes need points, and resumegate's are in gate.py. It takes a slower path on
    a subclass, so the saver stays stock wherever it can."""
    if not setup.options.get("crashes") or setup.gate == "resumegate":
        return stock
    watch = _watch_async if prefix else _watch
    methods = {prefix + n: watch(getattr(stock, prefix + n), n, probe) for n in _OPERATIONS}
    return type(stock.__name__, (stock,), methods)


def _watch(operation: Callable[..., Any], name: str, probe: Probe) -> Any:
    @functools.wraps(operation)  # LangGraph reads the signature
    def watched(saver: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        run = config["configurable"]["thread_id"]
        if not probe.tracing(run):
            return operation(saver, config, *args, **kwargs)
        with Effects(probe, run).operation(by_content(name, args)):
            return operation(saver, config, *args, **kwargs)

    return watched


def _watch_async(operation: Callable[..., Any], name: str, probe: Probe) -> Any:
    @functools.wraps(operation)
    async def watched(saver: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        run = config["configurable"]["thread_id"]
        if not probe.tracing(run):
            return await operation(saver, config, *args, **kwargs)
        async with passing_aside(probe, run, by_content(name, args)):
            return await operation(saver, config, *args, **kwargs)

    return watched
