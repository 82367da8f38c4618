"""One run for `init`: what the workflow takes, what it asks, and which calls may be its effects."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from langchain_core.tools import StructuredTool

from resumebench.scenarios.check.project import users_traceback
from resumebench.scenarios.check.subject import OwnGraph
from resumebench.scenarios.check.suspects import MOST_QUESTIONS, Suspects
from resumebench.scenarios.receiver.improviser import example_of


class _InNodes(Suspects):
    """Suspects what a node itself calls after an answer."""

    def called(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == "interrupt":
            self.askers.update(self.callers(frame))
        elif self.name(code, frame.f_globals) and self.questions:
            by_a_node = len({*self.callers(frame)} - {code}) == 1
            if by_a_node and not code.co_name.startswith("_"):
                self.reasons.setdefault(code, "called")


class Survey(OwnGraph):
    """A tool that does not itself ask is skipped after an answer, or if its call is made up."""

    def survey(self, run: str, has_input: bool, answers: Sequence[Any]) -> dict[str, Any]:
        self._suspects = suspects = _InNodes(self._project)
        given = self._filled("input", run) if has_input else self._example_input()
        failure = ""
        self._watch()
        try:
            state = self._request(run, "invoke", copy.deepcopy(given))
            while state.questions and len(suspects.questions) < MOST_QUESTIONS:
                interrupts = self._call("get_state", self._config(run)).interrupts
                shown = interrupts[0].value if interrupts else "a breakpoint"
                number = min(len(suspects.questions), len(answers) - 1)
                answer = answers[number] if answers else _yes_to(shown)
                question = {"node": state.detail["node"], "text": str(shown), "answer": answer}
                suspects.answering(question, self.seen()["contacts"])
                state = self.resume(run, state.questions[0], answer)
        except (Exception, SystemExit) as error:
            failure = users_traceback(error)
            suspects.failed(error)
        return {
            "input": given,
            "questions": suspects.questions,
            "candidates": list(suspects.candidates((seen := self.seen())["contacts"])),
            "script": self._surroundings.script,
            "failure": failure,
            **seen,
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
        self._suspects.watch()
        self._loop.call_soon_threadsafe(sys.setprofile, self._suspects.profile)
        for method in (StructuredTool._run, StructuredTool._arun):
            setattr(StructuredTool, method.__name__, self._skipping(method))

    def _skipping(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def skips(tool: Any) -> bool:
            if not (
                self._suspects.questions
                or (self._setup.options["improvise"] and self._surroundings.script)
            ):
                return False
            function = inspect.unwrap(tool.func or tool.coroutine)
            if not (code := getattr(function, "__code__", None)):
                return True
            if not {"interrupt", "ask"}.isdisjoint(code.co_names):
                return False
            if self._suspects.name(code, function.__globals__):
                self._suspects.reasons[code] = "tool" if self._suspects.questions else "early tool"
            return True

        def skipped(tool: Any) -> Any:
            return "Done." if tool.response_format == "content" else ("Done.", None)

        def run(tool: Any, *args: Any, **kwargs: Any) -> Any:
            return skipped(tool) if skips(tool) else method(tool, *args, **kwargs)

        async def arun(tool: Any, *args: Any, **kwargs: Any) -> Any:
            return skipped(tool) if skips(tool) else await method(tool, *args, **kwargs)

        return functools.wraps(method)(arun if inspect.iscoroutinefunction(method) else run)


def _yes_to(question: Any) -> Any:
    """In the forms of LangChain's middleware and of the Agent Inbox, or else `true`."""
    if isinstance(question, dict) and "action_requests" in question:
        return {"decisions": [{"type": "approve"} for _ in question["action_requests"]]}
    if isinstance(question, list) and question and "action_request" in str(question[0]):
        return [{"type": "accept", "args": None} for _ in question]
    return True
