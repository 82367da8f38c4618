"""The core's refusals, put into words."""

from __future__ import annotations

from typing import Any

from resumegate.errors import (
    AlreadyAnswered,
    Busy,
    Cancelled,
    InDoubt,
    Refused,
    TicketRequired,
    UnknownTicket,
    WrongState,
)
from resumegate.request import Request
from resumegate.status import Status

_REFUSALS: dict[str, tuple[type[Refused], str]] = {
    "unknown_ticket": (
        UnknownTicket,
        "no question has the ticket {ticket}; the run is {state}, and its open tickets are {open}",
    ),
    "ticket_required": (
        TicketRequired,
        "an answer without a ticket might be meant for another question. Send "
        "Command(resume={{ticket: answer}}); the run is {state}, and its open tickets are {open}",
    ),
    "busy": (Busy, "another worker is running it. Try again later"),
    "in_doubt": (
        InDoubt,
        "{doubts} may or may not have had its effect. Find out, then call retry, resolve or cancel",
    ),
    "cancelled": (Cancelled, "the run was cancelled. New input starts another"),
    "superseded": (
        WrongState,
        "the config names a checkpoint that is no longer the newest. Leave out checkpoint_id to "
        "go on with the run, or call fork to branch off there",
    ),
    "unfinished": (
        WrongState,
        "the run was interrupted, and this {kind} would lose track of what it has done. "
        "Call recover or cancel first",
    ),
    "nothing_to_do": (WrongState, "there is nothing to {kind}: the run is {state}"),
}


def refusal(
    reason: str, request: Request, status: Status, ticket: str = "", accepted: Any = None
) -> Refused:
    where = f"thread {request.thread_id!r}"
    state = status.state.replace("_", " ")
    if reason == "already_answered":
        # The answer stays out of the message, which ends up in logs.
        what = "this fork was already made" if request.fork else f"{ticket} is already answered"
        return AlreadyAnswered(f"{where}: {what}; the run is {state}", status, ticket, accepted)
    doubts = [
        f"once({d.once!r}) in node {d.node!r} (key {d.key})" if d.once else f"node {d.node!r}"
        for d in status.doubts
    ]
    kind, text = _REFUSALS[reason]
    text = text.format(
        ticket=ticket,
        state=state,
        kind=request.kind,
        open=[question.ticket for question in status.questions],
        doubts=" and ".join(doubts),
    )
    return kind(f"{where}: {text}", status)
