"""`gated`, and the calls that a gated graph has beyond LangGraph's."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from resumegate import forks, operations
from resumegate.errors import TicketRequired, Unsupported
from resumegate.gate import Gate, Settings
from resumegate.graph import AdmittingGraph
from resumegate.internals import Graph
from resumegate.loops import allow_sync_without_checkpoints
from resumegate.nodes import steered, validated
from resumegate.operations import Invoke
from resumegate.reading import ReplaySafe
from resumegate.request import Request, answers_in
from resumegate.run import Run
from resumegate.status import LogEntry, Status
from resumegate.tables import AroundStore
from resumegate.validation import Validate, Validator

_SHORTEST_LEASE_S, _LONGEST_S = 0.01, 30 * 24 * 3600


class Gated(AdmittingGraph):
    """A compiled graph behind the gate. Make one with `gated`.

    The calls that run the graph pass `options` on to `invoke`, and return what it returns.
    """

    def status(self, config: RunnableConfig) -> Status:
        """The run's state, its open questions and its doubts. Changes nothing."""
        return self._gate.store.block(operations.status(self._gate, self._thread_id(config)))

    async def astatus(self, config: RunnableConfig) -> Status:
        return await operations.status(self._async_gate(), self._thread_id(config))

    def answer_log(self, config: RunnableConfig) -> list[LogEntry]:
        """Who was accepted and who was refused, and what operators did, oldest first."""
        return self._gate.store.block(operations.answer_log(self._gate, self._thread_id(config)))

    async def aanswer_log(self, config: RunnableConfig) -> list[LogEntry]:
        return await operations.answer_log(self._async_gate(), self._thread_id(config))

    def stalled(self) -> dict[str, Status]:
        """The runs that a crash or an error left interrupted or in doubt, by thread id."""
        return self._gate.store.block(operations.stalled(self._gate))

    async def astalled(self) -> dict[str, Status]:
        return await operations.stalled(self._async_gate())

    def recover(self, config: RunnableConfig, **options: Any) -> Any:
        """Take over an interrupted run. Unlike `invoke(None)`, this never passes a breakpoint."""
        return self._go_on(self._request("recover", config), config, options)

    async def arecover(self, config: RunnableConfig, **options: Any) -> Any:
        return await self._ago_on(self._request("recover", config), config, options)

    def retry(self, config: RunnableConfig, **options: Any) -> Any:
        """Run the unfinished nodes again, and their `once` calls that have no result."""
        return self._go_on(self._request("retry", config), config, options)

    async def aretry(self, config: RunnableConfig, **options: Any) -> Any:
        return await self._ago_on(self._request("retry", config), config, options)

    def resolve(
        self,
        config: RunnableConfig,
        value: Any,
        *,
        node: str | None = None,
        key: str | None = None,
        **options: Any,
    ) -> Any:
        """Supply what the doubted `once` call or node would have returned, and go on.

        Among several doubts, `node` or `key` picks one; while others remain this raises `InDoubt`.
        """
        return self._go_on(self._resolution(config, value, node, key), config, options)

    async def aresolve(
        self,
        config: RunnableConfig,
        value: Any,
        *,
        node: str | None = None,
        key: str | None = None,
        **options: Any,
    ) -> Any:
        return await self._ago_on(self._resolution(config, value, node, key), config, options)

    def cancel(self, config: RunnableConfig) -> None:
        """End the run. A worker that is running it can store nothing more."""
        self._gate.store.block(operations.cancel(self._gate, self._request("cancel", config)))

    async def acancel(self, config: RunnableConfig) -> None:
        await operations.cancel(self._async_gate(), self._request("cancel", config))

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
        request, invoke = self._fork(config, answers), self._invoker(config, options, sync=True)
        return self._gate.store.block(forks.fork(self._gate, request, fork_id, invoke))

    async def afork(
        self,
        config: RunnableConfig,
        answers: Mapping[str, Any] | Command[Any] | None = None,
        *,
        fork_id: str | None = None,
        **options: Any,
    ) -> Any:
        request, invoke = self._fork(config, answers), self._invoker(config, options, sync=False)
        return await forks.fork(self._async_gate(), request, fork_id, invoke)

    def prune(self, older_than_s: float, *, batch: int = 500) -> int:
        """Drop the answers and receipts of runs that ended long ago. Returns how many runs."""
        return self._gate.store.block(operations.prune(self._gate, older_than_s, batch))

    async def aprune(self, older_than_s: float, *, batch: int = 500) -> int:
        return await operations.prune(self._async_gate(), older_than_s, batch)

    def _thread_id(self, config: RunnableConfig) -> str:
        return self._request("status", config).thread_id

    def _resolution(
        self, config: RunnableConfig, value: Any, node: str | None, key: str | None
    ) -> Request:
        request = self._request("resolve", config)
        request.value, request.node, request.key = value, node, key
        return request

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

    def _go_on(self, request: Request, config: RunnableConfig, options: dict[str, Any]) -> Any:
        request.breakpoints = options.get("interrupt_before"), options.get("interrupt_after")
        invoke = self._invoker(config, options, sync=True)
        return self._gate.store.block(operations.go_on(self._gate, request, invoke))

    async def _ago_on(
        self, request: Request, config: RunnableConfig, options: dict[str, Any]
    ) -> Any:
        request.breakpoints = options.get("interrupt_before"), options.get("interrupt_after")
        invoke = self._invoker(config, options, sync=False)
        return await operations.go_on(self._async_gate(), request, invoke)

    def _invoker(self, config: RunnableConfig, options: dict[str, Any], *, sync: bool) -> Invoke:
        async def invoke(run: Run) -> Any:
            try:
                graph = steered(self)
                if sync:
                    return graph.invoke(run, config, **options)
                return await graph.ainvoke(run, config, **options)
            except BaseException as error:
                await run.finish(error)  # In case it failed before the stream began.
                raise

        return invoke


