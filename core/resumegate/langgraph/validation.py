"""Refuses state that breaks the schema, before it is stored."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import BaseChannel, DeltaChannel, LastValue
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from pydantic import BaseModel, TypeAdapter, ValidationError

from resumegate.engine.errors import InvalidState, Unsupported
from resumegate.langgraph.internals import (
    CONFIG_KEY_READ,
    CONFIG_KEY_SEND,
    MISSING,
    Graph,
    PregelNode,
    subgraph_of,
)

Validate = bool | Callable[[dict[str, Any]], object] | None


class Validator:
    def __init__(self, channels: Mapping[str, Any], rule: Callable[[dict[str, Any]], object]):
        # A DeltaChannel's checkpoints hold no value to look at.
        self.channels = {
            name: channel
            for name, channel in channels.items()
            if isinstance(channel, BaseChannel) and not isinstance(channel, DeltaChannel)
        }
        self._rule = rule

    @classmethod
    def of(cls, graph: Graph, validate: Validate) -> Validator | None:
        """By default only a pydantic model is enforced: LangGraph cannot read a breach of one."""
        if not isinstance(graph, CompiledStateGraph):
            if validate:
                raise Unsupported("validate needs a StateGraph: an entrypoint has no state schema")
            return None
        schema = graph.builder.state_schema
        channels = graph.builder.schemas[schema]
        if callable(validate):
            return cls(channels, validate)
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        if validate is False or not (validate or is_model):
            return None
        return cls(channels, _schema_rule(schema))

    def check(self, values: Mapping[str, Any], writes: Iterable[tuple[str, Any]] = ()) -> None:
        """Raise unless `values` are valid once `writes` have gone through their reducers."""
        state = {name: values[name] for name in self.channels if name in values}
        try:
            for name, value in writes:
                if name in self.channels:
                    state[name] = self._reduced(name, state, value)
            if self._rule(state) is False:
                raise ValueError("the validator returned False")
        except Exception as error:
            raise InvalidState(
                f"the state would be invalid, so it was not stored: {_reasons(error)}"
            ) from error

    def _reduced(self, name: str, state: Mapping[str, Any], value: Any) -> Any:
        spec = self.channels[name]
        if isinstance(spec, LastValue):
            return value
        # On a copy, because a reducer may change its left side in place.
        channel = spec.from_checkpoint(copy.copy(state[name]) if name in state else MISSING)
        channel.update([value])
        return channel.get()

    def guarding(self, node: PregelNode) -> PregelNode:
        if not node.writers:
            return node
        return node.copy({"writers": [_CheckOutput(self, node.writers[0]), *node.writers]})


def validated(graph: Graph, validate: Validate) -> Graph:
    """A copy in which each node's output is checked against its own graph's schema."""
    validator = Validator.of(graph, validate)

    def checked(node: PregelNode) -> PregelNode:
        if validate is not False and (subgraph := subgraph_of(node)):
            subgraph = validated(subgraph, None)
            node = node.copy({"bound": subgraph, "subgraphs": [subgraph]})
        return validator.guarding(node) if validator else node

    rebuilt = copy.copy(graph)
    rebuilt.nodes = {name: checked(node) for name, node in graph.nodes.items()}
    return rebuilt


def check_output(graph: Graph | None, node: str, output: Any) -> None:
    """LangGraph would drop without a word what an operator's output has beyond the state's keys."""
    if not isinstance(graph, CompiledStateGraph) or "__root__" in graph.channels:
        return
    keys = [*graph.builder.channels, *graph.builder.managed]
    for part in output if isinstance(output, (list, tuple)) and output else [output]:
        if part is None or (isinstance(part, Command) and part.graph):
            continue
        update = part if isinstance(part, Command) else Command(update=part)
        if stray := [key for key, _ in update._update_as_tuples() if key not in keys]:
            misfit = "this is no such dict" if stray == ["__root__"] else f"{stray[0]!r} is none"
            raise ValueError(
                f"what is in doubt is the node {node!r}, so the value is its output: a dict with "
                f"keys of the state ({', '.join(keys)}), and {misfit}. Nothing was stored"
            )


def _schema_rule(schema: Any) -> Callable[[dict[str, Any]], None]:
    adapter = TypeAdapter(schema)

    def rule(state: dict[str, Any]) -> None:
        try:
            adapter.validate_python(state)
        except ValidationError as error:
            # A field that no node has filled yet is not a breach.
            if any(e["type"] != "missing" or len(e["loc"]) > 1 for e in error.errors()):
                raise

    return rule


def _reasons(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())


class _CheckOutput(Runnable[Any, Any]):
    """Sits between a node and its writers, so that a breach fails the node like any error."""

    def __init__(self, validator: Validator, writer: Runnable[Any, Any]) -> None:
        self._validator = validator
        self._writer = writer

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        writes: list[tuple[str, Any]] = []
        self._writer.invoke(input, {"configurable": {CONFIG_KEY_SEND: writes.extend}})
        read = (config or {})["configurable"][CONFIG_KEY_READ]
        self._validator.check(read(list(self._validator.channels), False), writes)
        return input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.invoke(input, config)
