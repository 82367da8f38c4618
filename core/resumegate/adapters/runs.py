"""One run of an agent: the guards that it is under, and how it is stopped.

An adapter has hooks at three depths. Around the run, `Run.bounds` makes an ordinary error of a
`Halt`. Around the framework's handling of a tool call, `Run.calling` says which call it is. Around
the tool itself, `through` or `athrough` puts that call through the gate.
"""

from __future__ import annotations

import asyncio
import itertools
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from resumegate.adapters.attempts import TOOL, current_attempt, left_in_doubt
from resumegate.adapters.tools import Call, GuardedTools, as_json, shown_of
from resumegate.approvals.gate import UNNAMED
from resumegate.approvals.halts import Halt, halted_by
from resumegate.approvals.holds import live_holds
from resumegate.engine.calls.current import current_call
from resumegate.engine.errors import Refused, Unsupported, upgrade_step

_MARK = "_resumegate_guards"
_END = object()
_IF_READ_ONLY = (
    f". If the tool never has an effect, name it in read_only{upgrade_step('Read-only tools')}"
)

_run: ContextVar[Run | None] = ContextVar("resumegate_run", default=None)
_step: ContextVar[_Step | None] = ContextVar("resumegate_step", default=None)


def mark(thing: Any, *guards: GuardedTools) -> None:
    """Put an agent or a tool under guards. One replaces an earlier guard with the same names."""
    replaced = {each.mentioned for each in guards}
    kept = (each for each in guards_of(thing) if each.mentioned not in replaced)
    vars(thing)[_MARK] = (*kept, *guards)


def guards_of(thing: Any) -> tuple[GuardedTools, ...]:
    found: tuple[GuardedTools, ...] = getattr(thing, "__dict__", {}).get(_MARK, ())
    return found


def guard_for(name: str, guards: Sequence[GuardedTools]) -> GuardedTools | None:
    """Of several guards on one agent, the last that mentions the tool, or else the last."""
    mentioning = [each for each in guards if name in each.mentioned]
    return next(reversed(mentioning or guards), None)


@contextmanager
def noting_failure(*saved: str) -> Iterator[None]:
    """Around a save whose error may be hidden. The block raises it, unless a later one succeeds."""
    failure = None
    try:
        yield
    except NotImplementedError:  # The store has no such write.
        raise
    except Exception as error:
        failure = error
        raise
    finally:
        for hold, what in itertools.product(live_holds(), saved):
            hold.note_failure(what, failure)


def _has_displaced_a_cancellation(raised: BaseException) -> bool:
    """A cancelled framework may meet the `Halt` as it cleans up. Python 3.10 cannot tell."""
    if not isinstance(raised.__context__, asyncio.CancelledError):
        return False
    with suppress(RuntimeError, AttributeError):
        return bool(asyncio.current_task().cancelling())  # type: ignore[union-attr]
    return False


