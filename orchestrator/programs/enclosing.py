"""Makes the enclosure in which a user's code runs on a host, or refuses to run it there."""

from collections.abc import Collection, Sequence
from pathlib import Path

from resumebench.errors import BadInput
from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.confinement.enclosure import Enclosure, withheld
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.project_copy import contents, copy_here, unpack
from resumebench.scenarios.subjects.catalog import NO_TELEMETRY

UNCONFINED = (
    "To go on without confinement, pass --unconfined, or set `unconfined = true` beside your other "
    "options. Whatever you have not named as an effect then happens for real, many times."
)
# Each of these would otherwise report home or look for credentials, and so stop the check.
QUIET = {
    **NO_TELEMETRY,
    **dict.fromkeys(
        (
            "AGNO_TELEMETRY",
            "ANONYMIZED_TELEMETRY",
            "CREWAI_TRACING_ENABLED",
            "HAYSTACK_TELEMETRY_ENABLED",
            "MEM0_TELEMETRY",
            "npm_config_update_notifier",
        ),
        "false",
    ),
    **dict.fromkeys(
        (
            "AWS_EC2_METADATA_DISABLED",
            "CREWAI_DISABLE_TELEMETRY",
            "CREWAI_DISABLE_TRACKING",
            "CREWAI_DISABLE_VERSION_CHECK",
            "CREWAI_TESTING",  # or its first run asks whether to upload a trace
            "HF_HUB_DISABLE_TELEMETRY",
            "LANGGRAPH_NO_VERSION_CHECK",
            "LITELLM_LOCAL_MODEL_COST_MAP",
            "NO_GCE_CHECK",
            "OPENAI_AGENTS_DISABLE_TRACING",
            "UV_NO_SYNC",  # or `uv run` would install the copy into the project's environment
        ),
        "true",
    ),
    **dict.fromkeys(
        (
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "LANGGRAPH_CLI_NO_ANALYTICS",
            "NEXT_TELEMETRY_DISABLED",
            "PYDANTIC_AI_NO_VERSION_CHECK",
        ),
        "1",
    ),
}


def enclose(
    lab: Lab,
    connection: Connection,
    described: Description,
    root: Path,
    used: Sequence[Path] = (),
    passed: Collection[str] = (),
) -> Enclosure:
    """A new one, with a new copy of the project. `used` are paths that it has to have, and
    `passed` the variables that the code is given beside those of its description."""
    if not described.unconfined and (lack := connection.request("confinement")):
        raise BadInput(
            f'host "{connection.host.name}" cannot confine your code: {lack}. Run the check on '
            f"Linux 5.9 or later, for example in a Docker container. {UNCONFINED}"
        )
    lab.refusals.withheld = withheld() - {*QUIET, *described.env, *passed}
    hosts, writes = [*described.allow_hosts, *lab.allow_hosts], described.allow_writes
    made = Enclosure(connection.folder(), str(root), hosts, writes, not described.unconfined)
    if connection.host.kind == "local":
        copy_here(root, Path(made.copies), used, [Path(path) for path in writes])
    else:
        unpack(lab, connection, root, contents, made.copy_of(root))
    return made
