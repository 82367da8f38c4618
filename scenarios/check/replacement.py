"""Replaces the user's effects, so that the real ones cannot run.

A function keeps its identity and loses its code. So it does not matter who already holds it, or
under which name: an import, a closure, a default argument, a table of tools.
"""

import ast
import contextlib
import difflib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from resumebench.scenarios.check.project import Project, WorkflowError, blamed, original
from resumebench.scenarios.check.retries import enclosed, is_the_gates, retries
from resumebench.scenarios.check.signatures import signature_of

_STAND_IN = "the stand-in goes here"
STAND_IN_FILE = "<replaced by resumebench>"
_HOOK = f"__import__('sys').modules[{__name__!r}].replace_defined(globals())"

_watched: dict[Path, list[Callable[[Mapping[str, Any]], None]]] = {}


@dataclass(frozen=True)
class Replaced:
    name: str
    signature: inspect.Signature
    code: CodeType  # the original
    is_async: bool
    retried: bool = False  # by a decorator, which stays in force


StandIn = Callable[[Replaced], Callable[..., Any]]


def replace_effects(project: Project, effects: Mapping[str, str], stand_in: StandIn) -> bool:
    """`effects` maps names to MODULE:FUNCTION. Returns whether any of them is async."""
    replaced: dict[FunctionType, Replaced] = {}

    def replace(name: str, namespace: Mapping[str, Any]) -> None:
        functions = list(dict.fromkeys(_functions(_find(effects[name], namespace))))
        if not functions:
            raise WorkflowError(
                f"--effect {effects[name]}: this is not a function, method or tool written in "
                "Python. Name the function that calls it."
            )
        beneath = _beneath_retries(functions, re.split("[:.]", effects[name])[-1], replaced)
        for function, retried in beneath.items():
            if function not in replaced:
                chain = list(_functions(function))
                is_async = any(map(inspect.iscoroutinefunction, chain))
                code = chain[-1].__code__
                replaced[function] = Replaced(name, signature_of(function), code, is_async, retried)
                swap(function, replaced[function], stand_in(replaced[function]))

    def replace_if_defined(name: str, namespace: Mapping[str, Any]) -> None:
        with contextlib.suppress(WorkflowError):
            replace(name, namespace)

    for name, reference in effects.items():
        module, _, path = reference.rpartition(":")
        if file := project.file_of(module):
            _refuse_a_typo(reference, file, path)
            _watched.setdefault(original(file), []).append(
                functools.partial(replace_if_defined, name)
            )
        elif module not in sys.modules:
            raise WorkflowError(
                f'--effect {reference}: there is no module "{module}" in '
                f"{', '.join(project.paths)} or in the environment of {sys.executable}."
            )
    _watch_imports()
    # The workflow's own file comes last, since it may call the others as it is imported.
    entry = project.file_of(project.entry)
    for name in sorted(effects, key=lambda n: project.file_of(_module(effects[n])) == entry):
        with blamed(f"Importing {_module(effects[name])}"):
            replace(name, vars(project.load(_module(effects[name]))))
    return any(found.is_async for found in replaced.values())


def replace_defined(namespace: Mapping[str, Any]) -> None:
    """Runs after each statement of a module that has an effect, which may call it at import."""
    for replace in _watched.get(original(namespace["__file__"]), ()):
        replace(namespace)


def _module(reference: str) -> str:
    return reference.rpartition(":")[0]


def _missing(reference: str, name: str, known: Sequence[str]) -> WorkflowError:
    near = difflib.get_close_matches(name, known, n=1)
    hint = f' Did you mean "{near[0]}"?' if near else ""
    return WorkflowError(f'--effect {reference}: "{name}" is not defined there.{hint}')


def _refuse_a_typo(reference: str, file: Path, path: str) -> None:
    """Without running the module, where its source already shows it."""
    source = file.read_text(encoding="utf-8", errors="replace")
    words, name = set(re.findall(r"\w+", source)), path.partition(".")[0]
    if name not in words and "__getattr__" not in words and "import *" not in source:
        raise _missing(reference, name, sorted(words))


