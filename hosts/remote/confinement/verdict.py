"""What the agent makes of a call."""

from typing import Literal, NamedTuple

Kind = Literal["host", "file", "process"]


class Verdict(NamedTuple):
    error: int | None = None  # with which the call fails, instead of being made
    kind: Kind = "host"
    name: str = ""  # what it reached for, if the user is to be told


ALLOWED = Verdict()
