"""What a probe of the refund agent costs, from the command to its report, on an idle machine."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

EXAMPLE = Path(__file__).parents[1] / "examples" / "refund_agent"
ROUNDS = 3


class Cost(NamedTuple):
    probes: int
    wall_s: float
    processor_s: float


def processor_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def whole_check() -> Cost:
    """Plain runs and dry runs count too."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "resumebench",
            "check",
            "--json",
            "--out",
            f"{scratch}/run",
        ]
        began_s, used_s = time.perf_counter(), processor_s()
        done = subprocess.run(command, cwd=EXAMPLE, capture_output=True, timeout=1800)
        wall_s, used_s = time.perf_counter() - began_s, processor_s() - used_s
    assert done.returncode == 1, done.stderr  # the agent is flawed
    cells = json.loads(done.stdout)["cells"]
    assert all(cell["verdict"] in ("held", "violated") for cell in cells)
    return Cost(len(cells), wall_s, used_s)


def main() -> None:
    probes, wall_s, used_s = map(median, zip(*(whole_check() for _ in range(ROUNDS)), strict=True))
    print(
        f"{probes} probes in {wall_s:.1f} s. Each takes {1000 * wall_s / probes:.0f} ms, "
        f"and {1000 * used_s / probes:.0f} ms of CPU time"
    )


if __name__ == "__main__":
    main()
