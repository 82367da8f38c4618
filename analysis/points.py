"""A named place in a request, where a worker can be paused, killed or made to raise."""

import re
from typing import Literal, NamedTuple, cast

Side = Literal["before", "after"]


class Point(NamedTuple):
    """Workers, histories and users know it by its text, such as "before put #2"."""

    side: Side | None  # of a step's effect or a store operation; None for a single instant
    name: str
    passage: int = 1  # how many times the request has come here, this time included

    def __str__(self) -> str:
        text = f"{self.side} {self.name}" if self.side else self.name
        return f"{text} #{self.passage}" if self.passage > 1 else text

    @classmethod
    def parse(cls, text: str) -> "Point":
        found = re.fullmatch(r"(?s)(?:(before|after) )?(.*?)(?: #([2-9]|[1-9][0-9]+))?", text)
        assert found  # any text is at least a name
        return cls(cast(Side | None, found[1]), found[2], int(found[3] or 1))
