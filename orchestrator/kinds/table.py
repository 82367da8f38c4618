"""Every kind of experiment. A kind is imported when it is asked for, as some are slow to load."""

from pkgutil import resolve_name
from typing import Any

from resumebench.orchestrator.kinds.kind import Kind

# By name: its module in this package, which has a KIND, and what `list` says of it.
KINDS = {
    "race": ("race", "several workers answer one approval at once"),
    "window": ("window", "the widest gap at which two answers both fire"),
    "kill": ("kill", "a SIGKILL at a named point or a timed offset, then recovery"),
    "fault": ("fault", "frozen workers, and database and network faults"),
    "chaos": ("chaos.kind", "faults together over many runs, searched and shrunk"),
    "overhead": ("overhead", "what a gate adds to latency"),
    "load": ("load.protocol", "an approval service under open-loop load"),
    "growth": ("growth", "stored bytes and step latency as a run grows"),
    "upgrade": ("upgrade", "park under one version, resume under another"),
    "conformance": ("conformance.cell", "probes of the resume contract"),
    "check": ("check.kind", "probes of a workflow of the user's own"),
}


def kind_named(name: str) -> Kind[Any]:
    kind: Kind[Any] = resolve_name(f"{__package__}.{KINDS[name][0]}:KIND")
    return kind
