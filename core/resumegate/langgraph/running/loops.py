"""Puts LangGraph's run loops under the gate, at the places that none of its arguments reach.

A loop whose config holds the gate's saver becomes one of these subclasses as it is made. That
covers subgraphs, and graphs that a node's code calls. Every other loop stays as it was.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError

from resumegate.engine.errors import Unsupported
from resumegate.langgraph.internals import (
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_STREAM,
    ERROR,
    ERROR_SOURCE_NODE,
    INTERRUPT,
    AsyncPregelLoop,
    PregelLoop,
    SyncPregelLoop,
)
from resumegate.langgraph.running.graph_run import GraphRun
from resumegate.langgraph.running.saver import run_in
from resumegate.langgraph.running.streaming import Holdback

_OVERRIDDEN = "_first _put_checkpoint tick after_tick put_writes accept_push schedule_error_handler"
_STOPS = {"draining": GraphDrained, "out_of_steps": GraphRecursionError}
_Loop: Any = object  # The private base classes differ between releases, and are not typed here.


class _Stored:
    """Stands in for the last write of a loop that has no checkpointer, which LangGraph awaits."""

    def result(self) -> None:
        return None

    def __await__(self) -> Any:
        return iter(())


class _Gated(_Loop):  # type: ignore[misc]
    stream: Any
    _graph_run: GraphRun
    _holdback: Holdback | None = None
    _source = ""
    _ticked = False

    def _shares_checkpoints(self) -> bool:
        """With the loops that other attempts of its task begin."""
        return bool(self._graph_run.parent and self.checkpointer)

    @contextmanager
    def _ending_turn(self, *, if_raised: bool = False) -> Iterator[None]:
        with ExitStack() as ending:
            ending.callback(self._graph_run.end_turn)
            yield
            if if_raised:
                ending.pop_all()

    def _begin(self) -> None:
        if not self.checkpointer:
            self._put_checkpoint_fut = _Stored()
        if not self.is_nested:
            self._holdback = Holdback(self.stream)
            self.stream = self._holdback.before(self.stream)
            self._graph_run.run.meet_root(self)
        self._graph_run.enter()

    @property
    def submit(self) -> Callable[..., Any]:
        return self._submit

    @submit.setter
    def submit(self, executor: Callable[..., Any]) -> None:
        self._executor = executor

    def _submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_checkpoint = function == self._checkpointer_put_after_previous
        if is_checkpoint:
            *_, copy, _, _ = args  # Releases differ in what comes before it.
            copy["id"] = self.checkpoint["id"] = self._graph_run.run.ids.next_for(copy["id"])
            self._graph_run.announce(self._source)
        if is_checkpoint or function == self.checkpointer_put_writes:
            return self._write(function, *args, **kwargs)
        return self._executor(function, *args, **kwargs)

    def _write(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._executor(function, *args, **kwargs)

    def _first(self, **how: Any) -> Any:
        updated = super()._first(**how)
        if not self.is_nested:
            self.config["configurable"].pop(CONFIG_KEY_RESUME_MAP, None)  # See `Attempt`.
        return updated

    def _put_checkpoint(self, metadata: Any) -> None:
        self._source = metadata.get("source", "")
        super()._put_checkpoint(metadata)

    def tick(self) -> bool:
        if not self._ticked:
            self._ticked, configurable = True, self.config["configurable"]
            outlet = configurable.get(CONFIG_KEY_STREAM)
            if self._holdback and outlet not in (None, self.stream):
                configurable[CONFIG_KEY_STREAM] = self._holdback.before(outlet)
            if not self._source:
                self._graph_run.hold_at_breakpoint()
                # LangGraph marks only the channels that it has, and would stop here for ever
                # once a deploy has removed one.
                self.checkpoint["versions_seen"].setdefault(INTERRUPT, {}).update(
                    self.checkpoint["channel_versions"]
                )
        goes_on: bool = super().tick()
        self._graph_run.guard_tasks()
        return goes_on

    def after_tick(self) -> None:
        if not self._graph_run.run.admission.may_run:
            raise GraphInterrupt  # An operator's output is stored, and other doubts remain.
        super().after_tick()

    def put_writes(self, task_id: str, writes: Any, **how: Any) -> None:
        if attempt := self._graph_run.run.journal.attempts.get(task_id):
            channels = {channel for channel, _ in writes}
            if ERROR in channels:
                attempt.reported = "handled" if ERROR_SOURCE_NODE in channels else "error"
            elif INTERRUPT not in channels:
                attempt.reported = "output"
        super().put_writes(task_id, writes, **how)

    def _stop(self) -> BaseException | None:
        """What LangGraph is about to raise, though its loop has ended in good order."""
        kind = _STOPS.get(self.status)
        return kind(f"it stopped between two steps ({self.status})") if kind else None


class _GatedSync(_Gated, SyncPregelLoop):  # type: ignore[misc]
    _failed_write: Exception | None = None

    def __enter__(self) -> Any:
        with self._ending_turn(if_raised=True):
            if self._shares_checkpoints():
                self._graph_run.run.gate.store.block(self._graph_run.take_turn())
            self._begin()
            return super().__enter__()

    def _write(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The loop waits for each checkpoint anyway, so a thread for it would only cost time."""
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
            self._failed_write = self._failed_write or error
        return future

    def accept_push(self, task: Any, *call: Any) -> Any:
        return self._graph_run.guard(super().accept_push(task, *call), task.id)

    def schedule_error_handler(self, *failure: Any) -> Any:
        return self._graph_run.guard(super().schedule_error_handler(*failure))

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        with self._ending_turn():
            suppressed = super().__exit__(kind, error, traceback)
            self._graph_run.leave()
        if error is None or suppressed:
            if self._failed_write:
                raise self._failed_write
            if self._holdback:
                self._graph_run.run.finish_blocking(self._stop())
                self._holdback.release()
        return suppressed


