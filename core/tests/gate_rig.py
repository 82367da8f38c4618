"""A store, a ledger of effects, and real worker processes to race, kill and freeze."""

import asyncio
import multiprocessing
import os
import signal
import sqlite3
import threading
import traceback
from contextlib import AsyncExitStack, closing, contextmanager

import aiosqlite
import psycopg
from gate_servers import wait_until
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from resumegate import Refused, gated

CONFIG = {"configurable": {"thread_id": "order-1"}}
SAVERS = {
    "sqlite": SqliteSaver,
    "sqlite-async": AsyncSqliteSaver,
    "pg": PostgresSaver,
    "pg-pool": PostgresSaver,
    "pg-async": AsyncPostgresSaver,
    "pg-async-pool": AsyncPostgresSaver,
}
_FORK = multiprocessing.get_context("fork")


class Client:
    """A graph with one interface: on an async saver, each call awaits the async twin."""

    def __init__(self, graph, run=None):
        self.graph, self.run = graph, run

    def __getattr__(self, name):
        def call(*args, **kwargs):
            if self.run:
                return self.run(getattr(self.graph, f"a{name}")(*args, **kwargs))
            return getattr(self.graph, name)(*args, **kwargs)

        return call

    def chunks(self, *args, **kwargs):
        async def collect():
            return [chunk async for chunk in self.graph.astream(*args, **kwargs)]

        return self.run(collect()) if self.run else list(self.graph.stream(*args, **kwargs))

    def start(self, config=CONFIG):
        return tickets(self.invoke({"log": []}, config))

    def answer(self, ticket, value=True, config=CONFIG):
        return self.invoke(Command(resume={ticket: value}), config)

    def state(self, config=CONFIG):
        return self.status(config).state


def tickets(output):
    """Each question's ticket, by its text."""
    interrupts = output.get("__interrupt__", ()) if isinstance(output, dict) else ()
    return {interrupt.value: interrupt.id for interrupt in interrupts}


class Site:
    """SQLite's locks do not survive a fork, so a test that forks opens it only in its workers."""

    def __init__(self, kind, folder, dsn=None):
        self.kind, self.folder, self.dsn = kind, folder, dsn
        self.is_async = "async" in kind
        self.connection_options = {"autocommit": True}
        self.workers = []

    def emit(self, effect):
        with (self.folder / "ledger").open("a") as ledger:
            ledger.write(f"{effect}\n")

    def effects(self):
        ledger = self.folder / "ledger"
        return ledger.read_text().splitlines() if ledger.exists() else []

    def mark(self, name):
        (self.folder / name).touch()

    def wait_for(self, name):
        wait_until((self.folder / name).exists, name)

    def first_time(self, name):
        try:
            (self.folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def sql(self, statement):
        if self.dsn:
            conn = psycopg.connect(self.dsn, autocommit=True)
        else:
            conn = sqlite3.connect(self.folder / "db", isolation_level=None, timeout=60)
        with closing(conn):
            cursor = conn.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def script(self, script):
        if self.dsn:
            self.sql(script)
            return
        with closing(sqlite3.connect(self.folder / "db")) as conn:
            conn.executescript(script)

    def restore(self, folder):
        """Load the dump that an earlier release has left in this folder."""
        if self.dsn:
            self.sql(
                "DROP TABLE checkpoints, checkpoint_blobs, checkpoint_writes, checkpoint_migrations"
            )
        self.script((folder / ("postgres.sql" if self.dsn else "sqlite.sql")).read_text())

    def expire_leases(self):
        self.sql("UPDATE resumegate_threads SET expires_ms = 0")

    async def _saver(self, stack, saver_class):
        path, options = self.folder / "db", self.connection_options
        if self.kind == "memory":
            return InMemorySaver()
        saver_class = saver_class or SAVERS[self.kind]
        if self.kind == "sqlite":
            conn = stack.enter_context(closing(sqlite3.connect(path, 60, check_same_thread=False)))
        elif self.kind == "sqlite-async":
            conn = await stack.enter_async_context(aiosqlite.connect(path, timeout=60))
        elif self.kind == "pg":
            conn = stack.enter_context(closing(psycopg.connect(self.dsn, **options)))
        elif self.kind == "pg-pool":
            conn = stack.enter_context(ConnectionPool(self.dsn, min_size=2, kwargs=options))
        elif self.kind == "pg-async":
            conn = await psycopg.AsyncConnection.connect(self.dsn, **options)
            stack.push_async_callback(conn.close)
        else:
            pool = AsyncConnectionPool(self.dsn, min_size=2, kwargs=options, open=False)
            conn = await stack.enter_async_context(pool)
        return saver_class(conn)

    @contextmanager
    def open(self, workflow, *, gate=True, saver_class=None, **settings):
        """A client for `workflow(saver)`, on a connection of its own."""
        loop, stack = asyncio.new_event_loop(), AsyncExitStack()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()

        def run(work):
            return asyncio.run_coroutine_threadsafe(work, loop).result(120)

        try:
            graph = workflow(run(self._saver(stack, saver_class)))
            yield Client(
                gated(graph, **settings) if gate else graph, run if self.is_async else None
            )
        finally:
            run(stack.aclose())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def spawn(self, workflow, job, **settings):
        self.workers.append(Worker(lambda: self._work(workflow, job, settings)))
        return self.workers[-1]

    def _work(self, workflow, job, settings):
        with self.open(workflow, **settings) as client:
            return job(client)

    def call(self, workflow, job, **settings):
        """`job(client)` in a new process. A refusal is returned, any other error fails the test."""
        return self.spawn(workflow, job, **settings).result()

    def race(self, workflow, jobs, **settings):
        barrier = _FORK.Barrier(len(jobs))

        def released_together(job):
            return lambda client: (barrier.wait(60), job(client))[1]

        return [self.spawn(workflow, released_together(job), **settings) for job in jobs]

    def close(self):
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()


KILLED = "killed"


def die():
    os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


class Worker:
    def __init__(self, job):
        self._pipe, theirs = _FORK.Pipe(duplex=False)
        self.process = _FORK.Process(target=self._main, args=(job, theirs))
        self.process.start()
        theirs.close()

    @staticmethod
    def _main(job, pipe):
        try:
            pipe.send((True, job()))
        except Refused as refusal:
            pipe.send((True, refusal))
        except BaseException:
            pipe.send((False, traceback.format_exc()))
        os._exit(0)

    def is_done(self):
        return self._pipe.poll()

    def result(self):
        assert self._pipe.poll(120), "the worker hangs"
        try:
            succeeded, value = self._pipe.recv()
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL
            return KILLED
        finally:
            self._pipe.close()
        assert succeeded, value
        return value


def instrumented(saver_class, at):
    """A subclass that calls `at(point)` before and after each write."""

    def wrap(name):
        def write(self, *args):
            at(f"before {name}")
            result = getattr(super(subclass, self), name)(*args)
            at(f"after {name}")
            return result

        async def awrite(self, *args):
            at(f"before {name}")
            result = await getattr(super(subclass, self), f"a{name}")(*args)
            at(f"after {name}")
            return result

        return {name: write, f"a{name}": awrite}

    subclass = type("Instrumented", (saver_class,), wrap("put") | wrap("put_writes"))
    return subclass
