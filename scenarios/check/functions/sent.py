"""What the client of a run remembers of it. Workers come and go, so it is kept in files."""

import json
from pathlib import Path
from typing import Any


class Sent:
    def __init__(self, folder: Path, run: str) -> None:
        self._answers, self._known = folder / f"{run}.answers", folder / f"{run}.known"

    @property
    def is_known(self) -> bool:
        """Whether the program has ever shown that it has the run."""
        return self._known.exists()

    def note_known(self) -> None:
        self._known.touch()

    def note_answer(self, question: str, answer: Any) -> None:
        with self._answers.open("a") as file:
            file.write(json.dumps([question, answer]) + "\n")

    def latest_answers(self) -> list[tuple[str, Any]]:
        """The distinct answers to the question that was reached last, in the order sent."""
        lines = self._answers.read_text().splitlines() if self._answers.exists() else []
        answers = [tuple(json.loads(line)) for line in dict.fromkeys(lines)]
        questions = list(dict.fromkeys(question for question, _ in answers))
        return [(question, answer) for question, answer in answers if question == questions[-1]]
