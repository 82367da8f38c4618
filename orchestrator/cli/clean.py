"""The command `clean`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from resumebench.orchestrator.cli import command

_SWEEP_S = 120


def clean(
    hosts: Annotated[
        Path | None, typer.Option("--hosts", metavar="FILE", help="Also clean these SSH hosts.")
    ] = None,
    dsn: Annotated[
        str | None, typer.Option("--dsn", metavar="URL", help="Also clean this database server.")
    ] = None,
) -> None:
    """Remove what killed runs left: containers, networks, temporary folders and stores."""
    count = 0
    for removed in _sweep(hosts, dsn):
        print(f"removed {removed}")
        count += 1
    if not count:
        print("Nothing to remove.")


def _sweep(hosts: Path | None, dsn: str | None) -> Iterator[str]:
    from resumebench.errors import BadInput
    from resumebench.hosts.backends import drop_abandoned
    from resumebench.hosts.remote.agent import leftovers
    from resumebench.hosts.transports import docker_engine

    yield from leftovers.remove_abandoned_folders()
    try:
        with docker_engine.open_engine("clean") as client:
            yield from docker_engine.remove_abandoned(client)
    except BadInput:
        command.complain("No Docker engine answers, so no containers were looked for.")
    if dsn:
        yield from drop_abandoned(dsn)
    if hosts:
        yield from _sweep_machines(hosts)


def _sweep_machines(hosts: Path) -> Iterator[str]:
    from resumebench.hosts.fleet import open_fleet, read_hosts
    from resumebench.hosts.remote.agent import leftovers

    machines = [host for host in read_hosts(hosts) if host.kind == "ssh"]
    with (
        tempfile.TemporaryDirectory() as logs,
        open_fleet(machines, Path(logs), lambda text: None) as fleet,
    ):
        for connection in fleet.connections:
            process = connection.spawn_module("clean", leftovers.__name__)
            process.succeed(_SWEEP_S, "could not remove what runs left")
            yield from (f"{line} on {connection.host.name}" for line in process.lines)
