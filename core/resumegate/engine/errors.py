"""The gate's refusals."""

from __future__ import annotations

from typing import Any

from resumegate.engine.status import Doubt, State, Status


def upgrade_step(title: str) -> str:
    """Ends a message that a program for an earlier release may get."""
    return f' (see "{title}" in CHANGELOG.md)'


# A RuntimeError, because LangGraph's default retry policy does not retry those.
class Refused(RuntimeError):
    """The gate said no. `status` is the run as the gate saw it, if it looked."""

    def __init__(self, message: str, status: Status | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def state(self) -> State | None:
        return self.status.state if self.status else None


class AlreadyAnswered(Refused):
    """The question has its answer, `answer`. This request changed nothing."""

    def __init__(
        self, message: str, status: Status | None = None, ticket: str = "", answer: Any = None
    ) -> None:
        super().__init__(message, status)
        self.ticket = ticket
        self.answer = answer


class Expired(Refused):
    """The question's time ran out. A late answer gets this, and so does the `ask` that asked."""


class InvalidAnswer(Refused):
    """The answer is not of the type that its question takes. The question is still open."""


class NotPermitted(Refused):
    """No yes permits this call, so it was not made. `rejected`: its question got a no."""

    def __init__(self, message: str, status: Status | None = None, rejected: bool = False) -> None:
        super().__init__(message, status)
        self.rejected = rejected


class UnknownTicket(Refused):
    """No stored question of this thread has that ticket."""


class TicketRequired(Refused):
    """An answer without a ticket might have been meant for another question."""


class Busy(Refused):
    """Another worker holds the thread. Try again later."""


class LeaseLost(Refused):
    """This worker was replaced, or the run was cancelled. It may store nothing more."""


class InDoubt(Refused):
    """Going on might repeat an effect. An operator must retry, resolve or cancel."""

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        return self.status.doubts if self.status else ()


class Cancelled(Refused):
    """The run was cancelled. New input starts another."""


class WrongState(Refused):
    """The call does not apply to the run as it now is."""


class OtherGraph(WrongState):
    """The run belongs to another graph, or stopped at a node that this code does not have."""


class InvalidState(Refused):
    """A write would break the state's schema, and was not stored."""


class Unsupported(TypeError):
    """The gate cannot protect this graph, saver, connection or version."""
