"""Whether one generator sustains a rate against an empty service, on an idle machine.

    service_load.py [RATE ...]      by default 500 and 1000 orders a second

Exits with 1 if at the last rate an order was left, less than 95% of the rate was achieved, or the
generator was the bottleneck. Its processor time for each order also holds on a busy machine.
"""

import sys
import tempfile
from pathlib import Path

from resumebench.analysis.kinds.load.results import LoadRow
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

SERVICE = Path(__file__).with_name("empty_service.toml")


def main(rates: list[int]) -> int:
    keys = {"kind": "load", "subject": str(SERVICE), "rate_per_s": rates, "reps": 2}
    keys |= {"max_unanswered_share": 0, "min_achieved_share": 0.95}
    with tempfile.TemporaryDirectory() as out:
        scenario = parse_scenario(keys, "service-load", "the benchmark")
        folder, failures = record(scenario, Settings(Path(out)), Watcher())
        if failures:
            sys.exit("\n".join(failures))
        cells = summarize(read_run(folder)).measured
    print(
        "offered/s  done/s  p50 ms  p99 ms  left  late p99 ms  of a core  ms/order  bottleneck  "
        "verdict"
    )
    sustained = False
    for cell in cells:
        assert isinstance(cell, LoadRow)
        print(
            f"{cell.rate_per_s:9}  {cell.achieved_per_s:6.1f}  {cell.p50!s:>6}  {cell.p99!s:>6}  "
            f"{cell.unanswered:4}  {cell.generator_late_p99_ms:11.1f}  "
            f"{cell.generator_cpu_share:9.0%}  "
            f"{1000 * cell.generator_cpu_share / cell.achieved_per_s:8.2f}  "
            f"{cell.generator_limited!s:>10}  {cell.verdict}"
        )
        sustained = cell.verdict == "held" and not cell.generator_limited
    return 0 if sustained else 1


if __name__ == "__main__":
    sys.exit(main([int(rate) for rate in sys.argv[1:]] or [500, 1000]))
