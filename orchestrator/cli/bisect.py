"""The command `bisect`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resumebench.errors import BadInput
from resumebench.orchestrator.cli import command
from resumebench.orchestrator.run.exit_status import Exit

if TYPE_CHECKING:
    from packaging.version import Version

    from resumebench.orchestrator.plan.releases import Release


def bisect(
    scenario: Annotated[
        str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a name from `list`.")
    ],
    package: Annotated[
        str, typer.Option("--package", metavar="NAME", help="The package whose releases to try.")
    ],
    good: Annotated[
        str, typer.Option("--good", metavar="VERSION", help="A release without the fault.")
    ],
    bad: Annotated[
        str, typer.Option("--bad", metavar="VERSION", help="An older or newer one with it.")
    ],
    sets: command.Sets = None,
    hosts: command.HostsFile = None,
    dsn: command.Dsn = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="For the runs. Default: a new one in results/."),
    ] = None,
    continuing: command.Continue = False,
    undated: Annotated[
        bool, typer.Option("--undated", help="Give each release the newest companions that fit.")
    ] = False,
) -> None:
    """Find the release of a package at which a scenario's verdict changed."""
    from resumebench.hosts.fleet import read_hosts
    from resumebench.orchestrator.cli import bisect_output, terminal
    from resumebench.orchestrator.plan.scenario import bundled_hosts
    from resumebench.orchestrator.run.bisect import Bisection, Subjects
    from resumebench.orchestrator.run.folder import is_used, writing
    from resumebench.orchestrator.run.runner import Settings
    from resumebench.orchestrator.run.series import default_folder

    oldest, newest = sorted([_version("--good", good), _version("--bad", bad)])
    if oldest == newest:
        raise BadInput(f"--good and --bad are both {oldest}. Name two different releases.")
    subjects = Subjects(scenario, sets or [], _package(package))
    listed = read_hosts(hosts or bundled_hosts(scenario), None)
    folder = out or default_folder("bisect", continuing)
    with writing(folder):
        is_used(folder, continuing)
    releases = _releases(subjects.package, oldest, newest, undated)
    settings = Settings(folder, listed, dsn, continuing)
    search = Bisection(subjects, releases, settings, terminal.progress)
    changes = search.changes()
    bisect_output.show(search, changes)
    raise typer.Exit(Exit.INCONCLUSIVE if any(change.skipped for change in changes) else Exit.DONE)


def _version(option: str, typed: str) -> "Version":
    from packaging.version import InvalidVersion, Version

    try:
        if not (version := Version(typed)).local:
            return version
    except InvalidVersion:
        pass
    raise BadInput(f'{option}: "{typed}" is not the number of a release, such as 1.2.9.')


def _package(typed: str) -> str:
    from packaging.utils import InvalidName, canonicalize_name

    try:
        return canonicalize_name(typed, validate=True)
    except InvalidName:
        raise BadInput(f'--package: "{typed}" is not a name, such as langgraph.') from None


def _releases(package: str, oldest: "Version", newest: "Version", undated: bool) -> list["Release"]:
    from resumebench.orchestrator.plan.releases import releases_between

    command.complain(f"listing the releases of {package} from {oldest} to {newest}")
    releases = releases_between(package, oldest, newest)
    # Asked for a date, uv refuses every file that has no upload time.
    if undated or not all(release.day for release in releases):
        return [replace(release, day=None) for release in releases]
    return releases
