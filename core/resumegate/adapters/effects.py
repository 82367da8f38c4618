"""For workflows, whose steps are code: a decorator that puts one function through `once`.

A step has no call id that lasts. It runs again from its top after a question, a retry or a crash,
so an effect is known by its name, and happens once in a run.
"""

from __future__ import annotations

import asyncio
import functools
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from resumegate.adapters.attempts import Attempt, left_in_doubt
from resumegate.adapters.mcp import watch_mcp
from resumegate.adapters.steps import Step, is_ticket_of
from resumegate.approvals import calling
from resumegate.approvals.gate import Gate
from resumegate.approvals.holds import Wanted, enclosing
from resumegate.approvals.values import as_id, as_json
from resumegate.engine.calls.options import CallOptions, NoEffect, predicate_of
from resumegate.engine.calls.permits import Offer, offers_in
from resumegate.engine.errors import Refused, Unsupported, WrongState, upgrade_step

if TYPE_CHECKING:
    from resumegate import Approvals

F = TypeVar("F", bound=Callable[..., Any])

_CALL_ID = "effect"
"""Stored calls are found by this, so it can never change."""


@dataclass(frozen=True)
class Framework:
    current_step: Callable[[], Step | None]
    has_blocks: bool = True
    """False where a server resumes the run, so that a call cannot lie within its answer's block."""
    stopping: Callable[[Exception], Exception] = lambda error: error
    """What an effect raises when the run must not go on."""


