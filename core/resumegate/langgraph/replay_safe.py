"""Which nodes may run again unasked."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from langgraph.constants import START

from resumegate.langgraph.internals import Graph, subgraph_of

GUARDED = "resumegate_guarded"
"""A channel of an agent whose effects are all behind the middleware. It never holds a value."""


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
    """The middleware makes every tool replay-safe, so a name that it lacks is a silent gap."""
    for subgraph in filter(None, map(subgraph_of, graph.nodes.values())):
        check_guarded_tools(subgraph)
    named = {key.partition(":")[2] for key in graph.channels if key.startswith(f"{GUARDED}:")}
    if not named:
        return
    tools = getattr(getattr(graph.nodes.get("tools"), "bound", None), "tools_by_name", {})
    if strangers := sorted(named - set(tools)):
        raise ValueError(
            f"OnceMiddleware names the tool {strangers[0]!r}, and the agent has only {list(tools)}"
        )
    for node in graph.nodes.values():
        middleware = getattr(getattr(node.bound, "func", None), "__self__", None)
        for name in sorted(set(getattr(middleware, "interrupt_on", ())) - named):
            warnings.warn(
                f"the tool {name!r} needs approval, but OnceMiddleware does not name it, so a "
                "recovery may run it again",
                stacklevel=3,
            )
