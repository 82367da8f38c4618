"""Finds what APP names."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from resumegate.cli.arguments import APP_HELP, BadInput

_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")


def find(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise BadInput(f"APP must be {APP_HELP}")
    try:
        if where.endswith(".py"):
            module = _import_file(where)
        else:
            sys.path[:0] = [str(Path.cwd()), str(Path.cwd() / "src")]
            module = importlib.import_module(where)
    except ImportError as error:
        raise BadInput(f"cannot import {where}: {error}") from None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        near = difflib.get_close_matches(name, vars(module), n=1)
        hint = f". Did you mean {near[0]!r}?" if near else ""
        raise BadInput(f"{where} has no {name!r}{hint}") from None


def _import_file(where: str) -> ModuleType:
    """Under the name that the project's other modules know it by."""
    file = Path(where).resolve()
    if not file.is_file():
        raise BadInput(f"there is no file {where}")
    home = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    marked = (f for f in (home, *home.parents) if any((f / m).is_file() for m in _ROOT_MARKS))
    root = next(marked, home)
    sys.path[:0] = map(str, dict.fromkeys([home, root, root / "src", Path.cwd(), file.parent]))
    name = ".".join(file.relative_to(home).with_suffix("").parts).removesuffix(".__init__")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec and spec.origin and Path(spec.origin).resolve() == file:
        return importlib.import_module(name)
    # Its name is taken, as `queue` and `select` are.
    spec = importlib.util.spec_from_file_location(f"resumegate_app_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
