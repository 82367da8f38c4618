"""From a service's file, and the few options that go with one, to the scenario of a check."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.service import keys_of
from resumebench.orchestrator.plan.durations import seconds_of
from resumebench.orchestrator.plan.scenario import Scenario, parse_scenario
from resumebench.orchestrator.plan.surroundings import script_of
from resumebench.scenarios.service.file import read_service

if TYPE_CHECKING:
    from resumebench.orchestrator.plan.check_options import Options

_OPTIONS = ("target", "allow_host", "set", "junit", "markdown", "explore")
_SETTABLE = ("probe", "racers", "reps", "seed", "node_ms", "timeout_s")
_SPARE_S = 10


def service_scenario(options: "Options") -> Scenario:
    path = options.target
    if given := [
        f.name for f in fields(options) if f.name not in _OPTIONS and vars(options)[f.name]
    ]:
        flag = f"--{given[0].replace('_', '-')}"
        raise BadInput(f"{flag} is not for a service. What {path} does not say cannot be set.")
    if strange := [key for key in options.set if key not in _SETTABLE]:
        raise BadInput(f'--set: a service takes {", ".join(_SETTABLE)}, but not "{strange[0]}".')
    service = read_service(Path(path))
    table = {"kind": "check", **keys_of(Path(path), service)}
    table["explore_s"] = seconds_of(options.explore)
    table["allow_hosts"] = json.dumps(list(options.allow_host))
    table["model"] = json.dumps(script_of(service.model) if service.model else None)
    # A request may be waited for, polled for, and then lingered after.
    table["timeout_s"] = min(3600, 2 * service.wait_s + 4 * service.recover_s + _SPARE_S)
    return parse_scenario({**table, **options.set}, "check", "check", options.set)
