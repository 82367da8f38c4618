"""The savers that the gate can fence. Only this package touches their private parts."""

from __future__ import annotations

from importlib import import_module

from resumegate.engine.errors import Unsupported
from resumegate.langgraph.stores.base import Store

# By name, so that a driver is imported only when its saver is used.
_STORES = {
    "langgraph.checkpoint.memory.InMemorySaver": ("memory", "MemoryStore"),
    "langgraph.checkpoint.sqlite.SqliteSaver": ("sqlite", "SqliteStore"),
    "langgraph.checkpoint.sqlite.aio.AsyncSqliteSaver": ("sqlite", "AsyncSqliteStore"),
    "langgraph.checkpoint.postgres.PostgresSaver": ("postgres", "PostgresStore"),
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver": ("postgres", "AsyncPostgresStore"),
}
_MONGODB = "langgraph.checkpoint.mongodb"


def store_for(saver: object) -> Store:
    for base in type(saver).__mro__:
        if found := _STORES.get(f"{base.__module__}.{base.__name__}"):
            module, name = found
            store: Store = getattr(import_module(f"{__name__}.{module}"), name)(saver)
            return store
    known = ", ".join(name.rpartition(".")[2] for name in _STORES)
    has = "no checkpointer" if saver in (None, True, False) else f"a {type(saver).__name__}"
    remedy = "Compile the graph with one of them."
    if any(base.__module__.startswith(_MONGODB) for base in type(saver).__mro__):
        remedy = 'To keep this one, use Approvals: see "LangGraph on MongoDB" in docs/recipes.md.'
    raise Unsupported(
        f"the graph has {has}, and resumegate can only fence the writes of these savers and "
        f"their subclasses: {known}. {remedy}"
    )
