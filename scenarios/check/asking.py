"""Watches `interrupt()`: what each call showed, and what it asked when it was given its answer."""

import inspect
import sys
from types import FunctionType
from typing import Any, cast

import langgraph.types

from resumebench.scenarios.check import requests
from resumebench.scenarios.check.callers import caller, running_task
from resumebench.scenarios.check.project import Project
from resumebench.scenarios.check.replacement import Replaced, swap
from resumebench.scenarios.check.words import words_of

_interrupt = cast(FunctionType, langgraph.types.interrupt)
_ORIGINAL = Replaced("interrupt", inspect.signature(_interrupt), _interrupt.__code__, False)


def watch_interrupts(project: Project) -> None:
    """Each call joins the `put` of its request."""
    original = FunctionType(_ORIGINAL.code, _interrupt.__globals__)
    original.__kwdefaults__ = _interrupt.__kwdefaults__

    def watched(value: Any, *args: Any, **kwargs: Any) -> Any:
        node, task, attempt = running_task()
        request = requests.current() or requests.Request("")
        put = {**caller(project), "node": node, "place": f"{task} #{request.count(task, attempt)}"}
        put |= {"words": words_of(value, project.salt), "answered": False}
        put["by_a_library"] = sys._getframe(2).f_globals.get("__name__", "").startswith("langchain")
        request.put.append(put)
        try:
            answer = original(value, *args, **kwargs)
        except BaseException:
            request.shown.append(_without_envelope(value))
            raise
        put["answered"] = True
        return answer

    swap(_interrupt, _ORIGINAL, watched)


def _without_envelope(value: Any) -> Any:
    """LangChain's middleware and the Agent Inbox have a "name" and a "description" of their own."""
    if isinstance(value, list):
        return list(map(_without_envelope, value))
    if isinstance(value, dict) and (
        held := value.get("action_requests", value.get("action_request"))
    ):
        calls = held if isinstance(held, list) else [held]
        return [call.get("args") for call in calls if isinstance(call, dict)]
    return value
