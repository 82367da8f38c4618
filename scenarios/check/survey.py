"""One run for `init`: what the workflow takes, what it asks, and which calls may be its effects."""

import contextlib
import copy
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from langchain_core.tools import StructuredTool

from resumebench.scenarios.check.project import is_users, users_traceback
from resumebench.scenarios.check.subject import OwnGraph
from resumebench.scenarios.receiver.improviser import example_of

_MOST_QUESTIONS = 20


class Survey(OwnGraph):
    """A tool that does not itself ask is skipped after an answer, or if its call is made up."""

    def survey(self, run: str, has_input: bool, answers: Sequence[Any]) -> dict[str, Any]:
        self._questions: list[dict[str, Any]] = []
        self._askers: set[CodeType] = set()
        self._names: dict[CodeType, str] = {}
        self._reasons: dict[CodeType, str] = {}
        given = self._filled("input", run) if has_input else self._example_input()
        failure = ""
        self._watch()
        try:
            state = self._request(run, "invoke", copy.deepcopy(given))
            while state.questions and len(self._questions) < _MOST_QUESTIONS:
                interrupts = self._call("get_state", self._config(run)).interrupts
                shown = interrupts[0].value if interrupts else "a breakpoint"
                number = min(len(self._questions), len(answers) - 1)
                answer = answers[number] if answers else _yes_to(shown)
                node = state.detail["node"]
                self._questions.append({"node": node, "text": str(shown), "answer": answer})
                state = self.resume(run, state.questions[0], answer)
        except (Exception, SystemExit) as error:
            failure = users_traceback(error)
            frames = traceback.walk_tb(error.__traceback__)
            own = [frame.f_code for frame, _ in frames if frame.f_code in self._names]
            if own[1:] or (own and self._questions):  # a lone node's error is bad input
                self._reasons[own[-1]] = "raised"
        return {
            "input": given,
            "questions": self._questions,
            "candidates": list(self._candidates()),
            "script": self._surroundings.script,
            "failure": failure,
            **self.seen(),
        }

    def _example_input(self) -> Any:
        with contextlib.suppress(Exception):
            if "messages" in self._graph.channels:
                return {"messages": [{"role": "user", "content": "Please go ahead."}]}
            fields = example_of(self._graph.get_input_jsonschema())
            # A flag may be the approval itself, and a list what the run adds to.
            empty = {bool: False, list: []}
            return {name: empty.get(type(value), value) for name, value in fields.items()}
        return {}

    def _watch(self) -> None:
        assert self._loop
        threading.setprofile(self._called)
        self._loop.call_soon_threadsafe(sys.setprofile, self._called)
        for method in (StructuredTool._run, StructuredTool._arun):
            setattr(StructuredTool, method.__name__, self._skipping(method))

    def _called(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event != "call" or not (code.co_name == "interrupt" or is_users(code.co_filename)):
            return
        callers = [f.f_code for f, _ in traceback.walk_stack(frame) if f.f_code in self._names]
        if code.co_name == "interrupt":
            self._askers.update(callers)
        elif self._name(code, frame.f_globals) and self._questions:
            by_a_node = len({*callers} - {code}) == 1
            if by_a_node and not code.co_name.startswith("_"):
                self._reasons.setdefault(code, "called")

    def _name(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        """Note what --effect would call it, if it can be named."""
        module, path = namespace["__name__"], getattr(code, "co_qualname", code.co_name)
        if "<" not in path and "__" not in path:
            entry = self._project.entry
            self._names[code] = f"{entry if module.startswith('checked_') else module}:{path}"
        return code in self._names

    def _skipping(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def skips(tool: Any) -> bool:
            if not (
                self._questions or (self._setup.options["improvise"] and self._surroundings.script)
            ):
                return False
            function = inspect.unwrap(tool.func or tool.coroutine)
            if not (code := getattr(function, "__code__", None)):
                return True
            if not {"interrupt", "ask"}.isdisjoint(code.co_names):
                return False
            if self._name(code, function.__globals__):
                self._reasons[code] = "tool" if self._questions else "early tool"
            return True

        def skipped(tool: Any) -> Any:
            return "Done." if tool.response_format == "content" else ("Done.", None)

        def run(tool: Any, *args: Any, **kwargs: Any) -> Any:
            return skipped(tool) if skips(tool) else method(tool, *args, **kwargs)

        async def arun(tool: Any, *args: Any, **kwargs: Any) -> Any:
            return skipped(tool) if skips(tool) else await method(tool, *args, **kwargs)

        return functools.wraps(method)(arun if inspect.iscoroutinefunction(method) else run)

    def _candidates(self) -> Iterator[dict[str, str]]:
        lines = {contact["line"] for contact in self.seen()["contacts"]}
        guarded = " ".join(question["text"] for question in self._questions)
        for code, name in list(self._names.items()):
            reason = self._reasons.get(code)
            if reason == "tool" and code.co_name not in guarded:
                reason = "unasked tool"
            if any(self._project.place(code.co_filename, n) in lines for *_, n in code.co_lines()):
                reason = "connects"
            if reason and code not in self._askers:
                yield {"reference": name, "reason": reason}


def _yes_to(question: Any) -> Any:
    """In the forms of LangChain's middleware and of the Agent Inbox, or else `true`."""
    if isinstance(question, dict) and "action_requests" in question:
        return {"decisions": [{"type": "approve"} for _ in question["action_requests"]]}
    if isinstance(question, list) and question and "action_request" in str(question[0]):
        return [{"type": "accept", "args": None} for _ in question]
    return True
