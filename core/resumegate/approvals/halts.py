"""How an adapter stops a framework that catches every error of a tool."""

from __future__ import annotations

from resumegate.engine.failures import describe


class Halt(BaseException):
    """Carries `error` out of a framework, whose handlers would show any Exception to the model as
    the tool's result. The `answer` block that it leaves raises `error` in its place."""

    def __init__(self, error: Exception) -> None:
        super().__init__(describe(error))
        self.error = error


def halted_by(raised: BaseException | None) -> Exception | None:
    """The error of a Halt, which a task group may have wrapped."""
    if isinstance(raised, Halt):
        return raised.error
    members = getattr(raised, "exceptions", ())
    return next(filter(None, map(halted_by, members)), None) if type(members) is tuple else None
