"""A gate with a known answer: the first answer to a run goes in, and no other."""

import contextlib
from pathlib import Path

from resumebench.scenarios.subjects.interface import Refusal


class FirstOnly:
    def __init__(self, setup):
        self.address = setup.address

    @contextlib.contextmanager
    def answer(self, run, question, answer):
        try:
            Path(f"{self.address}.{run}.claim").touch(exist_ok=False)
        except FileExistsError:
            raise Refusal("answered") from None
        yield


def open(setup):
    return FirstOnly(setup)