def _find(reference: str, namespace: Mapping[str, Any]) -> Any:
    first, *rest = reference.rpartition(":")[2].split(".")
    name, known = first, list(namespace)
    try:
        found = namespace[first] if first in namespace else namespace["__getattr__"](first)
        for name in rest:
            known = dir(found)
            found = getattr(found, name)
    except (KeyError, AttributeError):
        raise _missing(reference, name, known) from None
    return found


def _functions(thing: Any) -> Iterator[FunctionType]:
    """The Python functions that calling or invoking `thing` comes down to, outermost first."""
    if inspect.ismethod(thing):
        yield from _functions(thing.__func__)
    elif isinstance(thing, FunctionType):
        yield thing
        yield from _functions(getattr(thing, "__wrapped__", None))
    elif thing is not None and not isinstance(thing, type):
        parts = (
            "func",
            "coroutine",
            "afunc",
            "entrypoint",
            "__wrapped__",
        )  # of tools, tasks and partials
        inner = [part for name in parts if (part := getattr(thing, name, None))]
        own = [vars(type(thing)).get(name) for name in ("_run", "_arun", "__call__")]
        for part in inner or own:
            if not isinstance(part, type(thing)):
                yield from _functions(part)


def _beneath_retries(
    functions: Sequence[FunctionType], name: str, replaced: Collection[FunctionType]
) -> dict[FunctionType, bool]:
    """Leaves out each decorator down to the innermost that retries or guards, and says which."""
    beneath = dict.fromkeys(functions, False)
    for function in functions:
        inner = getattr(function, "__wrapped__", None) or enclosed(function, name)
        if (
            function not in replaced
            and (rest := list(_functions(inner)))
            and (is_the_gates(function) or retries(function, inner))
        ):
            beneath = {f: was for f, was in beneath.items() if function not in _functions(f)}
            beneath |= dict.fromkeys(rest, not is_the_gates(function))
    return beneath


def swap(function: FunctionType, replaced: Replaced, stand_in: Callable[..., Any]) -> None:
    free = function.__code__.co_freevars  # the new code must have as many
    define, wait = ("async def", "await") if replaced.is_async else ("def", "")
    names = ", ".join(f"free{n}" for n in range(len(free)))
    source = (
        f"def outer({names}):\n"
        f"    {define} inner(*args, **kwargs):\n"
        f"        if False: [{names}]\n"
        f"        return {wait} {_STAND_IN!r}.__call__(*args, **kwargs)\n"
        "    return inner"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, STAND_IN_FILE, "exec"), scope)
    code = scope["outer"](*free).__code__
    constants = tuple(stand_in if value == _STAND_IN else value for value in code.co_consts)
    vars(function)["__signature__"] = replaced.signature  # tools are described from it
    vars(function)["replaced_as"] = replaced.name
    function.__code__ = code.replace(co_consts=constants, co_name=function.__code__.co_name)


class _Hooked(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node, self._hook(node)]
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return node
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom):
            return [node, self._hook(node)]
        return self.generic_visit(node)

    def _hook(self, after: ast.AST) -> ast.stmt:
        hook = ast.parse(_HOOK).body[0]
        for part in ast.walk(hook):
            ast.copy_location(part, after)
        return hook


def _watch_imports() -> None:
    """By file and not by name, because one file can be imported twice under two names."""
    get_code = SourceFileLoader.get_code

    def hooked(loader: SourceFileLoader, name: str) -> CodeType | None:
        if original(loader.path) not in _watched:
            return get_code(loader, name)
        tree = ast.parse(loader.get_data(loader.path), loader.path)
        code: CodeType = compile(_Hooked().visit(tree), loader.path, "exec", dont_inherit=True)
        return code

    setattr(SourceFileLoader, get_code.__name__, hooked)
