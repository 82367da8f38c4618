"""What a rule is, and what it finds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from resumebench.analysis.history import Emission
from resumebench.analysis.outcomes import GRAVITY, Outcome
from resumebench.analysis.rules.run_history import RunHistory
from resumebench.analysis.sites import Put


class Evidence(NamedTuple):
    """What a rule found, where it can point at the user's code. Otherwise a sentence will do."""

    text: str
    emissions: Sequence[Emission] = ()
    question: Put | None = None


class Rule(NamedTuple):
    name: str  # as users see it. Rules that find the same sort of fault share one.
    outcome: Outcome
    find: Callable[[RunHistory], Iterable[Evidence | str]]
    remedy: str = ""  # for a check, where `kinds/check/remedies.py` has none


class Judgement(NamedTuple):
    outcome: Outcome
    evidence: str
    emissions: Sequence[Emission] = ()
    question: Put | None = None
    run: str = ""
    rule: Rule | None = None  # the one that found it


def gravest_first(found: Iterable[Judgement]) -> list[Judgement]:
    return sorted(found, key=lambda judgement: GRAVITY[judgement.outcome])
