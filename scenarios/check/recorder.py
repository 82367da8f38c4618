"""Stands in for the user's effects, and tells the ledger of each call and where it was made.

An emission's `item` says which call it is: the task and the call's number in this attempt at it.
So a loop over several things gives several items, and a task that runs again repeats them.
Arguments may be secret, and leave the worker only as digests.
"""

import asyncio
import inspect
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from resumebench.scenarios.check import requests
from resumebench.scenarios.check.callers import caller, code_at, digest, running_task
from resumebench.scenarios.check.lost_replies import error_of
from resumebench.scenarios.check.project import Project
from resumebench.scenarios.check.replacement import Replaced
from resumebench.scenarios.check.returns import Returns
from resumebench.scenarios.check.words import fields_of, text_of, words_of
from resumebench.scenarios.receiver.conversation import texts_in
from resumebench.scenarios.subjects.interface import Probe

# Arguments that differ from one attempt to the next, and that no receiver takes for the payment.
_HOW_IT_IS_SENT = (
    *("self", "config", "runtime", "ctx", "context", "tool_context", "tool_call_id"),
    *("callbacks", "run_manager", "timeout", "headers"),
)


class Recorder:
    def __init__(self, project: Project, probe: Probe, options: Mapping[str, Any]):
        self._project, self._probe = project, probe
        self._keys: Mapping[str, str] = {"": options["key"], **options["effect_keys"]}
        self._stubs: Collection[str] = options["stubs"]
        self.returns = Returns(project, options)
        self._raises = options.get("raises", "")  # MODULE:CLASS, in place of an injected error
        self._lean = options.get("lean")  # calls are being timed, so their callers are not traced
        self._lock = threading.Lock()
        self.fired: set[str] = set()  # the runs that have had an effect in this process
        self.answered: set[str] = set()  # and those that have had an answer

    @property
    def run(self) -> str:
        return request.run if (request := requests.current()) else ""

    def key_of(self, effect: str) -> str:
        """The name of the argument that is its idempotency key, if it has one."""
        return self._keys.get(effect, self._keys[""])

    def received(self, route: str, key: Any, arguments: Mapping[str, Any], source: str) -> None:
        """A request has come to the receiver. Call this in the context of its sender."""
        self._firing(
            route, key, arguments, {"source": source, "code": code_at(source), "http": True}
        )()

    def marker(self, name: str, key: str | None) -> None:
        self._firing(str(name), key, key, {"marker": True})()

    def stand_in(self, effect: Replaced) -> Callable[..., Any]:
        defined = self._project.place(effect.code.co_filename, effect.code.co_firstlineno)
        about = {"source": defined, "retried": effect.retried, "awaited": effect.is_async}

        def firing(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None]:
            bound = effect.signature.bind(*args, **kwargs)  # a wrong call fails as it would have
            arguments = {**bound.arguments, **kwargs}
            if effect.name in self._stubs:
                return lambda: None
            key = _key_in(arguments, self.key_of(effect.name))
            return self._firing(effect.name, key, arguments, about)

        def record(*args: Any, **kwargs: Any) -> Any:
            firing(args, kwargs)()
            return self.returns.to_call(effect.name, args, kwargs)

        async def arecord(*args: Any, **kwargs: Any) -> Any:
            await asyncio.to_thread(firing(args, kwargs))
            result = self.returns.to_call(effect.name, args, kwargs)
            return await result if inspect.isawaitable(result) else result

        return arecord if effect.is_async else record

    def _firing(self, step: str, key: Any, given: Any, about: dict[str, Any]) -> Callable[[], None]:
        """Reads the caller's stack and context now. What it returns may run on any thread."""
        if (request := requests.current()) is None:
            return lambda: None  # at import, which is part of no run
        arguments = self._digest(given)
        node, task, attempt = running_task()
        once = _once_key()
        task = once or task or arguments
        with self._lock:
            item = f"{task} #{request.count((step, task), attempt)}"
        if request.known and request.known(step, item, node):
            return lambda: None
        where = {**about, "node": node, "arguments": arguments, "once": bool(once)}
        if not self._lean:
            where |= {**caller(self._project), "words": words_of(given, self._project.salt)}
            where |= self._what_it_does(step, key, given, request) if "marker" not in about else {}
        sink_key = None if key is None else f"{step} {self._digest(str(key))}"
        error = error_of(self._project, self._raises) if self._raises else None
        if self._raises and not error:
            where["unjudged"] = (
                f"{self._raises} cannot be built without a real call. Give --raises a subclass of "
                "it that takes no arguments."
            )

        def fire() -> None:
            self._probe.work(request.run)
            try:
                self.fired.add(request.run)
                self._probe.emit(request.run, step, where, item=item, key=sink_key)
                return
            except RuntimeError:
                if not self._raises:
                    raise
            if error:
                raise error

        return fire

    def _what_it_does(
        self, step: str, key: Any, given: Mapping[str, Any], request: requests.Request
    ) -> dict[str, Any]:
        sent = _without(given, {*_HOW_IT_IS_SENT, self.key_of(step)})
        texts = (text for text in [*request.texts, *texts_in(sent)] if text and text != key)
        return {
            "payment": self._digest(sent),
            "fields": fields_of(sent, self._project.salt),
            "key_of_clock": key is not None and _tells_the_time(str(key), request.texts),
            "key_of_input": key in request.texts or any(text in str(key) for text in texts),
        }

    def _digest(self, value: Any) -> str:
        return digest(f"{self._project.salt} {text_of(value)}")


def _tells_the_time(key: str, given: Collection[str]) -> bool:
    """Whether it has the date, the time or the hours since 1970 in it, and no input has."""
    now_s, days = time.time(), (time.localtime(), time.gmtime())
    marks = [time.strftime(form, day) for form in ("%Y%m%d", "%Y-%m-%d", "%H:?%M$") for day in days]
    marks += [rf"(?<!\w){int(now_s // unit_s)}(?!\w)" for unit_s in (60, 3600, 86400)]
    return any(re.search(mark, key) and not re.search(mark, " ".join(given)) for mark in marks)


def _without(arguments: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Also without the entries of those names in an argument that is a dict."""
    return {
        name: {k: v for k, v in value.items() if k not in names} if type(value) is dict else value
        for name, value in arguments.items()
        if name not in names
    }


def _key_in(arguments: Mapping[str, Any], name: str) -> Any:
    places = [arguments, *(value for value in arguments.values() if isinstance(value, Mapping))]
    return next((place[name] for place in places if name and name in place), None)


def _once_key() -> str:
    """`once` skips the calls that it has a result for, so their numbers would shift."""
    gate = sys.modules.get("resumegate")
    call = gate and gate.current_call()
    return str(call.key) if call else ""
