"""What a lab has learnt of where trials run, and how a manifest gathers that from several."""

import hashlib
import json
from typing import Any

from resumebench.analysis.hardware import hardware_of
from resumebench.analysis.history import Record
from resumebench.analysis.run import Machine, Manifest
from resumebench.hosts.remote.agent import identity, limits
from resumebench.orchestrator.lab import Lab

_MOST_STRAYS = 100


class Setting(Record):
    """These fields of a manifest."""

    strays: list[str]
    hosts: list[dict[str, Any]]
    machines: dict[str, Machine]
    backends: dict[str, dict[str, str]]
    packages: dict[str, dict[str, str]]


def machine_of(lab: Lab) -> tuple[str, Machine]:
    """The name ends in a digest, because machines that differ may have the same host name."""
    here, hosts = identity.describe(), [connection.facts for connection in lab.fleet.connections]
    machine = Machine(hostname=here["hostname"], hardware=hardware_of(hosts), system=here["system"])
    facts = json.dumps([here["boot_id"], limits.core_numbers(), machine.hardware])
    return f"{machine.hostname}-{hashlib.sha256(facts.encode()).hexdigest()[:6]}", machine


def setting_of(lab: Lab) -> Setting:
    return Setting(
        strays=lab.ledger.strays[:_MOST_STRAYS],
        hosts=lab.fleet.describe(),
        machines=dict([machine_of(lab)]),
        backends={name: backend.describe() for name, backend in lab.backends.items()},
        packages=lab.templates.packages,
    )


def other_version(manifest: Manifest, new: Setting | Manifest) -> tuple[str, str] | None:
    """A package that they have in different versions, as each of them has it."""
    for name, versions in new.packages.items():
        before = manifest.packages.get(name, versions)
        for package in sorted((before.keys() & versions.keys()) - {"resumebench"}):
            if before[package] != versions[package]:
                return f"{package} {before[package]}", versions[package]
    return None


def gathered(manifest: Manifest, new: Setting | Manifest) -> dict[str, Any]:
    """The manifest's fields, with what is new."""
    return {
        "strays": list(dict.fromkeys([*manifest.strays, *new.strays]))[:_MOST_STRAYS],
        "hosts": list({host["name"]: host for host in [*manifest.hosts, *new.hosts]}.values()),
        "machines": manifest.machines | new.machines,
        "backends": manifest.backends | new.backends,
        "packages": manifest.packages | new.packages,
    }
