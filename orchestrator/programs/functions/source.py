"""What a project's source shows, without running any of it."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from resumebench.orchestrator.programs.project_copy import contents

_MOST_FILES = 2000
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The frameworks of docs/recipes.md, by a module of theirs. Agents come before what they build on.
FRAMEWORKS = {
    "pydantic_ai": "pydantic-ai",
    "agents": "openai-agents",
    "google.adk": "adk",
    "strands": "strands",
    "agno": "agno",
    "agent_framework": "agent-framework",
    "claude_agent_sdk": "claude-agent-sdk",
    "crewai": "crewai",
    "workflows": "llamaindex",
    "llama_index": "llamaindex",
    "autogen_agentchat": "autogen",
    "langgraph": "langgraph",
}


def framework_among(modules: Iterable[str]) -> str:
    """Its name, or "" if none of these libraries' modules is a recipe's."""
    imported = [f"{module}." for module in modules]
    found = (n for m, n in FRAMEWORKS.items() if any(i.startswith(f"{m}.") for i in imported))
    return next(found, "")


def names_in(file: Path) -> set[str]:
    """Those that it defines or imports at its top."""
    if tree := _parsed(file):
        return set(_names(tree.body))
    with contextlib.suppress(OSError, ValueError):  # importing it says what is wrong with it
        return set(re.findall(r"(?m)^(?:async )?def (\w+)", file.read_text(errors="replace")))
    return set()


def files_of_functions(folder: Path) -> list[str]:
    """Those of a project that can be checked as they are."""
    found = (file for file in _sources(folder) if names_in(file) >= {"start", "answer", "status"})
    return sorted(str(file.relative_to(folder)) for file in found)


def imported_by(folder: Path) -> set[str]:
    """The modules that a project imports, but for its own."""
    modules = set[str]()
    for node in _nodes(folder):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
    # A folder of the user's is often called `agents` or `workflows`, as two frameworks are.
    paths = (file.relative_to(folder).with_suffix("").parts for file in _sources(folder))
    own = {parts[1] if parts[0] == "src" and parts[1:] else parts[0] for parts in paths}
    return {module for module in modules if module.partition(".")[0] not in own}


def is_used(reference: str, folder: Path) -> bool:
    """Whether the project names that function anywhere but where it defines it."""
    name = re.split("[:.]", reference)[-1]
    for node in _nodes(folder):
        if isinstance(node, _FUNCTIONS):
            if node.name == name and node.decorator_list:  # that may register it as a tool
                return True
        elif name in (getattr(node, key, None) for key in ("id", "attr", "name")):
            return True
    return False


def expected_answers(file: Path) -> Iterator[str]:
    """The texts with which its function `answer` compares the answer."""
    for function in tree.body if (tree := _parsed(file)) else ():
        if isinstance(function, _FUNCTIONS) and function.name == "answer":
            given = {parameter.arg for parameter in function.args.args[2:3]}
            for comparison in (n for n in ast.walk(function) if isinstance(n, ast.Compare)):
                parts = list(ast.walk(comparison))
                if any(isinstance(part, ast.Name) and part.id in given for part in parts):
                    values = (part.value for part in parts if isinstance(part, ast.Constant))
                    yield from (value for value in values if isinstance(value, str))


def _nodes(folder: Path) -> Iterator[ast.AST]:
    return (node for tree in map(_parsed, _sources(folder)) if tree for node in ast.walk(tree))


def _sources(folder: Path) -> list[Path]:
    return [path for path in contents(folder) if path.suffix == ".py"][:_MOST_FILES]


def _parsed(file: Path) -> ast.Module | None:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes())
    return None


def _names(statements: Iterable[ast.AST]) -> Iterator[str]:
    for node in statements:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            yield from _names(ast.iter_child_nodes(node))
