"""The calls that a gated graph has beyond LangGraph's."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from resumegate.engine.admission import admit
from resumegate.engine.errors import TicketRequired, UnknownTicket
from resumegate.engine.operating import audit, listings, retention
from resumegate.engine.status import LogEntry, Pending, Status
from resumegate.langgraph import forks, recovery
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.graph import AdmittingGraph
from resumegate.langgraph.internals import Graph
from resumegate.langgraph.listings import set_up
from resumegate.langgraph.recovery import Invoke
from resumegate.langgraph.request import Request, answers_in
from resumegate.langgraph.running.run import Run
from resumegate.langgraph.stored.tickets import as_ticket

OptionsFor = Callable[[str], Mapping[str, Any]]


class Gated(AdmittingGraph):
    """A compiled graph behind the gate. Make one with `gated`.

    The calls that run the graph pass `options` on to `invoke`, and return what it returns.
    """

    gate_options: Mapping[str, Any]
    """The keywords that `gated` was given."""

    def ungated(self) -> Graph:
        """The graph that `gated` was given, with this one's config."""
        return self._gate.graph.copy({"config": self.config})

    def setup(self) -> None:
        """Make or upgrade the gate's tables now. Otherwise the first call does."""
        self._gate.store.block(set_up(self._gate))

    async def asetup(self) -> None:
        await set_up(self._async_gate())

    def status(self, config: RunnableConfig) -> Status:
        """The run's state, its open questions and its doubts. Changes nothing."""
        return self._gate.store.block(listings.status(self._gate, self._thread_id(config)))

    async def astatus(self, config: RunnableConfig) -> Status:
        return await listings.status(self._async_gate(), self._thread_id(config))

    def answer_log(self, config: RunnableConfig) -> list[LogEntry]:
        """Who was accepted and who was refused, and what operators did, oldest first."""
        return self._gate.store.block(_answer_log(self._gate, self._thread_id(config)))

    async def aanswer_log(self, config: RunnableConfig) -> list[LogEntry]:
        return await _answer_log(self._async_gate(), self._thread_id(config))

    def audit(self, config: RunnableConfig | None = None) -> Iterator[LogEntry]:
        """The log of one thread or of all, with the calls that followed no answer too."""
        return audit.blocking_audit(self._gate, self._thread_id(config) if config else None)

    def aaudit(self, config: RunnableConfig | None = None) -> AsyncIterator[LogEntry]:
        return audit.audit(self._async_gate(), self._thread_id(config) if config else None)

    def stalled(self) -> dict[str, Status]:
        """The runs that have stopped short, and any other with a call in doubt, by thread id."""
        return self._gate.store.block(listings.stalled(self._gate))

    async def astalled(self) -> dict[str, Status]:
        return await listings.stalled(self._async_gate())

    def pending(self, limit: int = 100, *, after: Pending | str | None = None) -> list[Pending]:
        """The open questions of all threads, oldest first. For the next page, pass the last."""
        return self._gate.store.block(listings.pending(self._gate, limit, after))

    async def apending(
        self, limit: int = 100, *, after: Pending | str | None = None
    ) -> list[Pending]:
        return await listings.pending(self._async_gate(), limit, after)

    def sweep(self, *, options_for: OptionsFor | None = None, **options: Any) -> dict[str, Status]:
        """Look up doubts, recover runs and close overdue questions. Returns what needs a person.

        `options_for(thread_id)` gives further options for one thread, such as its `context`.
        """
        caller = self._caller(options_for, options, sync=True)
        return self._gate.store.block(recovery.sweep(self._gate, caller))

    async def asweep(
        self, *, options_for: OptionsFor | None = None, **options: Any
    ) -> dict[str, Status]:
        return await recovery.sweep(
            self._async_gate(), self._caller(options_for, options, sync=False)
        )

    def recover(self, config: RunnableConfig, **options: Any) -> Any:
        """Take over an interrupted run. Unlike `invoke(None)`, this never passes a breakpoint."""
        return self._go_on(self._request("recover", config), config, options)

    async def arecover(self, config: RunnableConfig, **options: Any) -> Any:
        return await self._ago_on(self._request("recover", config), config, options)

    def retry(
        self, config: RunnableConfig, *, key: str | None = None, go_on: bool = True, **options: Any
    ) -> Any:
        """Say that what is in doubt, or just the call with this key, had no effect.

        A call's node runs again from its top, unless `go_on` is False.
        """
        return self._go_on(self._verdict("retry", config, key, goes_on=go_on), config, options)

    async def aretry(
        self, config: RunnableConfig, *, key: str | None = None, go_on: bool = True, **options: Any
    ) -> Any:
        request = self._verdict("retry", config, key, goes_on=go_on)
        return await self._ago_on(request, config, options)

    def resolve(
        self,
        config: RunnableConfig,
        value: Any,
        *,
        node: str | None = None,
        key: str | None = None,
        go_on: bool = True,
        **options: Any,
    ) -> Any:
        """Supply what the doubted `once` call or node would have returned, and go on.

        Among several doubts, `node` or `key` picks one. While others remain, nothing runs.
        A call's node runs again from its top, unless `go_on` is False.
        """
        request = self._verdict("resolve", config, key, node=node, value=value, goes_on=go_on)
        return self._go_on(request, config, options)

    async def aresolve(
        self,
        config: RunnableConfig,
        value: Any,
        *,
        node: str | None = None,
        key: str | None = None,
        go_on: bool = True,
        **options: Any,
    ) -> Any:
        request = self._verdict("resolve", config, key, node=node, value=value, goes_on=go_on)
        return await self._ago_on(request, config, options)

    def withdraw(self, config: RunnableConfig, ticket: str) -> None:
        """Reopen a question whose node could not use its answer, if no effect has begun since."""
        self._gate.store.block(admit(self._gate, self._withdrawal(config, ticket)))

    async def awithdraw(self, config: RunnableConfig, ticket: str) -> None:
        await admit(self._async_gate(), self._withdrawal(config, ticket))

    def cancel(self, config: RunnableConfig) -> None:
        """End the run. A worker that is running it can store nothing more."""
        self._gate.store.block(admit(self._gate, self._request("cancel", config)))

    async def acancel(self, config: RunnableConfig) -> None:
        await admit(self._async_gate(), self._request("cancel", config))

    def fork(
        self,
        config: RunnableConfig,
        answers: Mapping[str, Any] | Command[Any] | None = None,
        *,
        fork_id: str | None = None,
        **options: Any,
    ) -> Any:
        """Go back to where these tickets were asked, and go on from there with other answers.

        The same fork, sent again, raises `AlreadyAnswered`. Another `fork_id` makes another fork.
        """
        request = self._fork(config, answers)
        invoke = self._invoker(request, config, options, sync=True)
        return self._gate.store.block(forks.fork(self._gate, request, fork_id, invoke))

    async def afork(
        self,
        config: RunnableConfig,
        answers: Mapping[str, Any] | Command[Any] | None = None,
        *,
        fork_id: str | None = None,
        **options: Any,
    ) -> Any:
        request = self._fork(config, answers)
        invoke = self._invoker(request, config, options, sync=False)
        return await forks.fork(self._async_gate(), request, fork_id, invoke)

    def prune(self, older_than_s: float, *, batch: int = 500) -> int:
        """Drop the values of answers and calls of runs that ended long ago. Returns how many."""
        return self._gate.store.block(retention.prune(self._gate, older_than_s, batch))

    async def aprune(self, older_than_s: float, *, batch: int = 500) -> int:
        return await retention.prune(self._async_gate(), older_than_s, batch)

    def forget(self, config: RunnableConfig) -> None:
        """Erase a thread, its checkpoints included. Its old answers and calls stay refused."""
        self._gate.store.block(_forget(self._gate, self._request("forget", config)))

    async def aforget(self, config: RunnableConfig) -> None:
        await _forget(self._async_gate(), self._request("forget", config))

    def _thread_id(self, config: RunnableConfig) -> str:
        return self._request("status", config).thread_id

    def _verdict(self, kind: str, config: RunnableConfig, key: str | None, **more: Any) -> Request:
        return replace(self._request(kind, config), key=key, **more)

    def _fork(self, config: RunnableConfig, answers: object) -> Request:
        request = self._request("fork", config)
        if isinstance(answers, Command):
            if answers.update or answers.goto:
                raise ValueError("a fork takes answers only, no update or goto")
            answers = answers.resume
        request.answers = {} if answers is None else answers_in(answers)
        if "" in request.answers:
            raise TicketRequired(
                "a fork's answers need their tickets: fork(config, {ticket: answer})"
            )
        return request

    def _withdrawal(self, config: RunnableConfig, ticket: str) -> Request:
        request = self._request("withdraw", config)
        request.key = as_ticket(ticket)
        if request.key is None:
            raise UnknownTicket(f"{ticket!r} is no ticket: a ticket is 32 hex digits")
        return request

    def _caller(
        self, options_for: OptionsFor | None, options: dict[str, Any], *, sync: bool
    ) -> recovery.Caller:
        def caller(thread_id: str) -> tuple[Request, Invoke]:
            own = {**options, **(options_for(thread_id) if options_for else {})}
            config: Any = own.pop("config", None) or {}
            configurable = {**config.get("configurable", {}), "thread_id": thread_id}
            config = {**config, "configurable": configurable}
            request = self._request("recover", config)
            return request, self._invoker(request, config, own, sync=sync)

        return caller

    def _go_on(self, request: Request, config: RunnableConfig, options: dict[str, Any]) -> Any:
        invoke = self._invoker(request, config, options, sync=True)
        return self._gate.store.block(recovery.go_on(self._gate, request, invoke))

    async def _ago_on(
        self, request: Request, config: RunnableConfig, options: dict[str, Any]
    ) -> Any:
        invoke = self._invoker(request, config, options, sync=False)
        return await recovery.go_on(self._async_gate(), request, invoke)

    def _invoker(
        self, request: Request, config: RunnableConfig, options: dict[str, Any], *, sync: bool
    ) -> Invoke:
        self._take_options(request, options)
        request.has_context |= "context" in options  # An operator may insist on None.

        async def invoke(run: Run | None) -> Any:
            if run is None:
                thread: RunnableConfig = {"configurable": {"thread_id": request.thread_id}}
                return (self.get_state(thread) if sync else await self.aget_state(thread)).values
            try:
                if sync:
                    return self.invoke(run, config, **options)
                return await self.ainvoke(run, config, **options)
            except BaseException as error:
                await run.finish(error)  # In case it failed before the stream began.
                raise

        return invoke


async def _answer_log(gate: Gate, thread_id: str) -> list[LogEntry]:
    await gate.read(thread_id)  # It notices a deleted thread.
    return await audit.log(gate, thread_id)


async def _forget(gate: Gate, request: Request) -> None:
    await retention.forget(gate, request.thread_id, request.actor)
    await gate.store.delete_thread(request.thread_id)
    await gate.store.scrub()
