"""An A2A executor: `guard(executor, approvals)`, and `@effect(approvals)` on what it pays with.

A task is a run, each `input-required` status is a question, and the next message answers it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from resumegate.adapters import around, require
from resumegate.adapters.effects import F, Framework, decorator
from resumegate.adapters.effects import permit as permit
from resumegate.adapters.steps import read_answer
from resumegate.approvals.decisions import Permitted
from resumegate.engine.errors import Unsupported, WrongState

with require("a2a-sdk", "1.4.1") as has:
    from a2a.server.agent_execution.active_task import ActiveTask, EventConsumer
    from a2a.server.context import ServerCallContext
    from a2a.server.request_handlers.default_request_handler_v2 import DefaultRequestHandlerV2
    from a2a.types import Message, Role, SendMessageRequest
    from a2a.utils.constants import TERMINAL_TASK_STATES
    from google.protobuf.json_format import ParseDict

    from resumegate.adapters.a2a.questions import QUESTION_KEY as QUESTION_KEY
    from resumegate.adapters.a2a.requests import Guard, Request, current_request

    has(DefaultRequestHandlerV2, "_setup_active_task", "on_cancel_task")
    has(EventConsumer, "_process_event_inner", "_write_failed_status")
    has(ActiveTask, "subscribe", "is_finished", "schedule_idle_release")

if TYPE_CHECKING:
    from resumegate import Approvals

_with_effects: set[Any] = set()


def effect(approvals: Approvals, **options: Any) -> Callable[[F], F]:
    """The function happens once in a task. See `effects.decorator` for the options."""
    framework = Framework(lambda: request.step if (request := current_request.get()) else None)
    decorate = decorator(approvals, framework, **options)
    _with_effects.add(approvals._gate.address)
    return decorate


def next_question(permits: Permitted, *, expires_s: float | None = None) -> None:
    """Before `requires_input`: the calls that a yes permits, and how long it can be given."""
    _within_a_request().step.set_terms(permits, expires_s)


def guard(
    executor: Any,
    approvals: Approvals,
    *,
    is_yes: Callable[[Any], bool | None] | None = None,
    allow_bare: bool = False,
) -> None:
    """Let one message of a task at a time reach the executor, and one answer for each question.

    Args:
        is_yes: Reads an answer's `Message`: True, False, or None if it is neither.
        allow_bare: Whether a message that names no question may answer one after a yes or a no.
    """
    if isinstance(executor, type) or not hasattr(executor, "execute"):
        raise TypeError("guard takes an instance of your AgentExecutor")
    if _guard_of(executor):
        raise ValueError("this executor is already guarded")
    execute = executor.execute

    async def guarded(context: Any, event_queue: Any) -> None:
        await _within_a_request().execute(execute, context, event_queue)

    executor.execute = guarded
    executor._resumegate = Guard(approvals, is_yes or _read, allow_bare)


async def resend(handler: Any, task_id: str, ticket: str, answer: Any, context: Any = None) -> None:
    """For a sweep: `approvals.asweep(functools.partial(resend, handler))`.

    Args:
        context: The `ServerCallContext` of the task's owner, if your store tells users apart.
    """
    if (guarded := _guard_of(handler.agent_executor)) is None:
        raise Unsupported("resend takes a request handler whose executor is guarded")
    context = context or ServerCallContext()
    stored = await handler._versioned_store.get(task_id, context)
    if stored and stored.task.status.state in TERMINAL_TASK_STATES:
        async with guarded.approvals.answer(task_id, ticket, answer):
            return
    message = Message(message_id=uuid4().hex, role=Role.ROLE_USER, task_id=task_id)
    message.metadata[QUESTION_KEY] = ticket
    # A question that has expired is answered with False.
    ParseDict({"parts": [{"text": "no"}]} if answer is False else answer, message)
    await handler.on_message_send(SendMessageRequest(message=message), context)


def _read(message: Any) -> bool | None:
    [part, *others] = Request.answer_in(message)["parts"] or [{}]
    said = None if others else read_answer(part.get("text", part.get("data")))
    return said if isinstance(said, bool) else None


def _guard_of(executor: Any) -> Guard | None:
    return getattr(executor, "_resumegate", None)


def _within_a_request() -> Request:
    if (request := current_request.get()) is None:
        raise Unsupported(
            "this code runs outside a guarded request. Give the executor that you have passed to "
            "guard(...) straight to the SDK's DefaultRequestHandler"
        )
    return request


@around(DefaultRequestHandlerV2, "_setup_active_task")
async def _set_up(set_up: Any, handler: Any, params: Any, call_context: Any) -> Any:
    """The gate refuses here, because the SDK fails a task whose executor raises."""
    if (guarded := _guard_of(handler.agent_executor)) is None:
        return await set_up(handler, params, call_context)
    if guarded.approvals._gate.address not in _with_effects:
        raise Unsupported(
            "the guard runs the executor again after a crash, and no function is under "
            "@effect(approvals). Put that on each one whose effect must not be repeated"
        )
    request = Request(guarded, handler, lambda: set_up(handler, params, call_context))
    return request, await request.set_up()


@around(DefaultRequestHandlerV2, "on_cancel_task")
async def _cancel(cancel: Any, handler: Any, *args: Any, **more: Any) -> Any:
    task = await cancel(handler, *args, **more)
    if task and (guarded := _guard_of(handler.agent_executor)):
        with suppress(WrongState):  # The gate has nothing open.
            await guarded.approvals.acancel(task.id)
    return task


@around(EventConsumer, "_process_event_inner")
async def _store(store: Any, consumer: Any, event: Any) -> Any:
    """After a conflict of versions the SDK comes here again, to store the event over a rival's."""
    request = getattr(consumer.active_task, "_resumegate", None)
    if request and hasattr(event, "context_id") and not request.hold.has_ended:
        await request.hold.before_a_save()
    return await store(consumer, event)


@around(EventConsumer, "_write_failed_status")
async def _fail(fail: Any, consumer: Any) -> Any:
    """A failed task takes no message again, so an accepted answer could never be carried out."""
    request = getattr(consumer.active_task, "_resumegate", None)
    return None if request and not request.fails_the_task else await fail(consumer)
