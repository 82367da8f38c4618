"""What `--shard` and `--cluster` take, and the scenarios that they cannot spread."""

import re
from collections.abc import Sequence

from resumebench.errors import BadInput
from resumebench.hosts.fleet import Listed
from resumebench.orchestrator.plan.scenario import Scenario

MOST_SHARDS = 10_000


def parse_shard(typed: str | None) -> tuple[int, int] | None:
    if typed is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(typed), re.ASCII)
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS):
        raise BadInput(
            f'--shard "{typed}": write 2/8 for the second of eight. '
            f"Shards count from 1, and there are at most {MOST_SHARDS:,}."
        )
    return int(found[1]), int(found[2])


def check_for_shards(scenario: Scenario) -> None:
    for cell in scenario.cells:
        if why := cell.why_not_in_shards():
            raise BadInput(f"--shard: {why}")


def check_for_cluster(scenario: Scenario, hosts: Sequence[Listed]) -> None:
    if len(hosts) > 1 or hosts[0].kind != "local":
        raise BadInput(
            "--cluster runs each trial on one Dask worker, and this run has hosts of its own. "
            "To spread such trials, use --shard."
        )
    for cell in scenario.cells:
        if not {"workers", "replicas"} & cell.arm().abilities:
            raise BadInput(
                f"--cluster: {cell.program} is already running, so all Dask workers would share "
                "it. Give it a `command`, by which each can start its own."
            )
