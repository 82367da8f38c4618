"""Reads what a user's file declares, without running it: its imports may exist only in workers."""

import ast
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError


def declared(path: Path, name: str, shape: Any, example: Any) -> Any:
    """The value of a constant, or None. Raises ValueError, with a message for the user."""
    try:
        statements = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f'"{path}" cannot be read: {error}.') from None
    for statement in reversed(statements):
        match statement:
            case (
                ast.Assign(targets=[ast.Name(found)], value=value)
                | ast.AnnAssign(target=ast.Name(found), value=ast.expr() as value)
            ) if found == name:
                try:
                    return TypeAdapter(shape).validate_python(ast.literal_eval(value))
                except (ValidationError, ValueError, TypeError):
                    raise ValueError(
                        f"{path}, line {statement.lineno}: write {name} as plain values, such as "
                        f"{name} = {example!r}. It is read without running the file."
                    ) from None
    return None
