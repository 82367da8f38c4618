"""The words for cells, arms and outcomes that the report and the terminal share."""

from collections.abc import Mapping
from typing import Any

from resumebench.analysis.outcomes import Outcome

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


def gate_phrase(gate: str) -> str:
    return "without a gate" if gate == "none" else f"behind {gate}"


def spaced(name: str) -> str:
    return name.replace("_", " ")


def capital(text: str) -> str:
    """The rest may be a file's name, so it stays as it is."""
    return text[:1].upper() + text[1:]


def outcomes_label(outcomes: Mapping[Outcome, int]) -> str:
    """Such as "8 duplicated, 2 once"."""
    return ", ".join(f"{count:,} {spaced(name)}" for name, count in outcomes.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
