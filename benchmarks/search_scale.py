"""Whether a search's time and memory grow linearly with its runs: search_scale.py [RUNS...]

The subject is the known-answer one, which costs little, so that the search's own cost shows.
Each size has a process of its own. Exits 1 if a run costs half as much again at the largest.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

TOY = Path(__file__).parents[1] / "tests" / "toy_recovering.py"
KEYS = {"kind": "chaos", "subject": str(TOY), "duration_s": 3600, "lease_s": 0.05}
KEYS |= {"faults": "kill+raise+duplicate_answer+conflicting_answer", "faulty_share": 0.1}


def peak_kb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def per_run(runs: int) -> tuple[float, float, float]:
    """Milliseconds of the orchestrator's CPU to search and to judge, and kB of its memory."""
    with tempfile.TemporaryDirectory() as folder:
        for size in (10, runs):  # the first loads all that is loaded late
            before_kb, began_s, out = peak_kb(), time.process_time(), Path(folder, str(size))
            record(parse_scenario({**KEYS, "total_runs": size}, "", ""), Settings(out), Watcher())
            searched_s = time.process_time()
            (cell,) = summarize(read_run(out)).cells
            assert sum(cell.run_outcomes.values()) == size, cell.evidence
    searching_s, judging_s = searched_s - began_s, time.process_time() - searched_s
    return 1000 * searching_s / runs, 1000 * judging_s / runs, (peak_kb() - before_kb) / runs


def main(*sizes: int) -> None:
    costs = []
    for runs in sizes or (1000, 3000, 10_000):
        with ProcessPoolExecutor(1) as process:
            costs.append(process.submit(per_run, runs).result())
        told = "{:.2f} ms to search, {:.2f} ms to judge, {:.1f} kB".format(*costs[-1])
        print(f"{runs:,} runs, each: {told}")
    sys.exit(any(last > 1.5 * first for first, last in zip(costs[0], costs[-1], strict=True)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
