"""One run of three functions for `init`: what it asks, and which calls may be its effects."""

import inspect
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from resumebench.scenarios.check.functions import writes
from resumebench.scenarios.check.functions.subject import OwnFunctions
from resumebench.scenarios.check.project import Project
from resumebench.scenarios.check.suspects import MOST_QUESTIONS, Suspects


class _Innermost(Suspects):
    """Suspects the functions that run only after an answer, and call no other of the project's."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self.is_reading = False  # `status` is at work
        self._routine: set[CodeType] = set()

    def called(self, frame: FrameType) -> None:
        if not self.name(code := frame.f_code, frame.f_globals):
            return
        if self.is_reading or not self.questions:
            self._routine.add(code)
            self.reasons.pop(code, None)
        elif code not in self._routine:
            self.reasons.setdefault(code, "called")
        for outer in self.callers(frame)[1:]:
            if self.reasons.get(outer) == "called" and outer != code:
                self.reasons[outer] = "caller"

    def wrote(self) -> None:
        """To replace the function that stores the run would break the program."""
        for code in self.callers(sys._getframe()):
            if code in self.reasons:
                self.reasons[code] = "stores"


class Survey(OwnFunctions):
    def survey(self, run: str, has_input: bool, answers: Sequence[Any]) -> dict[str, Any]:
        self._suspects = suspects = _Innermost(self._project)
        for function in self._functions.values():
            suspects.askers.add(getattr(inspect.unwrap(function), "__code__", None))  # type: ignore[arg-type]
        writes.listen([str(self._home / "folder")], suspects.wrote)
        suspects.watch()
        failure = ""
        try:
            state = self.start(run)
            while state.questions and len(suspects.questions) < MOST_QUESTIONS:
                status, asked = self._status(run), state.questions[0]
                shown = status.questions.get(asked) if status else None
                answer = (
                    answers[min(len(suspects.questions), len(answers) - 1)] if answers else True
                )
                question = {"node": self._project.entry, "text": str(shown), "answer": answer}
                suspects.answering(question, self.seen()["contacts"])
                if asked in (state := self.resume(run, asked, answer)).questions:
                    break
        except (Exception, SystemExit) as error:
            failure = self._error or str(error)
            suspects.failed(error.__cause__ or error)
        return {
            "input": self._options["input"],
            "questions": suspects.questions,
            "candidates": list(suspects.candidates((seen := self.seen())["contacts"])),
            "script": self._surroundings.script,
            "failure": failure,
            **seen,
        }

    def _outcome(self, run_id: str) -> Any:
        self._suspects.is_reading = True
        try:
            return super()._outcome(run_id)
        finally:
            self._suspects.is_reading = False