class _GatedAsync(_Gated, AsyncPregelLoop):  # type: ignore[misc]
    async def __aenter__(self) -> Any:
        with self._ending_turn(if_raised=True):
            if self._shares_checkpoints():
                await self._graph_run.take_turn()
            self._begin()
            return await super().__aenter__()

    def _write(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A subgraph that is cancelled for a sibling's error must not cut its write short."""
        write = asyncio.shield(self._executor(function, *args, **kwargs))
        write.add_done_callback(lambda done: done.cancelled() or done.exception())
        return write

    async def aaccept_push(self, task: Any, *call: Any) -> Any:
        return self._graph_run.guard(await super().aaccept_push(task, *call), task.id)

    async def aschedule_error_handler(self, *failure: Any) -> Any:
        return self._graph_run.guard(await super().aschedule_error_handler(*failure))

    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        with self._ending_turn():
            suppressed = await super().__aexit__(kind, error, traceback)
            self._graph_run.leave()
        if self._holdback and (error is None or suppressed):
            await self._graph_run.run.finish(self._stop())
            self._holdback.release()
        return suppressed


@functools.cache
def take_over_loops() -> None:
    if missing := [name for name in _OVERRIDDEN.split() if not hasattr(PregelLoop, name)]:
        raise Unsupported(
            f"this LangGraph's run loop has no {missing[0]}, which resumegate relies on: upgrade "
            "resumegate, or go back to the LangGraph that worked"
        )
    stock = PregelLoop.__init__
    subclasses: dict[type, type] = {SyncPregelLoop: _GatedSync, AsyncPregelLoop: _GatedAsync}

    @functools.wraps(stock)
    def init(loop: Any, *args: Any, **kwargs: Any) -> None:
        stock(loop, *args, **kwargs)
        if run := run_in(loop.config):
            if type(loop) not in subclasses:
                raise Unsupported(f"the gate does not know LangGraph's {type(loop).__name__}")
            loop.__class__ = subclasses[type(loop)]
            loop._graph_run = GraphRun(run, loop)

    PregelLoop.__init__ = init  # type: ignore[method-assign, assignment]
