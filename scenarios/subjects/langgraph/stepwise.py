"""resumegate in the exhaustive search: a point before each of its store operations, reads too, and
an account of the tables that each one touched. The tables are read off the SQL."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from resumebench.scenarios.subjects.langgraph.savers import passing_aside
from resumebench.scenarios.subjects.plans import Effects
from resumegate import LeaseLost
from resumegate.engine.store.database import Statement, is_blocking

_LEASES = "threads"
_SAVERS = "checkpoints"  # its tables count as one
_ONLY_APPENDED = "events"  # refusals are logged there, and no request reads them
_TABLES = re.compile(r"\bresumegate_(\w+)|\b(?:checkpoint(?:s|_blobs|_writes)|writes)\b")

_committing: ContextVar[str] = ContextVar("the gate's name for it", default="commit")
_inside: ContextVar[bool] = ContextVar("part of another operation", default=False)


class Stepwise:
    """Stands in for a gated graph. Only `invoke` takes steps: what else is asked of a racer is the
    search's own look at the run."""

    def __init__(self, app: Any, probe: Any, config_of: Callable[[str], dict[str, Any]]) -> None:
        self._app, self._probe, self._config_of = app, probe, config_of
        self._run = ""
        self._store = store = app._gate.store
        app.setup()
        app._gate.tables._around = _named
        store.__class__ = _watched(type(store))
        store.watch = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._app, name)

    def invoke(self, request: Any, config: Any, **how: Any) -> Any:
        self._run = config["configurable"]["thread_id"]
        try:
            return self._app.invoke(request, config, **how)
        finally:
            self._run = ""

    async def ainvoke(self, request: Any, config: Any, **how: Any) -> Any:
        self._run = config["configurable"]["thread_id"]
        try:
            return await self._app.ainvoke(request, config, **how)
        finally:
            self._run = ""

    def lease_table(self) -> str:
        return _LEASES

    def end_lease(self, run: str) -> None:
        """Leaves the store as if the holder had not been heard of for a whole lease."""
        sql = "UPDATE resumegate_threads SET expires_ms = 0 WHERE thread_id = ?"
        thread_id = self._config_of(run)["configurable"]["thread_id"]
        self._store.block(self._store.commit(Statement(sql, (thread_id,))))

    @contextlib.asynccontextmanager
    async def operation(self, name: str, tables: set[str]) -> AsyncIterator[Callable[[str], None]]:
        """Gives a function that is to be told how it went. Without a name, it has been paused."""
        if _inside.get() or not (self._run and self._probe.tracing(self._run)):
            yield lambda how: None
            return
        async with contextlib.AsyncExitStack() as stack:
            if name and (is_blocking() or not asyncio._get_running_loop()):
                stack.enter_context(Effects(self._probe, self._run).operation(name))
            elif name:
                await stack.enter_async_context(passing_aside(self._probe, self._run, name))
            stack.enter_context(self._probe.stepping.away())
            stack.callback(_inside.reset, _inside.set(True))
            went = ["unknown"]
            try:
                yield went.append
            finally:
                if went[-1] == "read" and _ONLY_APPENDED in tables:
                    went.append("unknown")
                self._probe.stepping.touched(went[-1], tables - {_ONLY_APPENDED})


@contextlib.contextmanager
def _named(name: str) -> Any:
    """In place of the points that kills use, which leave out reads and all that is on a loop."""
    token = _committing.set(name)
    try:
        yield
    finally:
        _committing.reset(token)


def _tables_in(statements: Iterable[Statement]) -> set[str]:
    return {found[1] or _SAVERS for one in statements for found in _TABLES.finditer(one.sql)}


def _watched(store_class: type) -> type:
    base: Any = store_class

    class Watched(base):  # type: ignore[misc]
        watch: Stepwise

        async def read(self, config: Any) -> Any:
            async with self.watch.operation("get_tuple", {_SAVERS}) as went:
                found = await super().read(config)
                went("read")
            return found

        async def query(self, statement: Statement) -> Any:
            tables = _tables_in([statement])
            async with self.watch.operation(f"read {'+'.join(sorted(tables))}", tables) as went:
                rows = await super().query(statement)
                went("read")
            return rows

        async def commit(self, guard: Statement, also: Sequence[Statement] = (), **how: Any) -> Any:
            async with self.watch.operation(_committing.get(), _tables_in([guard, *also])) as went:
                passed = await super().commit(guard, also, **how)
                went("wrote" if passed else "refused")
            return passed

        async def write(
            self, method: str, args: Any, guard: Statement, also: Sequence[Statement] = ()
        ) -> Any:
            async with self.watch.operation("", {_SAVERS, *_tables_in([guard, *also])}) as went:
                try:
                    stored = await super().write(method, args, guard, also)
                except LeaseLost:
                    went("refused")
                    raise
                went("wrote")
            return stored

    return Watched
