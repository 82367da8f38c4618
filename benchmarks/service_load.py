"""Whether one generator sustains a rate against an empty service, on an idle machine.

    service_load.py [RATE ...]      by default 100, 250 and 500 orders a second

Exits with 1 if at the last rate an order was left, or the generator was the bottleneck.
"""

import sys
import tempfile
from pathlib import Path

from resumebench.analysis.kinds.load import LoadRow
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

SERVICE = Path(__file__).with_name("empty_service.toml")


def main(rates: list[int]) -> int:
    keys = {"kind": "load", "subject": str(SERVICE), "rate_per_s": rates, "reps": 2}
    with tempfile.TemporaryDirectory() as out:
        scenario = parse_scenario(keys, "service-load", "the benchmark")
        folder, failures = record(scenario, Settings(Path(out)), Watcher())
        if failures:
            sys.exit("\n".join(failures))
        cells = summarize(read_run(folder)).measured
    print("offered/s  done/s  p50 ms  p99 ms  left  late p99 ms  of a core  bottleneck  verdict")
    sustained = False
    for cell in cells:
        assert isinstance(cell, LoadRow)
        print(
            f"{cell.rate_per_s:9}  {cell.achieved_per_s:6.1f}  {cell.p50!s:>6}  {cell.p99!s:>6}  "
            f"{cell.unanswered:4}  {cell.generator_late_p99_ms:11.1f}  "
            f"{cell.generator_cpu_share:9.0%}  {cell.generator_limited!s:>10}  {cell.verdict}"
        )
        keeps_up = not cell.unanswered and cell.achieved_per_s >= 0.95 * cell.rate_per_s
        sustained = keeps_up and not cell.generator_limited and cell.verdict == "held"
    return 0 if sustained else 1


if __name__ == "__main__":
    sys.exit(main([int(rate) for rate in sys.argv[1:]] or [100, 250, 500]))
