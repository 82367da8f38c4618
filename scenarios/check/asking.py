"""Watches `interrupt()`: what each call showed, and what it asked when it was given its answer."""

import inspect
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
        request.put.append(put)
        answer = original(value, *args, **kwargs)
        put["answered"] = True
        return answer

    swap(_interrupt, _ORIGINAL, watched)
