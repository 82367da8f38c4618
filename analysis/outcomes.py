"""The outcomes of a trial, and the verdicts on a cell."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum


class Outcome(StrEnum):
    """Gravest first: a trial that earns several gets the first of them."""

    VOID = "void"
    DUPLICATED = "duplicated"
    WRONG_ANSWER = "wrong_answer"
    LOST = "lost"
    STRANDED = "stranded"
    PROPERTY_VIOLATED = "property_violated"
    IN_DOUBT = "in_doubt"
    ONCE = "once"


class Verdict(StrEnum):
    """Gravest first."""

    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"
    HELD = "held"
    UNSUPPORTED = "unsupported"


VIOLATIONS = frozenset(Outcome) - {Outcome.VOID, Outcome.IN_DOUBT, Outcome.ONCE}
GRAVITY = {name: place for names in (Outcome, Verdict) for place, name in enumerate(names)}


def tally(found: Iterable[Outcome]) -> Counter[Outcome]:
    """How often each came about, gravest first."""
    return Counter(sorted(found, key=GRAVITY.__getitem__))
