"""Keeps a subject from running a cell whose label promises something that the subject ignores."""

from collections.abc import Collection

from resumebench.scenarios.subjects.interface import Setup, Unsupported

# These tell of the experiment, and ask nothing of a subject.
_NOTES = frozenset(
    {
        "counting",
        "crashes",
        "idempotent",
        "lease_s",
        "part",
        "probing",
        "store_timeout_s",
        "subject_module",
        "unsynced",
    }
)
USUAL = {"saver": "sync", "api": "graph", "durability": "default", "pool_size": 0}


def require_supported(
    setup: Setup,
    workflows: Collection[str],
    heeded: Collection[str] = (),
    gates: Collection[str] = (),
) -> None:
    """Raise Unsupported for any other gate or workflow, and for any option not `heeded`."""
    if setup.gate not in ("none", *gates):
        raise Unsupported(f"{setup.gate} does not fit this subject")
    if setup.options["workflow"] not in workflows:
        raise Unsupported(f'the subject has no workflow "{setup.options["workflow"]}"')
    for name, value in setup.options.items():
        if name not in {"workflow", *_NOTES, *heeded} and (name, value) not in USUAL.items():
            raise Unsupported(f'the subject has no choice of "{name}", so it cannot be {value!r}')
