"""Waits for what a request has left running: the user's threads, tasks and timers."""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any, NamedTuple

from resumebench.scenarios.check import recorder
from resumebench.scenarios.check.project import Project, is_users
from resumebench.scenarios.check.replacement import STAND_IN_FILE

LONGEST_WAIT_S = 10
_LOOK_S = 0.01
# A thread with a frame of these is serving a request, which has its own end.
_SERVING = ("langgraph.pregel", "resumebench.hosts.remote.worker.serving")


class _Work(NamedTuple):
    name: str
    code: CodeType
    due_s: float = 0  # from now, if it is a timer
    paused: bool = False  # by a probe, so the time is not the program's


class Background:
    """Make it once the user's modules are imported: what they start then runs for ever."""

    def __init__(
        self, project: Project, waived: Collection[str], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._project, self._waived, self._loop = project, waived, loop
        self._lasting: set[object] = {*threading.enumerate(), *self._all_tasks()}
        self._consumers: set[threading.Thread] = set()  # they have been seen to wait for a queue
        list(self._threads())

    def wait(self) -> str:
        """Returns "" once all has ended, or else why the request cannot be judged."""
        left_s = float(LONGEST_WAIT_S)
        while work := [w for w in (*self._threads(), *self._tasks()) if w.name not in self._waived]:
            late = [one for one in work if one.due_s > left_s or left_s <= 0]
            if late and late == work:
                place = self._project.place(late[0].code.co_filename, late[0].code.co_firstlineno)
                where = f" ({place})" if is_users(late[0].code.co_filename) else ""
                return (
                    f"{late[0].name}{where} is still to run {LONGEST_WAIT_S} s after the reply, so "
                    f"what it does is not known. If it has no effect, add --waive {late[0].name}."
                )
            began_s = time.monotonic()
            time.sleep(_LOOK_S)
            if not any(one.paused for one in work):  # nor is the time for which it was frozen
                left_s -= min(time.monotonic() - began_s, 4 * _LOOK_S)
        return ""

    def _threads(self) -> Iterator[_Work]:
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if (top := frames.get(thread.ident or 0)) is None:
                continue
            stack = [frame for frame, _ in traceback.walk_stack(top)]
            modules = [str(frame.f_globals.get("__name__")) for frame in stack]
            if "queue" in modules[:2] and recorder.__name__ not in modules:
                self._consumers.add(thread)
                if not getattr(stack[modules.index("queue")].f_locals.get("self"), "queue", None):
                    continue
            is_lasting = thread in self._lasting and thread not in self._consumers
            if is_lasting or any(module.startswith(_SERVING) for module in modules):
                continue
            timer = thread if isinstance(thread, threading.Timer) else None
            if timer and timer.finished.is_set():
                continue  # cancelled
            # A thread that has only just started has not entered its function yet.
            target = timer.function if timer else getattr(thread, "_target", None)
            codes = [_code_of(target), *(frame.f_code for frame in reversed(stack))]
            if code := next(filter(_counts, codes), None):
                due_s = timer.interval if timer and timer.interval > LONGEST_WAIT_S else 0
                yield _Work(code.co_name, code, due_s, recorder.__name__ in modules)

    def _tasks(self) -> Iterator[_Work]:
        for task in self._all_tasks():
            code = getattr(task.get_coro(), "cr_code", None)
            if task not in self._lasting and code and _counts(code) and not _is_a_node(task):
                yield _Work(code.co_name, code)
        for timer in list(getattr(self._loop, "_scheduled", ())):
            if self._loop and (code := _code_of(timer._callback)) and _counts(code):
                yield _Work(code.co_name, code, timer.when() - self._loop.time())

    def _all_tasks(self) -> set["asyncio.Task[Any]"]:
        return asyncio.all_tasks(self._loop) if self._loop else set()


def _is_a_node(task: "asyncio.Task[Any]") -> bool:
    """LangGraph makes a task of each async node, and that of another request may be under way."""
    waiters = (callback for callback, _ in getattr(task, "_callbacks", None) or ())
    return any(isinstance(getattr(waiter, "__self__", None), asyncio.Task) for waiter in waiters)


def _code_of(function: Any) -> CodeType | None:
    return getattr(getattr(function, "func", function), "__code__", None)


def _counts(code: CodeType | None) -> bool:
    return code is not None and (is_users(code.co_filename) or code.co_filename == STAND_IN_FILE)
