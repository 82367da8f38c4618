"""What a file's source shows, without running any of it."""

import ast
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

# The frameworks of docs/recipes.md, by a module of theirs. Agents come before what they build on.
FRAMEWORKS = {
    "pydantic_ai": "pydantic-ai",
    "agents": "openai-agents",
    "google.adk": "adk",
    "strands": "strands",
    "agno": "agno",
    "agent_framework": "agent-framework",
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
    try:
        return set(_names(ast.parse(file.read_bytes()).body))
    except (OSError, ValueError):
        return set()
    except SyntaxError:  # importing it says where
        with contextlib.suppress(OSError):
            return {n for n in ("answer", "open") if f"def {n}(".encode() in file.read_bytes()}
        return set()


def _names(statements: Iterable[ast.AST]) -> Iterator[str]:
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            yield from _names(ast.iter_child_nodes(node))
