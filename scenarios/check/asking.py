"""Watches `interrupt()`: what each call showed, and what it asked when it was given its answer."""

import inspect
from collections import Counter
from types import FunctionType
from typing import Any, cast

import langgraph.types

from resumebench.scenarios.check.callers import caller, running_task
from resumebench.scenarios.check.project import Project
from resumebench.scenarios.check.replacement import Replaced, swap
from resumebench.scenarios.check.words import words_of

_interrupt = cast(FunctionType, langgraph.types.interrupt)
_ORIGINAL = Replaced("interrupt", inspect.signature(_interrupt), _interrupt.__code__, False)


class Asking:
    def __init__(self, project: Project) -> None:
        self.put: list[dict[str, Any]] = []  # the calls of this request, each a `Put`
        self._project = project
        self._counts: Counter[tuple[str, int]] = Counter()
        self._attempts: list[object] = []  # kept, so that no id is used twice
        self._interrupt = FunctionType(_ORIGINAL.code, _interrupt.__globals__)
        self._interrupt.__kwdefaults__ = _interrupt.__kwdefaults__
        swap(_interrupt, _ORIGINAL, self._watched)

    def begin_request(self) -> None:
        self.put = []
        self._counts.clear()

    def _watched(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        node, task, attempt = running_task()
        self._attempts.append(attempt)
        self._counts[task, id(attempt)] += 1
        put = {
            **caller(self._project),
            "node": node,
            "place": f"{task} #{self._counts[task, id(attempt)]}",
            "words": words_of(value, self._project.salt),
            "answered": False,
        }
        self.put.append(put)
        answer = self._interrupt(value, *args, **kwargs)
        put["answered"] = True
        return answer
