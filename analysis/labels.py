"""The words for cells, arms and outcomes that the report and the terminal share."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.history import group_by
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.reading import R, Row, with_verdict

VERDICT_SIGNS = {"violated": "✗", "held": "✓", "inconclusive": "?", "unsupported": "–"}
_PHRASES = {
    "node_ms": "node {} ms",
    "jitter_ms": "jitter {} ms",
    "racers": "{} racers",
    "rate_per_s": "{} a second",
    "message_bytes": "{} B a turn",
    "subject": "{}",
    "backend": "{}",
    "gate": "{}",
}


def setting_label(key: str, value: Any) -> str:
    if (key, value) == ("gate", "none"):
        return "no gate"
    if (key, value) == ("racers", 1):
        return "1 racer"
    return _PHRASES[key].format(value) if key in _PHRASES else f"{key} {value}"


def settings_label(settings: Mapping[str, Any]) -> str:
    """Such as "postgres, no gate, 4 racers"."""
    return ", ".join(setting_label(key, value) for key, value in settings.items())


def arm_label(cell: Row, keys: Sequence[str]) -> str:
    return settings_label({key: cell.keys[key] for key in keys})


def gate_phrase(gate: str) -> str:
    return "without a gate" if gate == "none" else f"behind {gate}"


def is_service(cell: Row) -> bool:
    """Whatever guards a user's service is its own, so the key `gate` says nothing of it."""
    return str(cell.keys["subject"]).lower().endswith(".toml")


def outcomes_label(outcomes: Mapping[Outcome, int]) -> str:
    """Such as "8 duplicated, 2 once"."""
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in outcomes.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def violations_first(cells: Sequence[Row], sentences: Sequence[str]) -> str:
    """A finding about cost, which must not pass over work that was done wrongly."""
    if not (broken := with_verdict(cells, Verdict.VIOLATED)):
        return " ".join(sentences)
    count = f"{len(broken):,} of {counted(len(cells), 'cell')}"
    return " ".join([f"Resuming went wrong in {count}: {broken[0].evidence}.", *sentences])


def abridged(cells: Sequence[R], most: int) -> list[R]:
    """At most that many cells, in their order, spread evenly within each verdict. A rare verdict
    keeps all of its cells, so that one violation among thousands is never the one left out."""
    by_verdict = group_by(cells, lambda cell: cell.verdict)
    kept: list[R] = []
    for place, same in enumerate(sorted(by_verdict.values(), key=len)):
        share = min(len(same), (most - len(kept)) // (len(by_verdict) - place))
        kept += [same[n * len(same) // share] for n in range(share)]
    return sorted(kept, key=lambda cell: cell.number)
