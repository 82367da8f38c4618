"""Which nodes may run again unasked."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langgraph.channels import LastValue
from langgraph.constants import START

from resumegate.langgraph.internals import Graph, subgraph_of

if TYPE_CHECKING:
    from resumegate.langgraph.tools.options import ToolOptions

GUARDED = "resumegate_guarded"


class Guarded(LastValue[bool]):
    """The channel `GUARDED`, by which the gate knows an agent that has the middleware, and its
    options. It never holds a value."""

    options: ToolOptions

    @classmethod
    def by(cls, options: ToolOptions) -> Guarded:
        channel = cls(bool)
        channel.options = options
        return channel


def options_in(channels: Mapping[str, Any]) -> ToolOptions | None:
    return getattr(channels.get(GUARDED), "options", None)


def is_agent(nodes: Mapping[str, Any]) -> bool:
    """Whether `create_agent` made the graph, so that its effects are those of its tools."""
    model = getattr(getattr(nodes.get("model"), "bound", None), "func", None)
    return getattr(model, "__module__", None) == "langchain.agents.factory"


class ReplaySafe:
    def __init__(self, names: Collection[str] | bool) -> None:
        if isinstance(names, str):
            raise TypeError(f"replay_safe is a set of node names, such as {{{names!r}}}, or True")
        self._all = names is True
        self._names = frozenset(() if isinstance(names, bool) else names or ())

    def covers(self, path: Sequence[str], channels: Mapping[str, Any]) -> bool:
        """A node is named by itself or by its path. A subgraph's name covers all within it."""
        if self._all or GUARDED in channels or path[-1] == START:
            return True
        names = self._names
        return any(
            name in names or "/".join(path[: at + 1]) in names for at, name in enumerate(path)
        )

    def warn_of_strangers(self, graph: Graph) -> None:
        known = {name for path in _paths(graph) for name in (path[-1], "/".join(path))}
        for name in sorted(self._names - known, key=str):
            near = difflib.get_close_matches(str(name), known, n=1)
            hint = f". Did you mean {near[0]!r}?" if near else ""
            warnings.warn(f"replay_safe names {name!r}, which is no node here{hint}", stacklevel=3)


def _paths(graph: Graph, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, node in graph.nodes.items():
        yield (*above, name)
        if subgraph := subgraph_of(node):
            yield from _paths(subgraph, (*above, name))


def check_guarded_tools(graph: Graph) -> None:
    """A misspelt tool would silently lack its identity."""
    for subgraph in filter(None, map(subgraph_of, graph.nodes.values())):
        check_guarded_tools(subgraph)
    options = options_in(graph.channels)
    tools = getattr(getattr(graph.nodes.get("tools"), "bound", None), "tools_by_name", {})
    if options and (strangers := sorted(options.expected - set(tools))):
        raise ValueError(
            f"OnceMiddleware names the tool {strangers[0]!r}, and the agent has only "
            f"{list(tools)}. If a subagent has it, or a middleware adds it, name it in later=[...]"
        )
