"""The core's refusals, put into words."""

from __future__ import annotations

from typing import Any

from resumegate.engine.errors import (
    AlreadyAnswered,
    Busy,
    Cancelled,
    Expired,
    InDoubt,
    OtherGraph,
    Refused,
    TicketRequired,
    UnknownTicket,
    WrongState,
    upgrade_step,
)
from resumegate.engine.status import Status

_REFUSALS: dict[str, tuple[type[Refused], str]] = {
    "unknown_ticket": (
        UnknownTicket,
        "no question has the ticket {ticket}; the run is {state}, and its open tickets are {open}",
    ),
    "ticket_required": (
        TicketRequired,
        "an answer without a ticket might be meant for another question, and a bare dict for a "
        "mangled ticket. Send Command(resume={{ticket: answer}}), with True for a breakpoint; the "
        "run is {state}, and its open tickets are {open}" + upgrade_step("Tickets"),
    ),
    "expired": (Expired, "the time to answer {ticket} has run out"),
    "other_code": (
        OtherGraph,
        "this graph cannot continue the run: {error}. Use the code that started it, or cancel",
    ),
    "acted": (
        WrongState,
        "an effect may have begun after the answer to {ticket}, so it cannot be withdrawn. Go on "
        "with recover, retry or resolve, or cancel the run",
    ),
    "busy": (Busy, "another worker is running it. Try again later"),
    "in_doubt": (
        InDoubt,
        "{doubts} may or may not have had its effect. Find out, then call retry, resolve or cancel",
    ),
    "cancelled": (Cancelled, "the run was cancelled"),
    "superseded": (
        WrongState,
        "the config names a checkpoint that is no longer the newest. Leave out checkpoint_id to "
        "go on with the run, or call fork to branch off there",
    ),
    "unfinished": (
        WrongState,
        "the run was interrupted, and {what} would drop an accepted answer, or lose track of what "
        "the run has done. Recover it or cancel it first" + upgrade_step("New messages"),
    ),
    "nothing_to_do": (WrongState, "there is nothing to {kind}: the run is {state}"),
}


def refusal(
    reason: str, kind: str, thread_id: str, status: Status, ticket: str = "", accepted: Any = None
) -> Refused:
    where = f"thread {thread_id!r}"
    state = status.state.replace("_", " ")
    if reason == "already_answered":
        # The answer stays out of the message, which ends up in logs.
        what = "this fork was already made" if kind == "fork" else f"{ticket} is already answered"
        return AlreadyAnswered(f"{where}: {what}; the run is {state}", status, ticket, accepted)
    refused, text = _REFUSALS[reason]
    text = text.format(
        ticket=ticket,
        state=state,
        kind=kind,
        what="new input" if kind == "start" else f"this {kind}",
        error=status.error,
        open=[question.ticket for question in status.questions],
        doubts=" and ".join(doubt.in_words() for doubt in status.doubts),
    )
    return refused(f"{where}: {text}", status)
