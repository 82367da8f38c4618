"""From the options of a check to its scenario."""

import re

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import LONGEST_SEARCH_S
from resumebench.orchestrator.plan.scenario import Scenario, parse_scenario
from resumebench.orchestrator.programs import description
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.table import sort_of

_SETTABLE = ("key", "keep_saver")  # of a description. The others have an option.
_NOT_SET = ("kind", "described", "workflow", "api", "input_number", *description.KEYS)
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]*)")


def scenario_of(options: Options) -> Scenario:
    described = sort_of(options.target).describe(options)
    if taken := [key for key in options.set if key in _NOT_SET and key not in _SETTABLE]:
        raise BadInput(f'--set: "{taken[0]}" cannot be set in a check. See check --help.')
    table = {"kind": "check", "described": described, "explore_s": seconds_of(options.explore)}
    if described.more_inputs:
        table["input_number"] = list(range(1, len(described.more_inputs) + 2))
    return parse_scenario({**table, **options.set}, "check", "check", options.set)


def seconds_of(text: str) -> float:
    """Without a duration, or with 0, there is no search."""
    found = _DURATION.fullmatch(text.strip().lower() or "0")
    if not found or found[2] not in _UNITS:
        raise BadInput(f'--explore "{text[:40]}": write a duration, such as 60s, 5m or 1h.')
    if (seconds := float(found[1]) * _UNITS[found[2]]) > LONGEST_SEARCH_S:
        raise BadInput(f'--explore "{text}": the longest search is 1h.')
    return seconds
