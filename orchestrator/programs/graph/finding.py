"""Finds the graphs of a project by reading its source, without running any of it."""

import ast
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from resumebench.orchestrator.programs.project_copy import contents

_COMPILERS = ("compile", "gated", "create_agent", "create_react_agent", "create_deep_agent")
_ASKS = (b"interrupt", b"HumanInTheLoop")
_USUAL_NAMES = ("graph", "agent", "app", "workflow")
_MOST_FILES = 2000


def graphs_in(folder: Path) -> list[str]:
    """Targets, the likeliest first: those of langgraph.json, or else what the source compiles."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((folder / "langgraph.json").read_bytes())["graphs"]
        return [
            f"langgraph.json:{name}"
            for name in sorted(listed, key=lambda name: not _asks(folder, str(listed[name])))
        ]
    files = [path for path in contents(folder) if path.suffix == ".py"][:_MOST_FILES]
    ranked = []
    for file in (path.relative_to(folder) for path in files):
        is_test = any(part.startswith(("test", "conftest")) for part in file.parts)
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for form, line, name in _graphs((folder / file).read_bytes()):
                rank = (is_test, not _asks(folder, str(file)), form, name not in _USUAL_NAMES)
                ranked.append(((*rank, len(file.parts), str(file), -line), f"{file}:{name}"))
    return list(dict.fromkeys(target for _, target in sorted(ranked)))


def _asks(folder: Path, reference: str) -> bool:
    with contextlib.suppress(OSError):
        source = (folder / reference.partition(":")[0]).read_bytes()
        return any(word in source for word in _ASKS)
    return False


def _graphs(source: bytes) -> Iterator[tuple[int, int, str]]:
    """The form, line and name of each: 0 is a finished graph, 1 a factory and 2 a builder."""
    if b"compile" not in source and b"lang" not in source:
        return
    factories = set(_COMPILERS)
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if any(_called(decorator) == "entrypoint" for decorator in node.decorator_list):
                yield 0, node.lineno, node.name
            elif any(_called(inner) in (*_COMPILERS, "StateGraph") for inner in ast.walk(node)):
                factories.add(node.name)
                gives = ast.Return | ast.Yield | ast.ClassDef
                if any(isinstance(inner, gives) for inner in ast.walk(node)):
                    yield 1, node.lineno, node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            called = set(map(_called, ast.walk(node.value)))
            name = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(name, ast.Name) and called & {*factories, "StateGraph"}:
                yield 0 if called & factories else 2, node.lineno, name.id


def _called(node: ast.AST) -> str:
    if not isinstance(node, ast.Call) or ast.unparse(node.func) in ("re.compile", "compile"):
        return ""
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
