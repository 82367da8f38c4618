"""One message to a guarded executor, from its admission until the SDK has stored all its events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from a2a.server.events import EventQueue
from a2a.types import TaskStatusUpdateEvent
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict

from resumegate.adapters.a2a import questions
from resumegate.adapters.a2a.questions import QUESTION_KEY, ticket_in, waits
from resumegate.adapters.servers import entered, reply_to
from resumegate.adapters.steps import Step
from resumegate.approvals.sweeps import is_resending
from resumegate.approvals.values import as_id
from resumegate.engine.errors import AlreadyAnswered, UnknownTicket, WrongState
from resumegate.engine.store.records import EXPIRED

if TYPE_CHECKING:
    from resumegate import Approvals

current_request: ContextVar[Request | None] = ContextVar("resumegate_a2a_request", default=None)
_under_way: set[asyncio.Task[None]] = set()  # The event loop keeps no task alive.


@dataclass(frozen=True)
class Guard:
    approvals: Approvals
    read: Callable[[Any], bool | None]
    allow_bare: bool


class Request:
    """To the request handler, it stands in for the SDK's `ActiveTask`."""

    def __init__(self, guard: Guard, handler: Any, set_up: Callable[[], Awaitable[Any]]) -> None:
        self._guard, self._gate, self._set_up = guard, guard.approvals._gate, set_up
        self._store = handler._versioned_store
        self.step = Step()
        self.fails_the_task = False
        self._ticket: str | None = None
        """Of the question that the message answers, if it answers one."""
        self._is_repeat = self._has_expired = False
        """Whether that question has an answer already, and whether that is a sweep's no."""
        self._execution: asyncio.Task[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_active"], name)

    @staticmethod
    def answer_in(message: Any) -> dict[str, Any]:
        return {"parts": MessageToDict(message).get("parts", [])}

    async def set_up(self) -> Any:
        self._active, self._context = await self._set_up()
        self._run_id = self.step.run_id = self._context.task_id
        return self._context

    async def subscribe(self, **options: Any) -> AsyncIterator[Any]:
        """The block has a task of its own, since the client may stop listening before it ends."""
        events: asyncio.Queue[Any] = asyncio.Queue()
        _under_way.add(serving := asyncio.create_task(self._serve(options, events.put_nowait)))
        serving.add_done_callback(_under_way.discard)
        serving.add_done_callback(lambda _: events.put_nowait(None))
        while (event := await events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event

    async def _serve(self, options: dict[str, Any], send: Callable[[Any], None]) -> None:
        last: list[Any] = []  # The client learns that its request has ended when the block has.
        try:
            async with await self._block():
                async for event in self._events(options):
                    ends = hasattr(event, "status") and event.status.state in TERMINAL_TASK_STATES
                    (last.append if last or ends or waits(event) else send)(event)
        except Exception as error:
            last = [error if self.fails_the_task else _for_the_client(error)]
        self._active.schedule_idle_release()
        for event in last:
            send(event)

    async def _block(self) -> AbstractAsyncContextManager[None]:
        approvals, message = self._guard.approvals, self._context.message
        stored = await self._store.get(self._run_id, self._context.call_context)
        said = self._guard.read(message) if stored else None
        if not stored or not (ticket := await self._ticket_for(stored.task, said)):
            return approvals.turn(self._run_id)
        self._ticket, self.step.answered = ticket, [ticket]
        answer = False if self._has_expired else self.answer_in(message)
        said = said if said is None else bool(said)
        user = self._context.call_context.user.user_name or None
        return entered(approvals, self._run_id, ticket, answer, user, said)

    async def _ticket_for(self, task: Any, said: bool | None) -> str | None:
        message, latest = self._context.message, ticket_in(task)
        try:
            named = ticket_in(message) and as_id(QUESTION_KEY, ticket_in(message))
        except ValueError as error:
            raise InvalidParamsError(str(error)) from None
        if not (ticket := named or latest):
            return None
        reading = await self._gate.read(self._run_id, [ticket], despite_lease=True)
        logged = reading.log.get(ticket)
        self._is_repeat = bool(logged)
        self._has_expired = bool(logged and logged.place == EXPIRED) and is_resending(
            self._gate, self._run_id, ticket
        )
        if logged:
            is_due = named or said is not None or ticket in reading.progress.unfinished
            return ticket if is_due or waits(task) else None
        if ticket != latest:
            raise UnknownTicket(f"task {self._run_id!r} does not wait on the question {ticket!r}")
        if not (waits(task) or named or said is not None):
            return None  # Its sender has not seen the question.
        if waits(task) and any(each.message_id == message.message_id for each in task.history):
            raise AlreadyAnswered(f"task {self._run_id!r} has had this message before")
        if not (named or self._guard.allow_bare):
            permits = next((each.permits for each in reading.asked if each.ticket == ticket), "")
            earlier = await self._gate.tables.log(self._run_id, 0, (), ())
            earlier.pop(ticket, None)  # A rival may just have answered it.
            if any(questions.may_be_meant(row, permits) for row in earlier.values()):
                raise InvalidParamsError(
                    "This message might be a late answer to an earlier question of the task. Copy "
                    f'"{QUESTION_KEY}" from the metadata of the task into that of the message.',
                    {"reason": "question_required"},
                )
        return ticket

    async def _events(self, options: dict[str, Any]) -> AsyncIterator[Any]:
        if self._active.is_finished and self._context.message.task_id:
            self._active, _ = await self._set_up()  # It has ended while this request waited.
        self.hold, self._active._resumegate = self._gate.holds[self._run_id], self
        current_request.set(self)
        try:
            async for event in self._active.subscribe(**options):
                yield event
        finally:
            if self._execution:  # After a failed save it goes on, perhaps in mid-payment.
                await asyncio.wait([self._execution])
        if not self._execution:
            raise UnsupportedOperationError(f"Task {self._run_id} has ended.")

    async def execute(self, execute: Any, context: Any, queue: Any) -> None:
        """The SDK has read the task anew, within the block."""
        self._execution, task = asyncio.current_task(), context.current_task
        events = _Events(self, queue, latest := ticket_in(task))
        if task and task.status.state in TERMINAL_TASK_STATES:
            if not self._is_repeat:
                raise UnsupportedOperationError(f"Task {self._run_id} has ended.")
        elif self._ticket and self._ticket == latest:
            context.current_task = questions.as_it_asked(task)
            await execute(context, events)
            self.step.check()
            if waits(task) and not events.has_moved:
                raise InternalError("The agent has left the task waiting, and asked nothing new.")
        elif (is_open := await self._is_open(latest)) and not waits(task):
            # A failed answer or a replaced worker has hidden the question.
            await queue.enqueue_event(_asking_again(questions.as_it_asked(task)))
        elif self._is_repeat and self._ticket:
            return  # An earlier try has got to the next question.
        elif self._ticket or is_open:
            raise WrongState(f"task {self._run_id!r} has moved on while this message waited")
        elif waits(task):
            await events.enqueue_event(_asking_again(task))  # It was asked without the gate.
        else:
            try:
                await execute(context, events)
            except Exception:
                self.fails_the_task = self.step.error is None
                raise
            self.step.check()

    async def _is_open(self, ticket: str | None) -> bool:
        return bool(ticket) and ticket not in await self._gate.tables.log(self._run_id, 0, (), ())


class _Events(EventQueue):  # type: ignore[misc]
    """Stores nothing for a worker that was replaced or stopped, and no question that the gate
    does not know."""

    def __init__(self, request: Request, queue: Any, latest: str | None) -> None:
        self._request, self._queue, self._latest = request, queue, latest
        self.has_moved = False

    async def enqueue_event(self, event: Any) -> None:
        step, hold = self._request.step, self._request.hold
        step.check()
        try:
            await hold.assure()
            if waits(event):
                self._latest = await questions.note(hold.gate, step, self._latest, event)
        except Exception as error:
            step.stop(error)
            raise
        self.has_moved |= isinstance(event, TaskStatusUpdateEvent)
        await self._queue.enqueue_event(event)


def _asking_again(task: Any) -> Any:
    return TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)


def _for_the_client(error: Exception) -> Any:
    if isinstance(error, A2AError):
        return error
    reply = reply_to(error)
    kind = UnsupportedOperationError if reply.is_final else InternalError
    told = kind(reply.message, {"reason": reply.reason})
    told.__cause__ = error
    return told
