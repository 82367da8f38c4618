"""A gate for LangGraph approvals: one answer, one effect, and no dead end."""

from resumegate.app import Gated, gated
from resumegate.effects import aonce, once
from resumegate.errors import (
    AlreadyAnswered,
    Busy,
    Cancelled,
    InDoubt,
    InvalidState,
    LeaseLost,
    Refused,
    TicketRequired,
    UnknownTicket,
    Unsupported,
    WrongState,
)
from resumegate.status import Doubt, LogEntry, Question, State, Status

__version__ = "0.1.0"

__all__ = [
    "AlreadyAnswered",
    "Busy",
    "Cancelled",
    "Doubt",
    "Gated",
    "InDoubt",
    "InvalidState",
    "LeaseLost",
    "LogEntry",
    "Question",
    "Refused",
    "State",
    "Status",
    "TicketRequired",
    "UnknownTicket",
    "Unsupported",
    "WrongState",
    "aonce",
    "gated",
    "once",
]
