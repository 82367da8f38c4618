"""`once`: a side effect with a stored intent and a stored result."""

from __future__ import annotations

import hashlib
import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from langgraph.config import get_config

from resumegate import _core, tables
from resumegate.errors import InDoubt, LeaseLost
from resumegate.internals import CONFIG_KEY_RUNTIME, recast_checkpoint_ns
from resumegate.run import Run
from resumegate.saver import run_in
from resumegate.status import Doubt, Status
from resumegate.tables import Receipt

T = TypeVar("T")

_numbering = threading.Lock()


def once(name: str, call: Callable[[str], T], *, idempotent: bool = False) -> T:
    """Run `call(key)` unless this node already has, and return its result.

    The key is the same on every attempt of this node, and differs between branches and loop
    turns. If an earlier attempt began the call and stored no result, this raises `InDoubt`.
    With `idempotent=True`, which promises that the receiver drops repeats of a key, it calls again.
    """
    if inspect.iscoroutinefunction(call):
        raise TypeError(f"once({name!r}) was given an async function: use `await aonce(...)`")
    with _effect(name, idempotent) as effect:
        block = effect.run.gate.store.block
        if stored := block(effect.begin()):
            return cast(T, effect.run.gate.unpack(stored.type, stored.value))
        result = call(effect.intent.key)
        block(effect.end(result))
        return result


async def aonce(
    name: str, call: Callable[[str], Awaitable[T] | T], *, idempotent: bool = False
) -> T:
    """`once` for async nodes. What `call(key)` returns is awaited if it can be."""
    with _effect(name, idempotent) as effect:
        if stored := await effect.begin():
            return cast(T, effect.run.gate.unpack(stored.type, stored.value))
        called = call(effect.intent.key)
        result = cast(T, await called if inspect.isawaitable(called) else called)
        await effect.end(result)
        return result


@dataclass
class _Calls:
    """The calls of one name in one attempt of one task."""

    attempt: object
    completed: int = 0
    under_way: bool = False


@contextmanager
def _effect(name: str, idempotent: bool) -> Iterator[_Effect]:
    if not isinstance(name, str) or not name:
        raise TypeError('once needs a name first, as in once("charge", call)')
    try:
        config = get_config()
    except RuntimeError:
        config = None
    run = run_in(config)
    if config is None or run is None:
        raise RuntimeError(
            f"once({name!r}) was called outside a gated run, so nothing could record it. "
            "Call it from a node of a graph that gated() returned"
        )
    task = config["configurable"]
    task_ns, attempt = task["checkpoint_ns"], task.get(CONFIG_KEY_RUNTIME)
    with _numbering:
        calls = run.calls.get((task_ns, name))
        if calls is None or calls.attempt is not attempt:
            calls = run.calls[task_ns, name] = _Calls(attempt)
        if calls.under_way:
            raise RuntimeError(
                f"two once({name!r}) calls of one node are under way together, and a retry could "
                "not tell them apart. Give each its own name"
            )
        calls.under_way = True
    try:
        identity = json.dumps([run.thread_id, task_ns, name, calls.completed])
        key = hashlib.sha256(identity.encode()).hexdigest()[:32]
        checkpoints = task["checkpoint_map"]
        yield _Effect(run, checkpoints, Receipt(key, name, task_ns, checkpoints[""], idempotent))
        # A call that raised keeps its number, so that trying it again reuses the key.
        calls.completed += 1
    finally:
        calls.under_way = False


@dataclass
class _Effect:
    run: Run
    checkpoints: dict[str, str]
    intent: Receipt

    async def begin(self) -> Receipt | None:
        """Return the stored result, or store the intent."""
        run, intent = self.run, self.intent
        await run.await_checkpoints(self.checkpoints)
        stored = await run.gate.tables.receipt(run.thread_id, intent.key)
        known = (stored.type is not None, bool(stored.idempotent)) if stored else None
        decision = _core.effect(known, intent.idempotent)
        if decision == "replay":
            return stored
        if decision == "hold":
            node = recast_checkpoint_ns(intent.task_ns).replace("|", "/")
            raise InDoubt(
                f"thread {run.thread_id!r}: once({intent.name!r}) in node {node!r} (key "
                f"{intent.key}) was begun before and has no result. Find out whether it had its "
                "effect, then call retry, resolve or cancel",
                Status("in_doubt", doubts=(Doubt(node, intent.key, intent.name),)),
            )
        await run.lease.commit("intent", [tables.store_receipt(run.thread_id, intent)])
        await run.lease.assure()
        return None

    async def end(self, result: Any) -> None:
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"once({self.intent.name!r}) got a coroutine: use `await aonce(...)`")
        kind, value = self.run.gate.pack(result)
        receipt = [
            tables.store_receipt(self.run.thread_id, self.intent._replace(type=kind, value=value))
        ]
        try:
            await self.run.lease.commit("receipt", receipt)
        except LeaseLost:
            raise
        except Exception:
            # A lost result costs an operator's time, and a pool has another connection to try.
            await self.run.lease.commit("receipt", receipt)