def decorator(
    approvals: Approvals,
    framework: Framework,
    *,
    name: str | None = None,
    needs_approval: bool = True,
    idempotent: bool = False,
    identity: Callable[[Mapping[str, Any]], Any] | None = None,
    across_runs: bool = False,
    no_effect: NoEffect = None,
) -> Callable[[F], F]:
    """What each adapter's `effect` returns.

    Args:
        name: By default the function's. Keep it when the function is renamed.
        needs_approval: Whether it is made only for a yes.
        idempotent: Whether it sends `resumegate.current_call().key` to a receiver that drops
            repeats.
        identity: A function of its arguments, by name. It then happens once for each value.
            Without one, a call with other arguments than the run's first is refused.
        across_runs: Whether its identity holds on all runs of the application.
        no_effect: The classes of the errors that mean that nothing happened, or a function that
            says so of an error.
    """
    if callable(approvals):
        raise TypeError("write @effect(approvals), with your Approvals in the brackets")
    if across_runs and identity is None:
        raise ValueError("across_runs needs an identity, by which other runs know the call")
    is_harmless = predicate_of(no_effect)
    _watch_mcp_from_now()

    def decorate(function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, which acts after it has returned")
        known_as, signature = as_id("name", name or function.__name__), inspect.signature(function)

        def named_call(*args: Any, **kwargs: Any) -> tuple[str, Any]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = {key: value for key, value in bound.arguments.items() if key != "self"}
            # Another worker compares them, so they must not hold such a thing as an address.
            return known_as, as_json(given, strict=True)

        def call_of(args: Any, kwargs: Any) -> _Call:
            details = named_call(*args, **kwargs)[1]
            own = identity(details) if identity else None
            shared = across_runs and own is not None
            options = CallOptions(idempotent, own, details, is_harmless, shared)
            return _Call(approvals._gate, framework, known_as, options, needs_approval)

        @functools.wraps(function)
        def once(*args: Any, **kwargs: Any) -> Any:
            call = call_of(args, kwargs)

            def make(key: str) -> Any:
                with call.under_way(key):
                    result = function(*args, **kwargs)
                if inspect.isawaitable(result):  # It would count as made before it has ended.
                    raise TypeError(f"{known_as} returns an awaitable: declare it with async def")
                return result

            with call.stopping_the_run():
                wanted = call.gate.store.block(call.wanted())
                return calling.once(call.gate, call.run_id, wanted, make)

        @functools.wraps(function)
        async def aonce(*args: Any, **kwargs: Any) -> Any:
            call, cancelled = call_of(args, kwargs), list[BaseException]()

            async def make(key: str) -> Any:
                try:
                    with call.under_way(key):
                        return await function(*args, **kwargs)
                except asyncio.CancelledError as error:
                    # As an error it is recorded, frees the run's lease, and stops the step, whose
                    # `wait_for` would only make a timeout of it.
                    cancelled.append(error)
                    raise TimeoutError("the effect was cut short") from error

            try:
                with call.stopping_the_run():
                    wanted = await call.wanted()
                    return await calling.aonce(call.gate, call.run_id, wanted, make)
            finally:
                if cancelled:
                    raise cancelled[0]

        guarded = aonce if inspect.iscoroutinefunction(function) else once
        vars(guarded)["_resumegate_call"] = named_call
        return cast(F, guarded)

    return decorate


def permit(effect: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[str, Any]:
    """The call `effect(*args, **kwargs)`, as a question's `permits` take it."""
    if (named_call := getattr(effect, "_resumegate_call", None)) is None:
        raise TypeError("permit takes a function under @effect, and then that call's arguments")
    own = (effect.__self__,) if inspect.ismethod(effect) else ()
    return cast(tuple[str, Any], named_call(*own, *args, **kwargs))


@functools.cache
def _watch_mcp_from_now() -> None:
    """An effect may import the SDK only as it sends its first request, as CrewAI's client does."""
    with suppress(ImportError):
        importlib.metadata.distribution("mcp")  # Or the name might be a module of the user's.
        importlib.import_module("mcp.client.session")
    watch_mcp()


class _Call:
    def __init__(
        self, gate: Gate, framework: Framework, name: str, options: CallOptions, needs_yes: bool
    ) -> None:
        self.gate, self._framework, self._name = gate, framework, name
        self._attempt = Attempt(options.no_effect, idempotent=options.idempotent, is_bare=False)
        self._options = replace(options, no_effect=lambda error: error is self._attempt.harmless)
        self._needs_yes, self._step = needs_yes, framework.current_step() or Step()
        self._key = self.run_id = ""

    def under_way(self, key: str) -> AbstractContextManager[None]:
        self._key = key
        return self._attempt.under_way(key)

    async def wanted(self) -> Wanted:
        self._step.check()
        # A workflow that stays in memory goes on after the block that it began in.
        holds = (hold for hold in enclosing.get() if hold.gate.address == self.gate.address)
        within = next(holds, None) if self._framework.has_blocks else None
        self.run_id = within.run_id if within else self._step.run_id or ""
        if not self.run_id:
            raise Unsupported(
                f"the effect {self._name!r} was called where the gate cannot tell its run. Start "
                "the run within `approvals.turn(run_id)`, and resume it within "
                f"`approvals.answer(...)`{upgrade_step('Questions')}"
            )
        hold = within if within and not within.has_ended else self.gate.holds.get(self.run_id)
        tickets, after = [row.ticket for row in hold.answers] if hold else [], None
        if self._needs_yes and (tickets or not self._framework.has_blocks):
            after = await self._question(tickets if self._framework.has_blocks else [])
        return Wanted(
            _CALL_ID, self._name, self._options, self._needs_yes, after=after, keeps_id=True
        )

    async def _question(self, of_the_block: Sequence[str]) -> str | None:
        """The one whose answer decides. If any question has named the effect, no other can."""
        values = self.gate.values
        rows = list((await self.gate.tables.log(self.run_id, 0, (), ())).values())[::-1]
        own = [
            next((row.ticket for row in rows if is_ticket_of(row.ticket, asked)), asked)
            for asked in reversed(self._step.answered)
        ]
        nearest, digest = own or of_the_block, values.digest(self._options.details)
        named = [o for o in offers_in(values, rows, live=True) if o.permit.name == self._name]
        if named:
            offer = min(
                named,
                key=lambda o: (o.ticket not in nearest, o.permit.digest not in (digest, None)),
            )
            await self._refuse_a_second_yes(offer)
            return offer.ticket
        # Of several answers in one block, the gate cannot tell which a later step acts on.
        doubtful = (row.ticket for row in rows if row.ticket in of_the_block and not row.approved)
        return own[0] if own else next(doubtful, None)

    async def _refuse_a_second_yes(self, offer: Offer) -> None:
        """The first call's result would pass for that of a call which was not made."""
        if not offer.approved or self._options.identity is not None:
            return
        for receipt in await self.gate.tables.receipts(self.run_id, "name = ?", self._name):
            is_anothers = receipt.ticket not in (None, offer.ticket)
            if receipt.has_result and is_anothers and not receipt.lasting:
                raise WrongState(
                    f"run {self.run_id!r}: the effect {self._name!r} was made for the answer to "
                    f"{receipt.ticket}, and happens once in a run. To make it for each yes, give "
                    "it an identity that tells the calls apart"
                )

    @contextmanager
    def stopping_the_run(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._options.no_effect(error):
                raise
            stop = self._framework.stopping(self._for_the_caller(error))
            self._step.stop(stop)
            if stop is error:
                raise
            raise stop from stop.__cause__ or error

    def _for_the_caller(self, error: Exception) -> Exception:
        """An idempotent call may simply be made again, so its caller gets its own error."""
        if not self._key or isinstance(error, Refused) or self._options.idempotent:
            return error
        return left_in_doubt(error, self.run_id, self._key, self._name, self._options.details)
