"""The properties of the resume contract, by the paper's abbreviations and in words."""

from collections.abc import Iterable

PROPERTIES = {
    "PC": "recovery goes on from the recorded state",
    "EO": "an effect fires once, across interrupts and crashes",
    "FD": "each fork of a question gets its own answer",
    "CV": "state that breaks the schema is refused",
    "CO-c": "a question takes one answer",
    "CO-e": "a duplicate emits nothing",
    "RD": "the same stored log gives the same decision",
    "FI": "the API tells a fork from a retry",
    "liveness": "the run can always be finished",
    "routing": "beyond the paper's contract, an answer reaches its own question, or gets an error",
    "consent": "beyond the paper's contract, a step gets the answer given, to what was shown",
    "clients": "beyond the paper's contract, what real clients send repeats no effect",
}
_IN_WORDS = {
    "PC": "prefix continuation",
    "EO": "effect exactly once",
    "FD": "fork determinism",
    "CV": "checkpoint validity",
    "CO": "consume once",
    "CO-c": "consume once, by count",
    "CO-e": "consume once, by effect",
    "RD": "recovery determinism",
    "FI": "fork intent",
}


def spelled(name: str) -> str:
    """Such as "fork determinism (FD)". A name that is a word already stays as it is."""
    return f"{_IN_WORDS[name]} ({name})" if name in _IN_WORDS else name


def abbreviations(names: Iterable[str]) -> str:
    """A key to those of the names that need one, such as "FD: fork determinism."."""
    return " ".join(f"{n}: {_IN_WORDS[n]}." for n in dict.fromkeys(names) if n in _IN_WORDS)
