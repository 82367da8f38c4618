"""Matches the names that users type against the names that exist."""

import difflib
from collections.abc import Iterable


def canonical(typed: str, names: Iterable[str]) -> str | None:
    """The name that differs from `typed` in letter case at most."""
    return next((name for name in names if name.casefold() == typed.strip().casefold()), None)


def unknown(what: str, typed: str, names: Iterable[str]) -> str:
    """A sentence that rejects `typed`, suggests the nearest name and lists them all."""
    by_folded = {name.casefold(): name for name in names}
    typed = typed[:80]
    near = difflib.get_close_matches(typed.casefold(), by_folded, n=1, cutoff=0.5)
    hint = f' Did you mean "{by_folded[near[0]]}"?' if near else ""
    return f'unknown {what} "{typed}".{hint} Known: {", ".join(by_folded.values())}.'


def choose(what: str, typed: str, names: Iterable[str]) -> str:
    """The name meant, or a ValueError that says which there are."""
    names = list(names)
    if (name := canonical(typed, names)) is None:
        raise ValueError(unknown(what, typed, names))
    return name
