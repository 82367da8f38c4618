"""Every sort of program. A new one is a subclass of `OwnProgram`, and a name in `OWN_SORTS`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.frameworks import framework_named
from resumebench.orchestrator.programs.functions.program import Functions
from resumebench.orchestrator.programs.graph.program import Graph
from resumebench.orchestrator.programs.in_process import InProcess
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.own import OwnProgram
from resumebench.orchestrator.programs.program import Program
from resumebench.orchestrator.programs.service.program import ServiceProgram

OWN_SORTS: tuple[type[OwnProgram], ...] = (ServiceProgram, Functions, Graph)


def sort_of(target: str) -> type[OwnProgram]:
    """What no sort claims goes to the last, whose errors say how a target is written."""
    return next((sort for sort in OWN_SORTS if sort.target_in(target)), OWN_SORTS[-1])


def program_named(
    subject: str, keys: Mapping[str, Any] | None = None, described: Description | None = None
) -> Program:
    """`keys` are those of a description, as a scenario or a run folder has them. Raises ValueError
    or BadInput, with a message for the user."""
    keys = dict(keys or {})
    target = target_of({**keys, "subject": subject})
    if not (target or described):
        return framework_named(subject or "langgraph")
    sort = sort_of(described.target if described else str(target))
    if "effects" in keys:  # the whole description
        described = described or Description(target=str(target))
    elif not described:
        described = sort.describe(sort.complete(Options(target=str(target))))
        keys.pop("target", None)
    described = described.with_keys(keys)
    described.remember_secrets()
    return sort.of(subject, described)


def target_of(keys: Mapping[str, Any]) -> str:
    """Of a cell whose program is a graph, a service or the like. Otherwise ""."""
    subject = str(keys.get("subject", ""))
    return str(sort_of(subject).target_in(subject) or keys.get("target") or "")


def described_today(keys: Mapping[str, Any], typed: Options) -> Description:
    """A recorded cell's program, as its project and the typed options describe it now."""
    target = str(keys.get("target") or target_of(keys))
    sort = sort_of(target)
    if issubclass(sort, InProcess):  # other options refer to these by name
        effects, stubs = (json.loads(keys.get(key, "{}")).values() for key in ("effects", "stubs"))
        typed = replace(typed, effect=[*effects, *typed.effect], stub=[*stubs, *typed.stub])
    options = sort.complete(replace(typed, target=target))
    return sort.describe(replace(options, unconfined=typed.unconfined, offline=False))
