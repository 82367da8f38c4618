"""pydantic-graph 1.x as a subject. It has no interrupt: a run parks by leaving `graph.iter`."""

import asyncio
import importlib.metadata
import json
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Unsupported

try:
    from pydantic_graph import BaseNode, End, GraphRunContext
    from pydantic_graph.exceptions import GraphNodeStatusError, GraphRuntimeError
    from pydantic_graph.graph import Graph
    from pydantic_graph.persistence.file import FileStatePersistence
except ImportError as error:
    raise Unsupported(
        f"pydantic-graph {importlib.metadata.version('pydantic-graph')} has no "
        "FileStatePersistence, so it cannot store a run. Use 1.x, such as pydantic-graph==1.107.1."
    ) from error

from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of
from resumebench.scenarios.subjects.typed_state import Books, state_of

_NO_INTERRUPT = "a run parks between nodes, never inside one"
_ABILITIES = Abilities(
    workflows=("two_questions", "invalid_write", "order"),
    lacks={
        "fork": "it has no call that forks a run",
        "preamble": _NO_INTERRUPT,
        "two_in_one_step": _NO_INTERRUPT,
        "parallel_questions": "a graph with persistence runs one node at a time",
        "question_ids": "iter_from_persistence takes whichever node is next",
    },
)


@dataclass(frozen=True)
class Request:
    steps: Sequence[str]
    books: Books
    effects: Effects
    answer: Any = None


@dataclass
class Question(BaseNode[Any, Request, None]):  # type: ignore[misc]
    step: str

    async def run(self, ctx: GraphRunContext[Any, Request]) -> "Step":
        return Step(self.step, ctx.deps.answer)


@dataclass
class Step(BaseNode[Any, Request, None]):  # type: ignore[misc]
    step: str
    answer: Any = None

    async def run(self, ctx: GraphRunContext[Any, Request]) -> "Step | Question | End[None]":
        request = ctx.deps
        request.books.perform(request.effects, ctx.state, self.step, self.answer)
        request.books.enter(ctx.state, self.step, self.answer)
        for step in request.steps[request.steps.index(self.step) + 1 :]:
            return Question(step) if step in BEHIND_QUESTION else Step(step)
        return End(None)


@dataclass
class WatchedFile(FileStatePersistence[Any, None]):  # type: ignore[misc]
    effects: Effects = field(kw_only=True)

    async def load_next(self) -> Any:
        with self.effects.operation("load_next"):
            return await super().load_next()

    async def snapshot_node(self, *args: Any) -> None:
        with self.effects.operation("snapshot_node"):
            await super().snapshot_node(*args)

    async def snapshot_end(self, *args: Any) -> None:
        with self.effects.operation("snapshot_end"):
            await super().snapshot_end(*args)

    @asynccontextmanager
    async def record_run(self, snapshot_id: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as recording:
            with self.effects.operation("record_run"):
                await recording.enter_async_context(super().record_run(snapshot_id))
            yield


class PydanticGraph:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._steps = steps_of(setup, _ABILITIES.workflows)
        self._folder = Path(setup.address)
        self._probe = probe
        self._books = Books(setup)
        self._graph = Graph(
            nodes=[Step, Question], name="order", state_type=self._books.model, run_end_type=None
        )

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        how = {"state": self._books.model(id=run), "persistence": self._file(run)}
        return self._drive(self._graph.iter(Step("s1"), deps=self._request(run), **how))

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        request = self._request(run, answer)
        return self._drive(self._graph.iter_from_persistence(self._file(run), deps=request))

    def recover(self, run: str) -> State:
        # Loading a question marks it as taken, after which it could never be answered.
        state = self.inspect(run)
        return self.resume(run, None, None) if state.status == "running" else state

    def inspect(self, run: str) -> State:
        if not (snapshots := asyncio.run(self._file(run).load_all())):
            return State("unknown")
        last = snapshots[-1]
        taken = last.kind == "node" and last.status != "created"
        return _state(last.state, None if taken else last.node)

    def stored_notes(self, run: str) -> list[Any]:
        snapshots = json.loads(self._file(run).json_file.read_bytes())
        return [snapshot["state"]["notes"] for snapshot in snapshots]

    def tamper(self, run: str) -> None:
        file = self._file(run).json_file
        snapshots = json.loads(file.read_bytes())
        del snapshots[-1]["node"]
        file.write_text(json.dumps(snapshots))

    def _request(self, run: str, answer: Any = None) -> Request:
        return Request(self._steps, self._books, Effects(self._probe, run), answer)

    def _file(self, run: str) -> WatchedFile:
        file = WatchedFile(self._folder / f"{run}.json", effects=Effects(self._probe, run))
        file.set_graph_types(self._graph)
        return file

    def _drive(self, iteration: Any) -> State:
        async def until_rest() -> State:
            async with iteration as graph_run:
                while isinstance(node := await graph_run.next(), Step):
                    pass
                return _state(graph_run.state, node)

        try:
            return asyncio.run(until_rest())
        except (GraphNodeStatusError, GraphRuntimeError) as refusal:
            raise Refusal(refusal) from refusal


def _state(values: Any, node: Any) -> State:
    return state_of(
        dict(values), [node.step] if isinstance(node, Question) else [], isinstance(node, End)
    )


def open(setup: Setup, probe: Probe) -> PydanticGraph:
    warnings.filterwarnings("ignore", message=".*deprecated.*")
    return PydanticGraph(setup, probe)
