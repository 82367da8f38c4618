"""Stands in for the user's effects, and tells the ledger of each call and where it was made.

An emission's `item` says which call it is: the task and the call's number in this attempt at it.
So a loop over several things gives several items, and a task that runs again repeats them.
Arguments may be secret, and leave the worker only as a digest.
"""

import asyncio
import contextlib
import hashlib
import inspect
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langgraph.config import get_config

from resumebench.scenarios.check.project import Project, is_users
from resumebench.scenarios.check.replacement import Replaced
from resumebench.scenarios.check.returns import Returns
from resumebench.scenarios.subjects.interface import Probe

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

# Whether the operator knows a call to have been made, given its step, item and node.
Known = Callable[[str, str, str], bool]


class Recorder:
    def __init__(self, project: Project, probe: Probe, returns: Returns, key: str):
        self._project = project
        self._probe = probe
        self.returns = returns
        self._key = key
        self._run: str | None = None
        self._known: Known | None = None
        self._calls: Counter[tuple[str, str, int]] = Counter()
        self._attempts: list[object] = []  # kept, so that no id is used twice
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def request(self, run: str, known: Known | None = None) -> Iterator[None]:
        """A call from a thread that outlives the request still counts for its run."""
        self._run, self._known = run, known
        self._calls.clear()
        try:
            yield
        finally:
            self._known = None

    @property
    def run(self) -> str:
        return self._run or ""

    def received(self, route: str, key: Any, arguments: Mapping[str, Any], source: str) -> None:
        """A request has come to the receiver. Call this in the context of its sender."""
        self._firing(route, key, _text(arguments), source)()

    def marker(self, name: str, key: str | None) -> None:
        self._firing(str(name), key, repr(key), "")()

    def stand_in(self, effect: Replaced) -> Callable[..., Any]:
        defined = self._project.place(effect.code.co_filename, effect.code.co_firstlineno)

        def firing(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None]:
            bound = effect.signature.bind(*args, **kwargs)  # a wrong call fails as it would have
            arguments = {**bound.arguments, **kwargs}
            return self._firing(effect.name, self._key_in(arguments), _text(arguments), defined)

        def record(*args: Any, **kwargs: Any) -> Any:
            firing(args, kwargs)()
            return self.returns.to_call(effect.name, args, kwargs)

        async def arecord(*args: Any, **kwargs: Any) -> Any:
            await asyncio.to_thread(firing(args, kwargs))
            result = self.returns.to_call(effect.name, args, kwargs)
            return await result if inspect.isawaitable(result) else result

        return arecord if effect.is_async else record

    def _key_in(self, arguments: Mapping[str, Any]) -> Any:
        if not self._key:
            return None
        places = [arguments, *(value for value in arguments.values() if isinstance(value, Mapping))]
        return next((place[self._key] for place in places if self._key in place), None)

    def _firing(self, step: str, key: Any, arguments: str, defined: str) -> Callable[[], None]:
        """Reads the caller's stack and context now. What it returns may run on any thread."""
        if (run := self._run) is None:
            return lambda: None  # at import, which is part of no run
        frames = list(traceback.walk_stack(sys._getframe()))
        own = [(f.f_code.co_filename, n) for f, n in frames if is_users(f.f_code.co_filename)]
        node, task, attempt = _task()
        once = _once_key()
        task = once or task or _digest(arguments)
        with self._lock:
            self._attempts.append(attempt)
            self._calls[step, task, id(attempt)] += 1
            item = f"{task} #{self._calls[step, task, id(attempt)]}"
        if self._known and self._known(step, item, node):
            return lambda: None
        where = {
            "node": node,
            "source": self._project.place(*own[0]) if own else defined,
            "arguments": _digest(arguments),
            "once": bool(once),
        }
        sink_key = None if key is None else f"{step} {_digest(str(key))}"

        def fire() -> None:
            self._probe.work(run)
            self._probe.emit(run, step, where, item=item, key=sink_key)

        return fire


def _task() -> tuple[str, str, object]:
    """The path of the node that is running, its task, and an object for this attempt at it."""
    try:
        config = get_config()["configurable"]
        namespace = config["checkpoint_ns"]
    except (RuntimeError, KeyError):
        return "", "", None  # a thread of the user's own
    parts = [part for part in namespace.split("|") if not part.isdigit()]
    node = "/".join(part.partition(":")[0] for part in parts)
    if not config.get("__pregel_checkpointer"):
        # A subgraph that stores nothing has new task ids whenever its caller runs again.
        return node, _digest(f"{parts[0]} {node}"), None
    return node, _digest(namespace), config.get("__pregel_runtime")


def _once_key() -> str:
    """`once` skips the calls that it has a result for, so their numbers would shift."""
    gate = sys.modules.get("resumegate")
    call = gate and gate.current_call()
    return str(call.key) if call else ""


def _text(arguments: Mapping[str, Any]) -> str:
    try:
        return _ADDRESS.sub("", repr(arguments))
    except Exception:
        return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
