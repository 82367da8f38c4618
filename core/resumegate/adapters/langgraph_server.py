"""LangGraph under a server that supplies the checkpointer: `ask` and `@effect(approvals)`.

The server resumes the graph, so no `answer` block can go around that, and two requests may both run
a node. Here they meet at the gate: the first answer stands, and only one makes the call.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from resumegate.adapters import require
from resumegate.adapters.effects import F, decorator
from resumegate.approvals.halts import Halt
from resumegate.approvals.values import are_equal, as_json
from resumegate.engine.errors import AlreadyAnswered, Refused, Unsupported
from resumegate.engine.fingerprints import key_of

with require("langgraph", "1.3.6"):
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp
    from langgraph.types import interrupt

if TYPE_CHECKING:
    from resumegate import Approvals


class Stopped(Refused, GraphBubbleUp):
    """The run must not go on, for the reason in `__cause__`. Tool nodes let this kind through."""


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a thread. See `effects.decorator` for the options."""
    return decorator(approvals if callable(approvals) else _OnThread(approvals), _stop, **options)


def ask(approvals: Approvals, question: Any) -> Any:
    """As `interrupt`, but a request that brings another answer than the first is stopped."""
    answer = interrupt(question)
    with _if_it_agrees(answer), approvals.answer(_thread_id(), _id_of(question), answer):
        pass
    return answer


async def aask(approvals: Approvals, question: Any) -> Any:
    answer = interrupt(question)
    with _if_it_agrees(answer):
        async with approvals.answer(_thread_id(), _id_of(question), answer):
            pass
    return answer


@contextmanager
def _if_it_agrees(answer: Any) -> Iterator[None]:
    """The same answer again goes on, since the server may not have stored the node's result."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, AlreadyAnswered) and are_equal(error.answer, answer)):
            _stop(Halt(error))


def _id_of(question: Any) -> str:
    """LangGraph's own ids differ between the branches that a race leaves. These parts do not."""
    metadata = get_config()["metadata"]
    place = metadata["langgraph_step"], metadata["langgraph_node"]
    return key_of(json.dumps([*place, as_json(question, strict=True)], sort_keys=True))


def _thread_id() -> str:
    if (thread_id := get_config().get("configurable", {}).get("thread_id")) is None:
        raise Unsupported("the gate needs a thread, and this run has none")
    return str(thread_id)


def _stop(halt: Halt) -> NoReturn:
    raise Stopped(str(halt), getattr(halt.error, "status", None)) from halt.error


class _OnThread:
    """Names the run, which elsewhere is that of the enclosing block."""

    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals

    def once(self, _: None, *args: Any, **terms: Any) -> Any:
        return self._approvals.once(_thread_id(), *args, **terms)

    async def aonce(self, _: None, *args: Any, **terms: Any) -> Any:
        return await self._approvals.aonce(_thread_id(), *args, **terms)
