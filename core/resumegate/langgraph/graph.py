"""The graph behind the gate: LangGraph's entry points, each admitted first."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, StateSnapshot, StateUpdate
from typing_extensions import Self

from resumegate.engine.admission import admit
from resumegate.engine.errors import Unsupported
from resumegate.engine.heartbeat import in_collector
from resumegate.langgraph.admission import Admission
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.internals import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_TASK_ID,
    ensure_config,
    recast_checkpoint_ns,
)
from resumegate.langgraph.request import COORDINATES, Request
from resumegate.langgraph.running.journal import with_id
from resumegate.langgraph.running.run import Run
from resumegate.langgraph.running.saver import RunSaver, run_in
from resumegate.langgraph.running.streaming import is_eager, open_streams


class AdmittingGraph(Pregel[Any, Any, Any, Any]):
    """`invoke`, `batch` and the event streams all come through `stream` or `astream`."""

    _gate: Gate

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        update = update or {}
        if update.get("checkpointer", self.checkpointer) is not self.checkpointer:
            raise Unsupported("a gated graph keeps its saver: gate a copy of the original instead")
        copied = object.__new__(type(self))
        copied.__dict__.update(self.__dict__, **update)
        return copied

    def _request(self, kind: str, config: RunnableConfig | None) -> Request:
        self._check_saver()
        return Request.of(kind, self._merged(config))

    def _check_saver(self) -> None:
        if self.checkpointer is not self._gate.store.saver:
            raise Unsupported(
                "this graph was given another saver after it was gated, and the gate is in the "
                "first one's database. Compile the graph with its saver, and then gate it"
            )

    def _take_options(self, request: Request, options: Mapping[str, Any]) -> None:
        request.breakpoints = (
            options.get("interrupt_before") or self.interrupt_before_nodes,
            options.get("interrupt_after") or self.interrupt_after_nodes,
        )
        request.has_context = options.get("context") is not None

    def _merged(self, config: RunnableConfig | None) -> RunnableConfig:
        own = self.config or {}
        complete = config and config.get("configurable", {}).get("thread_id") is not None
        if config and complete and not own.get("configurable") and not own.get("metadata"):
            return config  # The usual case, and merging is slow.
        return ensure_config(self.config, config)

    def _entry(
        self, input: Any, config: RunnableConfig | None, options: Mapping[str, Any]
    ) -> Request | None:
        """None if this graph is running as a subgraph, under its parent's lease."""
        merged = self._merged(config)
        if CONFIG_KEY_TASK_ID in merged["configurable"]:
            if run_in(merged) is None:
                raise Unsupported(
                    "a gated graph cannot be a subgraph of an ungated one: gate the outermost"
                )
            return None
        self._check_saver()
        if merged["configurable"].keys() & {CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_RESUMING}:
            raise Unsupported(
                "the config brings its own checkpointer or resume flag, as a hosted server's does. "
                "The gate can only guard a graph that is run with its own saver"
            )
        request = Request.from_input(input, merged)
        self._take_options(request, options)
        return request

    def _async_gate(self) -> Gate:
        if not self._gate.store.has_async_methods():
            raise Unsupported(
                f"{type(self.checkpointer).__name__} has no async methods: use the sync call, "
                "or the async saver"
            )
        return self._gate

    def _config(self, run: Run, config: RunnableConfig | None) -> RunnableConfig:
        request = run.admission.request
        configurable = dict((config or {}).get("configurable") or {}, thread_id=run.thread_id)
        configurable[CONFIG_KEY_CHECKPOINTER] = RunSaver(run, self._gate.store)
        if request.kind not in ("start", "update"):
            # Given even the newest checkpoint's id, LangGraph would replay its finished tasks.
            for key in COORDINATES:
                configurable.pop(key, None)
        if request.kind == "fork":
            configurable.update(checkpoint_ns="", checkpoint_id=request.pinned)
        return {**(config or {}), "configurable": configurable}

    def _arguments(
        self, run: Run, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> tuple[Any, RunnableConfig]:
        # With any other durability, a worker whose write was refused would run further nodes.
        options.pop("checkpoint_during", None)
        options["durability"] = "sync"
        breakpoints = run.admission.progress.breakpoints
        options["interrupt_before"], options["interrupt_after"] = breakpoints
        eager = is_eager(options, self.stream_mode) or self.stream_eager
        run.is_unwatched = not (eager or self.step_timeout)
        starts = run.admission.request.kind == "start"
        return input if starts else run.admission.command, self._config(run, config)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        gate, run = self._gate, input
        if not isinstance(run, Run):
            request = self._entry(input, config, options)
            if request is None:
                yield from super().stream(input, config, **options)
                return
            run = Run(gate, gate.store.block(admit(gate, request)))
        chunks: Any = None

        def end(error: BaseException | None) -> None:
            try:
                if chunks:
                    open_streams.discard(chunks)
                    chunks.close()
            finally:
                run.finish_blocking(error)

        try:
            arguments = self._arguments(run, input, config, options)
            open_streams.add(chunks := super().stream(*arguments, **options))
            # `yield from` would close it on the spot, even inside the collector.
            for chunk in chunks:  # noqa: UP028
                yield chunk
        except BaseException as error:
            lease = run.admission.lease
            if in_collector() and lease and not lease.released:
                gate.heartbeat.defer(lambda: end(GeneratorExit()))
            else:
                end(error)
            raise
        end(None)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        run = input
        if not isinstance(run, Run):
            request = self._entry(input, config, options)
            if request is None:
                async with aclosing(cast(Any, super().astream(input, config, **options))) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            run = Run(self._gate, await _admit_whole(self._async_gate(), request))
        chunks = None
        try:
            arguments = self._arguments(run, input, config, options)
            async with aclosing(cast(Any, super().astream(*arguments, **options))) as chunks:
                open_streams.add(chunks)
                async for chunk in chunks:
                    yield chunk
        except BaseException as error:
            await asyncio.shield(run.finish(error))
            raise
        finally:
            open_streams.discard(chunks)
        await run.finish()

    def _edit(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> Request:
        request = self._request("update", config)
        request.acting_as = frozenset(StateUpdate(*u).as_node for step in supersteps for u in step)
        return request

    def _updated_graph(self, config: RunnableConfig) -> Pregel[Any, Any, Any, Any]:
        """LangGraph finds the subgraph itself only if the config brings no checkpointer."""
        if ns := recast_checkpoint_ns(config["configurable"].get("checkpoint_ns") or ""):
            for _, subgraph in self.get_subgraphs(namespace=ns, recurse=True):
                return cast(Pregel[Any, Any, Any, Any], subgraph)
            raise ValueError(f"Subgraph {ns} not found")
        return self

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        gate, graph = self._gate, self._updated_graph(config)
        run = Run(gate, gate.store.block(admit(gate, self._edit(config, supersteps))))
        run.edited = graph
        try:
            updated = Pregel.bulk_update_state(graph, self._config(run, config), supersteps)
        except BaseException as error:
            run.finish_blocking(error)
            raise
        run.finish_blocking()
        return updated

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        gate, graph = self._async_gate(), self._updated_graph(config)
        run = Run(gate, await _admit_whole(gate, self._edit(config, supersteps)))
        run.edited = graph
        try:
            updated = await Pregel.abulk_update_state(graph, self._config(run, config), supersteps)
        except BaseException as error:
            await asyncio.shield(run.finish(error))
            raise
        await run.finish()
        return updated

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        snapshot = super().get_state(config, subgraphs=subgraphs)
        return self._gate.store.block(self._with_tickets(snapshot))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await self._with_tickets(await super().aget_state(config, subgraphs=subgraphs))

    async def _with_tickets(self, snapshot: StateSnapshot) -> StateSnapshot:
        if not snapshot.interrupts:
            return snapshot
        thread_id = str(snapshot.config["configurable"]["thread_id"])
        reading = await self._gate.read(thread_id, despite_lease=True)
        # Value and ticket come from the same read, in case the run has moved on meanwhile.
        questions = {q.interrupt_id: q for q in reading.frontier.questions().values()}

        def current(interrupt: Interrupt) -> Any:
            if asked := questions.get(interrupt.id):
                interrupt = with_id(interrupt, asked.ticket)
                interrupt.value = self._gate.values.from_text(asked.value)
            return interrupt

        return _showing(snapshot, current)


async def _admit_whole(gate: Gate, request: Request) -> Admission:
    """A caller that is cancelled during its admission must not leave a lease behind."""

    async def give_up() -> None:
        with suppress(Exception):
            await Run(gate, await admitting).finish(asyncio.CancelledError())

    admitting = asyncio.ensure_future(admit(gate, request))
    try:
        return await asyncio.shield(admitting)
    except asyncio.CancelledError:
        request.abandoned = True
        await asyncio.shield(give_up())
        raise


def _showing(snapshot: StateSnapshot, current: Callable[[Interrupt], Interrupt]) -> StateSnapshot:
    def shown(interrupts: Sequence[Interrupt]) -> tuple[Interrupt, ...]:
        return tuple(map(current, interrupts))

    tasks = tuple(
        task._replace(
            interrupts=shown(task.interrupts),
            state=_showing(task.state, current)
            if isinstance(task.state, StateSnapshot)
            else task.state,
        )
        for task in snapshot.tasks
    )
    return snapshot._replace(tasks=tasks, interrupts=shown(snapshot.interrupts))
