"""For a guard that faces a client: how an answer is let in, and what the client is told."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from resumegate.engine import errors
from resumegate.engine.backoff import Backoff
from resumegate.engine.failures import describe

if TYPE_CHECKING:
    from resumegate import Approvals

logger = logging.getLogger("resumegate")


@asynccontextmanager
async def entered(
    approvals: Approvals, run_id: str, ticket: str, answer: Any, by: Any, is_yes: bool | None
) -> AsyncIterator[None]:
    """The block of an answer. No error gives back a yes or a no, since its sender may be gone.

    The same answer waits for the worker that has it. That one may be dead, and a client that
    heard "already answered" would never send it again.
    """
    gate = approvals._gate
    backoff = Backoff(gate.store, gate.settings.wait_s)
    async with AsyncExitStack() as stack:
        while True:
            block = approvals.answer(run_id, ticket, answer, by=by, permits=is_yes)
            try:
                await stack.enter_async_context(block)
                break
            except errors.AlreadyAnswered as error:
                if error.state != "running" or gate.values.changes(error.answer, answer):
                    raise
            while (await gate.read(run_id)).leased:
                if not await backoff.allows_another(waiting=True):
                    raise errors.Busy(f"run {run_id!r}: another worker has this answer")
        if is_yes is not None:
            block.keep_answer()
        yield


class Reply(NamedTuple):
    reason: str
    message: str
    is_final: bool
    """Whether the request is at fault, so that sending it again cannot help."""


_REPLIES = {
    errors.AlreadyAnswered: Reply("already_answered", "This question is already answered.", True),
    errors.Expired: Reply("expired", "The time to answer this question has run out.", True),
    errors.Cancelled: Reply("cancelled", "This question was cancelled.", True),
    errors.UnknownTicket: Reply("unknown_question", "The server knows no such question.", True),
    errors.NotPermitted: Reply("not_permitted", "No confirmation permits this call.", True),
    errors.WrongState: Reply("conflict", "This request conflicts with an earlier one.", True),
    errors.Busy: Reply("busy", "An earlier request is under way. Send this one again.", False),
    errors.InDoubt: Reply(
        "in_doubt",
        "The call may or may not have had its effect. Do not start it anew: an operator must find "
        "out, and then this same request can be sent again.",
        False,
    ),
}
_FAILED = Reply(
    "failed", "The request failed, perhaps after its effect. Send this same request again.", False
)


def reply_to(error: Exception) -> Reply:
    """The gate's own message is for operators, so it goes to the log."""
    reply = next((_REPLIES[kind] for kind in type(error).__mro__ if kind in _REPLIES), _FAILED)
    level = logging.INFO if isinstance(error, errors.AlreadyAnswered) else logging.WARNING
    logger.log(level, "a request was stopped: %s", describe(error))
    return reply
