"""What a probe of the refund agent costs, against an earlier release: check.py CHECKOUT

CHECKOUT is a checkout of that release, after `make setup`. Run this on an idle machine.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROUNDS = 3


class Cost(NamedTuple):
    probes: int
    wall_s: float
    processor_s: float


def processor_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def whole_check(python: Path, example: Path) -> Cost:
    """From the command to its report, so plain runs and dry runs count too."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, "-m", "resumebench", "check", "--json", "--out", f"{scratch}/run"]
        began_s, used_s = time.perf_counter(), processor_s()
        done = subprocess.run(command, cwd=example, capture_output=True, timeout=1800)
        wall_s, used_s = time.perf_counter() - began_s, processor_s() - used_s
    assert done.returncode == 1, done.stderr  # the agent is flawed
    cells = json.loads(done.stdout)["cells"]
    assert all(cell["verdict"] in ("held", "violated") for cell in cells)
    return Cost(len(cells), wall_s, used_s)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    checkout = Path(sys.argv[1]).absolute()
    pythons = {"earlier": checkout / ".venv/bin/python", "this": Path(sys.executable)}
    costs: dict[str, list[Cost]] = {name: [] for name in pythons}
    for _ in range(ROUNDS):
        for name, python in pythons.items():
            costs[name].append(whole_check(python, checkout / "examples/refund_agent"))
    wall, processor = {}, {}
    for name, rounds in costs.items():
        wall[name] = median(cost.wall_s / cost.probes for cost in rounds)
        processor[name] = median(cost.processor_s / cost.probes for cost in rounds)
        print(
            f"{name}: {rounds[0].probes} probes in {median(c.wall_s for c in rounds):.1f} s. Each "
            f"takes {wall[name] * 1000:.0f} ms, and {processor[name] * 1000:.0f} ms of CPU time"
        )
    print(
        f"a probe takes {wall['this'] / wall['earlier']:.2f} of the time (target: at most 0.5), "
        f"and {processor['this'] / processor['earlier']:.2f} of the CPU time"
    )


if __name__ == "__main__":
    main()
