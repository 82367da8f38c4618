"""Adjustments to LangGraph's run loop that none of its arguments reach.

A loop's first act is to ask the gate's saver for a checkpoint, which is how the gate meets it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RESUMING
from langgraph.pregel._executor import BackgroundExecutor
from langgraph.pregel._loop import PregelLoop, SyncPregelLoop


def adjust_calling_loop() -> PregelLoop | None:
    """To be called straight from the saver's `get_tuple` or `aget_tuple`.

    Returns that loop, if it is one that is starting.
    """
    caller = sys._getframe(2)
    if caller.f_code.co_name not in ("__enter__", "__aenter__"):
        return None
    loop = caller.f_locals.get("self")
    if not isinstance(loop, PregelLoop) or hasattr(loop, "submit"):
        return None
    _keep_finished_tasks(loop)
    if isinstance(loop, SyncPregelLoop):
        stack = _InlineWrites()
        stack.push(loop.stack)
        loop.stack = stack
    return loop


def _keep_finished_tasks(loop: PregelLoop) -> None:
    """Stop a resumed subgraph from running its finished tasks again.

    1.2.9 takes every subgraph for a replay, because its config has the key `checkpoint_id`, though
    set to None. So answering the second of two parallel questions repeats the first's effect.
    """
    if getattr(loop, "is_replaying", False):
        addressed = loop.checkpoint_config["configurable"]
        if addressed.get(CONFIG_KEY_RESUMING) and not addressed.get("checkpoint_id"):
            loop.is_replaying = False


class _InlineWrites(ExitStack):
    """The loop's exit stack, which hands it an executor that does not send writes to a thread.

    The loop waits for each checkpoint anyway, so starting threads for them only costs time. This
    is for speed alone: the gate is also correct with writes in the background, as async runs have.
    """

    def enter_context(self, cm: Any) -> Any:
        entered = super().enter_context(cm)
        if not isinstance(cm, BackgroundExecutor):
            return entered
        self._executor = cm
        return self._submit

    def _submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        name = getattr(function, "__name__", "")
        if kwargs or name not in ("put_writes", "_checkpointer_put_after_previous"):
            return self._executor.submit(function, *args, **kwargs)
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
            self._executor.tasks[future] = (False, True)  # Raised on exit, like any of its own.
        return future


class _NothingPending:
    """Stands in for the last write of a loop that has no checkpointer."""

    def __get__(self, loop: PregelLoop | None, owner: type) -> _NothingPending:
        if loop is None or loop.checkpointer:
            raise AttributeError("_put_checkpoint_fut")
        return self

    def result(self) -> None:
        return None

    def __await__(self) -> Iterator[None]:
        return iter(())


def allow_sync_without_checkpoints() -> None:
    """Under `durability="sync"`, LangGraph crashes in a subgraph with `checkpointer=False`.

    It waits for a write that it never made. Such a loop never calls the saver, so the stand-in goes
    on the class. Every other loop is as it was.
    """
    PregelLoop._put_checkpoint_fut = _NothingPending()  # type: ignore[assignment]
