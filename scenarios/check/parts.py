"""The nodes and tools of a graph: which of them have run, and which effects each can reach.

Reach is read from the code: a function reaches whatever it names, as far as that is the user's own.
"""

import functools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

import resumebench
from resumebench.scenarios.check.project import is_users
from resumebench.scenarios.check.replacement import STAND_IN_FILE

_MOST_OBJECTS = 20_000
# Where LangGraph and LangChain keep the functions that they were given.
_HOLDERS = ("func", "afunc", "coroutine", "__wrapped__", "bound", "steps", "tools_by_name")


class Ran(BaseCallbackHandler):
    """Notes the names of the nodes and tools that begin."""

    run_inline = True

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def on_chain_start(self, *_: Any, metadata: Any = None, **more: Any) -> None:
        if node := (metadata or {}).get("langgraph_node"):
            self.names[str(node)] = None

    def on_tool_start(self, serialized: Any, *_: Any, **more: Any) -> None:
        self.names[str((serialized or {}).get("name"))] = None


class Part:
    """`effects` are the names of replaced functions, and of routes that its texts end in."""

    def __init__(self, start: Any, effects: Mapping[str, str], routes: list[str]) -> None:
        self.inner: dict[str, Any] = {}  # the tools, tasks and graphs that it calls
        self.texts: set[str] = set()
        self.effects: set[str] = set()
        self._names: set[str] = set()
        seen: dict[int, Any] = {}
        waiting = [start]
        while waiting and len(seen) < _MOST_OBJECTS:
            if id(thing := waiting.pop()) not in seen:
                seen[id(thing)] = thing
                waiting += self._visit(thing, thing is start)
        # A method's object is often known only when the code runs.
        for name, reference in effects.items():
            path = reference.rpartition(":")[2]
            if "." in path and path.rpartition(".")[2] in self._names:
                self.effects.add(name)
        self.effects &= {*effects, "the marker"}
        self.effects |= {r for r in routes if any(_names_route(text, r) for text in self.texts)}

    def _visit(self, thing: Any, is_start: bool) -> Iterator[Any]:
        is_task = type(thing).__name__ == "_TaskFunction"
        if not is_start and (is_task or isinstance(thing, BaseTool | Pregel)):
            self.inner[thing.__name__ if is_task else thing.name] = thing
        elif thing is resumebench.effect:
            self.effects.add("the marker")
        elif isinstance(thing, FunctionType):
            yield from self._named_by(thing)
        elif isinstance(thing, MethodType):
            yield from (thing.__func__, thing.__self__)
        elif isinstance(thing, functools.partial):
            yield from (thing.func, *thing.args, *thing.keywords.values())
        elif isinstance(thing, dict | list | tuple):
            yield from list(thing.values() if isinstance(thing, dict) else thing)
        elif isinstance(thing, str):
            self.texts.add(thing)
        elif _is_the_users(kind := thing if isinstance(thing, type) else type(thing)):
            # Only the methods that something names: a client's class has every effect.
            wanted = {*self._names, "__call__", "_run", "_arun", "invoke", "ainvoke"}
            for owner in (thing, *filter(_is_the_users, kind.__mro__)):
                own = dict(getattr(owner, "__dict__", {}))
                yield from (getattr(v, "__func__", v) for name, v in own.items() if name in wanted)
        elif type(thing).__module__.startswith(("langgraph", "langchain")):
            yield from filter(None, (getattr(thing, name, None) for name in _HOLDERS))

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        if code.co_filename == STAND_IN_FILE:
            self.effects.add(vars(function).get("replaced_as", ""))
            return
        yield vars(function).get("__wrapped__")
        if not is_users(code.co_filename):
            return
        names, texts = _mentions(code)
        self._names |= names
        self.texts |= texts
        found = [function.__globals__.get(name) or sys.modules.get(name) for name in names]
        found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            try:
                found.append(cell.cell_contents)
            except ValueError:  # not assigned yet
                continue
        modules = {one for one in found if isinstance(one, ModuleType)}
        for one in found:
            if isinstance(one, ModuleType):
                members = [member for name, member in vars(one).items() if name in names]
                found += [m for m in members if not (isinstance(m, ModuleType) and m in modules)]
                modules |= {member for member in members if isinstance(member, ModuleType)}
            else:
                yield one


def parts_of(graph: Any, effects: Mapping[str, str], routes: list[str]) -> dict[str, Part]:
    """By name, also those of subgraphs. Two of one name count as one."""
    parts: dict[str, Part] = {}
    waiting, seen = [(graph.name, graph)], {id(graph)}
    for name, thing in waiting:
        if isinstance(thing, Pregel):
            inner = {k: node.bound for k, node in thing.nodes.items() if not k.startswith("__")}
        else:
            part = Part(thing, effects, routes)
            inner = part.inner
            parts.setdefault(name, part).effects |= part.effects
        waiting += [(key, one) for key, one in inner.items() if id(one) not in seen]
        seen |= set(map(id, inner.values()))
    return parts


def _mentions(code: CodeType) -> tuple[set[str], set[str]]:
    names, texts = set(code.co_names), set[str]()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _mentions(constant)
            names, texts = names | inner[0], texts | inner[1]
        else:
            listed = constant if isinstance(constant, tuple | frozenset) else [constant]
            texts |= {one for one in listed if isinstance(one, str)}
    return names, texts


def _is_the_users(kind: type) -> bool:
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<")


def _names_route(text: str, route: str) -> bool:
    fixed = [part for part in route.split("/")[1:] if part and part[0] not in "*{"]
    return bool(fixed) and f"/{fixed[-1]}" in text
