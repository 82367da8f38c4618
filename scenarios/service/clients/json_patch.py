"""JSON Patch (RFC 6902), in which AG-UI sends the changes of a state."""

import copy
from typing import Any


def patched(document: Any, patch: Any) -> Any:
    """A changed copy. Raises ValueError unless every operation fits."""
    # With a holder around it, the whole document is a member like any other.
    holder = {"": copy.deepcopy(document)}
    try:
        for operation in patch:
            _apply(holder, copy.deepcopy(operation))
        return holder[""]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the patch does not fit: {error!r}") from None


def _apply(holder: dict[str, Any], operation: dict[str, Any]) -> None:
    verb = operation["op"]
    if verb not in ("add", "remove", "replace", "move", "copy", "test"):
        raise ValueError(f"{verb!r} is no operation")
    value = operation["value"] if verb in ("add", "replace", "test") else None
    if verb in ("move", "copy"):
        parent, key = _place(holder, operation["from"])
        value = parent.pop(key) if verb == "move" else copy.deepcopy(parent[key])
    parent, key = _place(holder, operation["path"])
    if verb == "test":
        if parent[key] != value:
            raise ValueError(f"the test of {operation['path']} fails")
        return
    if verb in ("remove", "replace"):
        del parent[key]
    if verb == "remove":
        return
    if isinstance(parent, list):
        parent.insert(key, value)
    else:
        parent[key] = value


def _place(holder: Any, pointer: str) -> tuple[Any, Any]:
    """The object or array that has the member, and its name or index there."""
    parent, key = [holder], 0
    for part in pointer.split("/"):
        parent = parent[key]
        key = _key_in(parent, part.replace("~1", "/").replace("~0", "~"))
    if parent is holder and pointer:
        raise ValueError(f"{pointer!r} is no pointer")
    return parent, key


def _key_in(parent: Any, name: str) -> Any:
    if isinstance(parent, dict):
        return name
    if isinstance(parent, list) and (name == "-" or name.isdecimal()):
        index = len(parent) if name == "-" else int(name)
        if index <= len(parent):
            return index
    raise KeyError(name)