class Run:
    """An agent without a guard that runs within another's run is under the other's guard."""

    def __init__(self, framework: str, guards: Sequence[GuardedTools], run_id: Any = None) -> None:
        self.framework, self.parent = framework, Run.current(framework)
        self.guards: Sequence[GuardedTools] = guards or (self.parent.guards if self.parent else ())
        self.id: str = self.parent.id if self.parent else str(run_id or UNNAMED + uuid.uuid4().hex)
        self.is_part_of_a_call = bool(self.parent and not guards and current_call())
        """A guarded tool runs it. That tool has its own yes, and answers this run's questions."""
        self.noted: set[str] = self.parent.noted if self.parent else set()
        """The questions that the gate has been told of, and that have had no answer since."""
        self.proposals: dict[str | None, str] = {}
        self.notes: dict[Any, Any] = {}
        """For the adapter."""
        self.halt: Halt | None = None
        self.has_ended = False

    @staticmethod
    def current(framework: str) -> Run | None:
        run = _run.get()
        return run if run and run.framework == framework and not run.has_ended else None

    def lineage(self) -> Iterator[Run]:
        yield self
        yield from self.parent.lineage() if self.parent else ()

    def proposed(self, call_ids: Iterable[str | None]) -> None:
        """The model has just proposed these calls, so the run has not been parked on them."""
        self.proposals |= dict.fromkeys(call_ids, uuid.uuid4().hex)

    def stop(self, error: Exception) -> Halt:
        """From now on no tool of this run begins, nor of a run that it is part of."""
        for run in self.lineage():
            run.halt = run.halt or Halt(error)
        assert self.halt
        return self.halt

    def check(self) -> None:
        for run in self.lineage():
            if run.halt:
                raise run.halt

    @contextmanager
    def bounds(self) -> Iterator[None]:
        """Around all that the framework does for this run, or around one step of its stream."""
        resets = _run.set(self), _step.set(None), current_attempt.set(None)
        try:
            yield
        except BaseException as raised:
            # A framework may have wrapped the error that stopped it in one of its own.
            error = halted_by(raised) or (isinstance(raised, Exception) and halted_by(self.halt))
            if not error or error is raised:
                raise
            if _has_displaced_a_cancellation(raised):
                raise asyncio.CancelledError from error
        else:
            error = halted_by(self.halt)
        finally:
            for reset in resets:
                reset.var.reset(reset)  # type: ignore[arg-type]
        if error:
            raise error from error.__cause__

    async def whole(self, work: Callable[[], Awaitable[Any]], *, ends_run: bool = True) -> Any:
        try:
            with self.bounds():
                return await work()
        finally:
            self.has_ended = ends_run

    async def stream(self, events: Any, *, ends_run: bool = True) -> AsyncIterator[Any]:
        """The consumer's own code runs between the steps, and is no part of the run."""
        try:
            while True:
                with self.bounds():
                    event = await anext(events, _END)
                if event is _END:
                    return
                yield event
        finally:
            self.has_ended = ends_run
            await events.aclose()

    def events(self, events: Any) -> Iterator[Any]:
        try:
            while True:
                with self.bounds():
                    event = next(events, _END)
                if event is _END:
                    return
                yield event
        finally:
            self.has_ended = True
            events.close()

    def note_ending(self, name: Any, error: Exception | None) -> None:
        """For an error that the framework may make an event of. The block raises it, unless a later
        run of that name ends well."""
        for hold in () if self.parent else live_holds():
            hold.note_failure(f"run {name}", error if hold.answers or hold.has_acted() else None)

    def refuse(self, name: str, why: str) -> None:
        """Stop the run for a tool that cannot be guarded, unless it is named in `read_only`."""
        try:
            if guard := guard_for(name, self.guards):
                guard.refuse(name, why)
        except Unsupported as error:
            self.stop(error)
            raise

    @contextmanager
    def calling(self, call: Call | None, guards: Sequence[GuardedTools] = ()) -> Iterator[bool]:
        """Says whether the call is guarded. None is for a tool of the framework's own that only
        steers the run, or runs another agent."""
        self.check()
        step, guard = None, call and guard_for(call.name, guards or self.guards)
        if call and guard and guard.guards(call.name):
            needs_approval = call.needs_approval and not self.is_part_of_a_call
            proposal = call.proposal or self.proposals.get(call.id)
            call = replace(call, needs_approval=needs_approval, run_id=self.id, proposal=proposal)
            step = _Step(self, guard, call)
        resets = _step.set(step), current_attempt.set(None)
        try:
            yield step is not None
        except Exception:
            self.check()
            raise
        finally:
            for reset in resets:
                reset.var.reset(reset)  # type: ignore[arg-type]
        self.check()  # A subagent's stop, or a timeout, may have been made into the tool's result.

    async def is_permitted(self, call: Call, guards: Sequence[GuardedTools] = ()) -> bool:
        """For a tool that only runs an agent. It uses up its yes, but its calls are the agent's."""
        with self.calling(call, guards):
            if not ((step := _step.get()) and step.call.needs_approval):
                return True
            with step.stopping():
                return await step.guard.use_permit(step.call)

    async def park(
        self,
        question_id: str,
        calls: Sequence[Call],
        shown: Any = None,
        guards: Sequence[GuardedTools] = (),
    ) -> None:
        """The framework is about to store a question, whose yes permits these calls.

        `shown` is by default those calls. It may be a `Call` too.
        """
        guard = guard_for(calls[0].name if calls else "", guards or self.guards)
        if guard is None or self.is_part_of_a_call or question_id in self.noted:
            return
        shown = shown or (calls[0] if len(calls) == 1 else list(map(shown_of, calls)))
        shown = shown_of(shown) if isinstance(shown, Call) else shown
        await self.assure()
        try:
            await guard.aask(self.id, question_id, shown, calls)
        except Exception as error:  # A question that the gate does not know could not be answered.
            raise self.stop(error) from error
        self.noted.add(question_id)

    async def assure(self) -> None:
        """Before the run is stored, which a worker that has been replaced must not do."""
        for hold in live_holds():
            try:
                await hold.before_a_save()
            except Exception as error:
                raise self.stop(error) from error


@dataclass
class _Step:
    """A call on its way from the framework to its tool."""

    run: Run
    guard: GuardedTools
    call: Call
    key: str | None = None
    """Set once the tool has been entered."""

    def enter(self, make: Callable[[], Any]) -> Any:
        in_progress = current_call()
        self.key = in_progress.key if in_progress else None
        return make()

    @contextmanager
    def stopping(self) -> Iterator[None]:
        self.run.check()
        self.key = None
        try:
            yield
        except Halt as halt:
            raise self.run.stop(self._for_the_caller(halt.error)) from halt.error
        except asyncio.CancelledError:
            if self.key:  # It may be the framework's timeout, which it would show to the model.
                self.run.stop(self._for_the_caller(TimeoutError("the tool was cut short")))
            raise

    def _for_the_caller(self, error: Exception) -> Exception:
        """An idempotent call may simply be made again, so its caller gets its own error."""
        name = self.call.name
        if not self.key or isinstance(error, Refused) or self.guard.is_idempotent(name):
            return error
        run_id = hold.run_id if (hold := self.guard.hold()) else self.run.id
        advice = "" if name in self.guard.mentioned else _IF_READ_ONLY
        return left_in_doubt(error, run_id, self.key, name, as_json(self.call.arguments), advice)


def through(make: Callable[[], Any]) -> Any:
    if (step := _step.get()) is None or current_attempt.get():
        return make()
    with step.stopping():
        return step.guard.call(step.call, lambda: step.enter(make))


async def athrough(make: Callable[[], Awaitable[Any]]) -> Any:
    """The first layer that a call reaches guards it. A deeper one only watches."""
    if (step := _step.get()) is None:
        return await make()
    if attempt := current_attempt.get():
        return await attempt.watch(TOOL, make)
    with step.stopping():
        return await step.guard.acall(step.call, lambda: step.enter(make))
