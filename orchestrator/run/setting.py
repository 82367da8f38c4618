"""What a lab has learnt of where trials run, and how a manifest gathers that from several."""

import hashlib
import json
from collections.abc import Iterator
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


def other_version(manifest: Manifest, new: Setting | Manifest) -> tuple[str, str, str] | None:
    """A package or a server, its version in the manifest, and the other one that is new."""
    before = dict(_versions(manifest))
    for (place, name), version in _versions(new):
        if before.get((place, name), version) != version:
            return name, before[place, name], version
    return None


def _versions(setting: Setting | Manifest) -> Iterator[tuple[tuple[str, str], str]]:
    for place, versions in setting.packages.items():
        yield from (((place, p), versions[p]) for p in sorted(versions) if p != "resumebench")
    for name, described in setting.backends.items():
        if version := described.get("server_version") or described.get("version"):
            yield ("", name), version.partition(" (")[0]  # without who packaged it


def gathered(manifest: Manifest, new: Setting | Manifest) -> dict[str, Any]:
    """The manifest's fields, with what is new."""
    return {
        "strays": list(dict.fromkeys([*manifest.strays, *new.strays]))[:_MOST_STRAYS],
        "hosts": list({host["name"]: host for host in [*manifest.hosts, *new.hosts]}.values()),
        "machines": manifest.machines | new.machines,
        "backends": manifest.backends | new.backends,
        "packages": manifest.packages | new.packages,
    }
