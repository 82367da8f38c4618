"""A client that the user wrote, for what templates cannot say."""

import runpy
import symtable
import traceback
from pathlib import Path
from typing import Any

import httpx

from resumebench.errors import BadInput
from resumebench.scenarios.service.clients.protocol import Run, Seen, open_questions
from resumebench.scenarios.service.web import ServiceError, Unreadable
from resumebench.scenarios.subjects.interface import Refusal
from resumebench.secrets import redact

_NEEDED = {
    "start": "http, run",
    "answer": "http, run, question, answer",
    "status": "http, run",
}


def defines(path: Path, function: str) -> bool:
    """Told without running the file. One that cannot be read is reported when it is loaded."""
    try:
        names = symtable.symtable(path.read_text(), str(path), "exec").get_identifiers()
    except (OSError, SyntaxError, ValueError):
        return False
    return function in names


class PythonFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._functions = runpy.run_path(str(path))
        except (Exception, SystemExit) as error:
            raise BadInput(f"{path} cannot be loaded: {self._shown(error)}") from None
        for name, arguments in _NEEDED.items():
            if not callable(self._functions.get(name)):
                raise BadInput(f"{path} needs a function {name}({arguments}).")

    def start(self, http: httpx.Client, run: Run) -> Seen:
        return self._call("start", http, run)

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        return self._call("answer", http, run, question, answer)

    def status(self, http: httpx.Client, run: Run) -> Seen:
        return self._call("status", http, run)

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        return self._call("recover", http, run) if "recover" in self._functions else None

    def message(self, http: httpx.Client, run: Run) -> Seen:
        return self._call("message", http, run)

    def _call(self, name: str, *arguments: Any) -> Seen:
        try:
            result = self._functions[name](*arguments)
        except (Refusal, ServiceError, BadInput):
            raise
        except Exception as error:
            raise Unreadable(f"{name} in {self._path} failed: {self._shown(error)}") from None
        said = {} if result is None else result
        if not (
            isinstance(said, dict)
            and said.keys() <= {"question", "finished", "unknown", "in_doubt", "shown"}
            and all(isinstance(said.get(key), bool | None) for key in ("finished", "in_doubt"))
        ):
            raise Unreadable(
                f"{name} in {self._path} must return None, or a dict such as "
                f'{{"question": "q1", "finished": False}}, not {redact(repr(result))[:200]}.'
            )
        return Seen(
            open_questions(said.get("question")),
            bool(said.get("finished")),
            bool(said.get("unknown")),
            why=lambda: redact(f"{name} in {self._path} returned {result!r}."),
            in_doubt=bool(said.get("in_doubt")),
            shown=said.get("shown"),
        )

    def _shown(self, error: BaseException) -> str:
        """No line of source is shown, since it may hold a password."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(self._path)]
        return redact(
            f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")
        )
