"""What a check costs, from the command to its report, on an idle machine.

python benchmarks/check.py [--rounds N] [graph] [service]

Each round runs every way once, in turn, so that drift falls on all alike.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

EXAMPLES = Path(__file__).parents[1] / "examples"
OURS = [sys.executable, "-m", "resumebench"]
SERVICE_TARGET_S, CONFINEMENT_TARGET = 20, 1.1


class Way(NamedTuple):
    command: list[str]
    folder: Path
    exit_status: int


class Cost(NamedTuple):
    probes: float
    wall_s: float
    processor_s: float


def processor_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def whole_check(way: Way) -> Cost:
    """Plain runs and dry runs count too."""
    # The service's `python` is that of the command's environment, and no other code stands in.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PATH"] = os.pathsep.join([str(Path(way.command[0]).parent), env["PATH"]])
    with tempfile.TemporaryDirectory() as scratch:
        command = [*way.command, "--json", "--out", f"{scratch}/run"]
        began_s, used_s = time.perf_counter(), processor_s()
        done = subprocess.run(command, cwd=way.folder, env=env, capture_output=True, timeout=1800)
        wall_s, used_s = time.perf_counter() - began_s, processor_s() - used_s
    assert done.returncode == way.exit_status, done.stderr.decode()
    cells = json.loads(done.stdout)["cells"]
    assert all(cell["verdict"] != "inconclusive" for cell in cells)
    return Cost(len(cells), wall_s, used_s)


def ways_of(subject: str, scratch: Path) -> dict[str, Way]:
    if subject == "graph":  # the agent is flawed
        folder, target, unconfined, status = EXAMPLES / "refund_agent", [], [], 1
    else:
        folder = Path(shutil.copytree(EXAMPLES / "refund_service", scratch / subject))
        # Unless it is told otherwise, an unconfined check runs one probe at a time.
        text = (folder / "gated.toml").read_text()
        (folder / "unconfined.toml").write_text(f"side_by_side = true\n{text}")
        target, unconfined, status = ["gated.toml"], ["unconfined.toml"], 0
    return {
        "confined": Way([*OURS, "check", *target], folder, status),
        "unconfined": Way([*OURS, "check", *unconfined, "--unconfined"], folder, status),
    }


def compare(subject: str, ways: dict[str, Way], rounds: int) -> None:
    costs: dict[str, list[Cost]] = {name: [] for name in ways}
    for number in range(rounds):
        first = number % len(ways)
        for name in [*ways][first:] + [*ways][:first]:
            costs[name].append(whole_check(ways[name]))
    medians = {name: Cost(*map(median, zip(*costs[name], strict=True))) for name in ways}
    for name, (probes, wall_s, used_s) in medians.items():
        each = ", ".join(f"{cost.wall_s:.1f}" for cost in costs[name])
        print(
            f"{subject}, {name}: {probes:.0f} probes in {wall_s:.1f} s ({each}), "
            f"with {used_s:.1f} s of CPU time"
        )
    ours = medians["confined"].wall_s
    ratio = ours / medians["unconfined"].wall_s
    print(f"{subject}: confined takes {ratio:.2f} times as long (target {CONFINEMENT_TARGET})")
    if subject == "service":
        print(f"service: {ours:.1f} s (target {SERVICE_TARGET_S} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=["graph", "service"])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if not set(given.subjects) <= {"graph", "service"}:
        parser.error("the subjects are graph and service")
    with tempfile.TemporaryDirectory() as scratch:
        for subject in dict.fromkeys(given.subjects):
            compare(subject, ways_of(subject, Path(scratch)), given.rounds)


if __name__ == "__main__":
    main()
