"""Generated workflows under faults, judged by a receiver's ledger. Exits 1 on any finding.

    generated_workflows.py --seeds 5000 --processes 2
    generated_workflows.py --replay 17 --shrink

Each seed is one workflow and its faults. Every fifth is also run without faults, and compared
with stock LangGraph. Threads are scheduled freely, so a replay may need several tries.
"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
sys.path.insert(0, str(Path(__file__).parents[1] / "core" / "tests"))

from generated.draw import draw
from generated.shapes import Case, features, outline
from generated.shrink import shrink
from generated.trial import Verdict, beside_stock, under_faults

COMPARED_EVERY = 5


def run_seed(seed: int, dsn: str | None) -> tuple[dict[str, Counter[str]], list[str]]:
    case = draw(seed)
    verdict = under_faults(case, dsn)
    findings, excused, totals = verdict.findings, verdict.excused, Counter(workflows=1)
    if seed % COMPARED_EVERY == 0:
        compared = beside_stock(case, dsn)
        findings, excused = findings + compared.findings, excused + compared.excused
        totals["compared with stock"] = 1
    for entry in verdict.entries:
        totals["effects applied"] += entry.what == "call" and entry.applied
        totals["answers sent"] += entry.what == "answer"
        totals["resolves and retries"] += entry.what in ("resolve", "retry")
    first_of_kind = {finding.kind: finding.detail for finding in reversed(findings)}
    counts = {
        "Totals": totals,
        "Workflows by feature": Counter(features(case)),
        "Faults that struck": Counter(verdict.struck),
        "Not the gate's doing": excused,
        "Workflows by finding": Counter(list(first_of_kind)),
    }
    return counts, [f"seed {seed}: {kind}: {text[:200]}" for kind, text in first_of_kind.items()]


def run_seeds(seeds: range, processes: int, dsn: str | None) -> bool:
    tables: dict[str, Counter[str]] = {}
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        for counts, failures in pool.map(partial(run_seed, dsn=dsn), seeds):
            for title, table in counts.items():
                tables.setdefault(title, Counter()).update(table)
            for failure in failures:
                print(failure, flush=True)
    for title, table in tables.items():
        rows = [f"{count:8}  {name}" for name, count in sorted(table.items())]
        print(f"\n{title}", *rows or ["    none"], sep="\n")
    print(f"\n{sum(os.times()[:4]):.0f} s of CPU")
    return not tables["Workflows by finding"]


def replay(seed: int, shrinks: bool, dsn: str | None) -> bool:
    case, trial = draw(seed), under_faults
    verdict = trial(case, dsn)
    if not verdict.findings and (compared := beside_stock(case, dsn)).findings:
        verdict, trial = compared, beside_stock
    failed: dict[Case, Verdict] = {case: verdict}

    def fails_alike(smaller: Case) -> bool:
        failed[smaller] = trial(smaller, dsn)
        return verdict.findings[0].kind in [finding.kind for finding in failed[smaller].findings]

    if shrinks and verdict.findings:
        case = shrink(case, fails_alike)
    print(outline(case))
    for entry in failed[case].entries:
        details = {name: value for name, value in vars(entry).items() if value is not None}
        what, trace = details.pop("what"), details.pop("trace", "")
        print(f"{what:9}", *(f"{name}={value}" for name, value in details.items()))
        print(trace, end="\n" * bool(trace))
    for kind, detail in failed[case].findings:
        print(f"{kind}: {detail}")
    return not verdict.findings


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=5000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--postgres", metavar="DSN", help="a throwaway database, after setup()")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print its workflow and ledger")
    parser.add_argument("--shrink", action="store_true", help="make the replayed failure smaller")
    args = parser.parse_args()
    if args.seeds < 1 or args.processes < 1:
        parser.error("--seeds and --processes must be 1 or more")
    if args.replay is None:
        held = run_seeds(range(args.first, args.first + args.seeds), args.processes, args.postgres)
    else:
        held = replay(args.replay, args.shrink, args.postgres)
    sys.exit(not held)


if __name__ == "__main__":
    main()
