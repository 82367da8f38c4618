"""Watches the user's own functions in a run for `init`, and says which may be its effects."""

import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

from resumebench.scenarios.check.project import Project, is_users, original

MOST_QUESTIONS = 20
# A stub is not counted, so a payment above its question must not be taken for one.
_READS = re.compile(r"_*a?(get|fetch|look|search|read|list|find|query|retrieve|embed)(up)?(_|$)")
_OURS = ("resumegate", "resumebench")


class Suspects:
    """A subclass notes its reasons in `called`. Each is a key of the orchestrator's REASONS."""

    def __init__(self, project: Project) -> None:
        self.questions: list[dict[str, Any]] = []  # those that have been answered
        self.names: dict[CodeType, str] = {}  # what --effect would call each
        self.reasons: dict[CodeType, str] = {}
        self.askers: set[CodeType] = set()  # to replace one would replace its question
        self._project, self._roots = project, [original(path) for path in project.paths]
        self._own_files: dict[str, bool] = {}
        self._early: Sequence[Mapping[str, Any]] | None = None

    def watch(self) -> None:
        """On this thread, and on those that start later."""
        threading.setprofile(self.profile)
        sys.setprofile(self.profile)

    def profile(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            self.called(frame)

    def called(self, frame: FrameType) -> None:
        raise NotImplementedError

    def name(self, code: CodeType, namespace: Mapping[str, Any]) -> bool:
        """Note what --effect would call it, if it is the project's own and can be named."""
        if code in self.names or not self._is_own(code.co_filename):
            return code in self.names
        module, path = str(namespace.get("__name__")), getattr(code, "co_qualname", code.co_name)
        if "<" not in path and "__" not in path and module.partition(".")[0] not in _OURS:
            entry = self._project.entry
            self.names[code] = f"{entry if module.startswith('checked_') else module}:{path}"
        return code in self.names

    def callers(self, frame: FrameType) -> list[CodeType]:
        """The named functions on its stack, from itself outwards."""
        return [f.f_code for f, _ in traceback.walk_stack(frame) if f.f_code in self.names]

    def answering(self, question: dict[str, Any], contacts: Sequence[Mapping[str, Any]]) -> None:
        self._early = contacts if self._early is None else self._early
        self.questions.append(question)

    def failed(self, error: BaseException) -> None:
        frames = traceback.walk_tb(error.__traceback__)
        own = [frame.f_code for frame, _ in frames if frame.f_code in self.names]
        if own[1:] or (own and self.questions):  # a lone function's error is one of the input
            self.reasons[own[-1]] = "raised"

    def candidates(self, contacts: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        early = contacts if self._early is None else self._early
        by_line = {
            c["line"]: "writes" if c["kind"] != "host" else "early" if c in early else "connects"
            for c in contacts
        }
        guarded = " ".join(question["text"] for question in self.questions)
        for code, name in list(self.names.items()):
            reason = self.reasons.get(code)
            if reason == "tool" and code.co_name not in guarded:
                reason = "unasked tool"
            places = (self._project.place(code.co_filename, line) for *_, line in code.co_lines())
            lines = [place for place in places if place in by_line]
            reason = by_line[lines[0]] if lines else reason
            reason = "reads" if reason == "early" and _READS.match(code.co_name) else reason
            if reason and code not in self.askers:
                yield {"reference": name, "reason": reason, "lines": lines}

    def _is_own(self, file: str) -> bool:
        """A library that is installed from a folder of its own lies outside the project."""
        if file not in self._own_files:
            inside = is_users(file) and any(map(original(file).is_relative_to, self._roots))
            self._own_files[file] = inside
        return self._own_files[file]