@cache
def _gated_class(graph_class: type) -> type[Gated]:
    return Gated if graph_class is Pregel else type("Gated", (Gated, graph_class), {})


def gated(
    graph: Graph,
    *,
    lease_s: float = 30,
    replay_safe: Collection[str] | bool = (),
    wait_s: float = 30,
    allow_bare: bool = False,
    validate: Validate = None,
    around_store: AroundStore | None = None,
) -> Gated:
    """Put a compiled graph behind the gate. The graph and its saver are left as they are.

    Args:
        lease_s: How long a dead or frozen worker keeps its run. A live one renews.
        replay_safe: The nodes that may run again after a crash or an error, or True for all.
        wait_s: How long an answer waits while another question's answer is being run.
        allow_bare: Take an answer without a ticket whenever exactly one question is open.
        validate: Checks the state before it is stored. None enforces a pydantic schema, True any
            schema, False none. A function gets the state, and raises or returns False.
        around_store: Given a name, returns a context manager that is entered around each of the
            gate's own store transactions.
    """
    if isinstance(graph, AdmittingGraph):
        raise Unsupported("this graph is already gated")
    if not isinstance(graph, Pregel):
        raise Unsupported(
            f"gated needs a compiled graph or an entrypoint, not a {type(graph).__name__}: "
            "call builder.compile(checkpointer=...) first"
        )
    if not _SHORTEST_LEASE_S <= lease_s <= _LONGEST_S:
        raise ValueError(f"lease_s must be between {_SHORTEST_LEASE_S} and {_LONGEST_S}")
    if not 0 <= wait_s <= _LONGEST_S:
        raise ValueError(f"wait_s must be between 0 and {_LONGEST_S}")
    validator = Validator.of(graph, validate)
    settings = Settings(lease_s, wait_s, _names(replay_safe), allow_bare, around_store, validator)
    gate = Gate(graph, settings)

    allow_sync_without_checkpoints()
    runnable = validated(graph, validate)
    if not isinstance(graph, CompiledStateGraph):
        # An entrypoint would start while its input is still on the way to the store.
        runnable = steered(runnable)
    app = object.__new__(_gated_class(type(graph)))
    app.__dict__.update(runnable.__dict__, _gate=gate)
    return app


def _names(replay_safe: Collection[str] | bool) -> ReplaySafe:
    if isinstance(replay_safe, str):
        raise TypeError(f"replay_safe is a set of node names, such as {{{replay_safe!r}}}, or True")
    return True if replay_safe is True else frozenset(replay_safe or ())
