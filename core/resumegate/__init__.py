"""A gate for approvals in agent workflows: one answer, one effect, and no dead end."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resumegate.approvals import Approvals
from resumegate.engine.calls.current import CallInProgress, current_call
from resumegate.engine.errors import (
    AlreadyAnswered,
    Busy,
    Cancelled,
    Expired,
    InDoubt,
    InvalidAnswer,
    InvalidState,
    LeaseLost,
    NotPermitted,
    OtherGraph,
    Refused,
    TicketRequired,
    UnknownTicket,
    Unsupported,
    WrongState,
)
from resumegate.engine.operating.lookups import Lookup
from resumegate.engine.status import (
    Doubt,
    Event,
    LogEntry,
    LoggedCall,
    Pending,
    Question,
    State,
    Status,
)
from resumegate.engine.store.schema import ddl
from resumegate.engine.values import Pruned

if TYPE_CHECKING:
    from resumegate.langgraph.app import Gated
    from resumegate.langgraph.asking import ask
    from resumegate.langgraph.effects import aonce, once
    from resumegate.langgraph.gating import gated

__version__ = "0.2.0"

__all__ = [
    "AlreadyAnswered",
    "Approvals",
    "Busy",
    "CallInProgress",
    "Cancelled",
    "Doubt",
    "Event",
    "Expired",
    "Gated",
    "InDoubt",
    "InvalidAnswer",
    "InvalidState",
    "LeaseLost",
    "LogEntry",
    "LoggedCall",
    "Lookup",
    "NotPermitted",
    "OtherGraph",
    "Pending",
    "Pruned",
    "Question",
    "Refused",
    "State",
    "Status",
    "TicketRequired",
    "UnknownTicket",
    "Unsupported",
    "WrongState",
    "aonce",
    "ask",
    "current_call",
    "ddl",
    "gated",
    "once",
]

# Imported on first use, so that the rest works without LangGraph.
_NEED_LANGGRAPH = {
    "Gated": "resumegate.langgraph.app",
    "gated": "resumegate.langgraph.gating",
    "aonce": "resumegate.langgraph.effects",
    "ask": "resumegate.langgraph.asking",
    "once": "resumegate.langgraph.effects",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _NEED_LANGGRAPH:
            raise AttributeError(f"module 'resumegate' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_NEED_LANGGRAPH[name]), name)
        return value
