"""resumegate against its targets, on an idle machine.

gate_cost.py [latency] [threads] [tasks] [throughput] [flat]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resumebench.analysis.run import read_run
from resumebench.analysis.stats.latency import show_ms, show_ratio
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

BACKENDS = ["sqlite", "postgres"]
ALONE, AT_ONCE = 1.05, 1.10
LEAST_THROUGHPUT = 0.9
FLAT = 1.1
FEW, MANY = 1000, 100_000

Row = dict[str, Any]  # a cell of summary.json
Result = tuple[str, bool]


def measure(by: str, **keys: Any) -> dict[tuple[str, Any], Row]:
    """The cells, by backend and one more key."""
    scenario = parse_scenario({"backend": BACKENDS, **keys}, "gate_cost", "gate_cost")
    with tempfile.TemporaryDirectory() as scratch:
        folder, failures = record(scenario, Settings(Path(scratch)), Watcher())
        summary = summarize(read_run(folder)).as_json()
    unsound = [cell["evidence"] for cell in summary["cells"] if cell["verdict"] != "held"]
    if failures or unsound:
        sys.exit("\n".join([*failures, *unsound]))
    return {(cell["backend"], cell[by]): cell for cell in summary["cells"]}


def ratio(cell: Row, name: str = "p50_ratio") -> str:
    return show_ratio(cell[name], cell[f"{name}_ci"])


def latency() -> Iterator[Result]:
    cells = measure("gate", kind="overhead", reps=25, runs=20, gate=["none", "remit", "resumegate"])
    for backend in BACKENDS:
        stock, remit, ours = (cells[backend, gate] for gate in ("none", "remit", "resumegate"))
        yield (
            f"{backend}: resume p50 over stock's {show_ms(ours['stock_p50_ms'])} ms: resumegate "
            f"{ratio(ours)}, remit {ratio(remit)}, stock {ratio(stock, 'noise_ratio')}; "
            f"target at most remit's and {ALONE}",
            ours["p50_ratio"] <= min(remit["p50_ratio"], ALONE),
        )


def threads() -> Iterator[Result]:
    keys = {"backend": "postgres", "concurrency": 16, "gate": ["remit", "resumegate"]}
    cells = measure("gate", kind="overhead", reps=30, runs=64, **keys)
    remit, ours = cells["postgres", "remit"], cells["postgres", "resumegate"]
    yield (
        f"postgres, 16 threads: p50 over stock's {show_ms(ours['stock_p50_ms'])} ms: resumegate "
        f"{ratio(ours)}, remit {ratio(remit)}; target at most remit's and {AT_ONCE}",
        ours["p50_ratio"] <= min(remit["p50_ratio"], AT_ONCE),
    )
    yield (
        f"postgres, 16 threads: p99 of resumegate {show_ms(ours['p99_ms'])} ms, "
        f"{ratio(ours, 'p99_ratio')} of stock's; of remit {show_ms(remit['p99_ms'])} ms, "
        f"{ratio(remit, 'p99_ratio')}; target at most remit's",
        ours["p99_ms"] <= remit["p99_ms"],
    )


def tasks() -> Iterator[Result]:
    keys = {"backend": "sqlite", "saver": "async", "concurrency": 64, "gate": "resumegate"}
    [ours] = measure("gate", kind="overhead", reps=20, runs=128, **keys).values()
    yield (
        f"async sqlite, 64 tasks: p50 over stock's {show_ms(ours['stock_p50_ms'])} ms: "
        f"{ratio(ours)}, and p99 {ratio(ours, 'p99_ratio')}; target for p50 at most {AT_ONCE}",
        ours["p50_ratio"] <= AT_ONCE,
    )


def throughput() -> Iterator[Result]:
    """Offered far more than it can take, the service is never idle."""
    saturating = {"rate_per_s": 1000, "duration_s": 1.5, "grace_s": 0, "in_flight": 8}
    cells = measure("gate", kind="load", reps=4, gate=["none", "resumegate"], **saturating)
    for backend in BACKENDS:
        stock, ours = cells[backend, "none"], cells[backend, "resumegate"]
        share = ours["achieved_per_s"] / stock["achieved_per_s"]
        yield (
            f"{backend}: orders a second, saturated: resumegate {ours['achieved_per_s']:.0f}, "
            f"stock {stock['achieved_per_s']:.0f}, {share:.0%}; "
            f"target at least {LEAST_THROUGHPUT:.0%}",
            share >= LEAST_THROUGHPUT and not stock["kept_up"],
        )


def flat() -> Iterator[Result]:
    keys = {"gate": "resumegate", "stored_runs": [FEW, MANY]}
    cells = measure("stored_runs", kind="overhead", reps=10, runs=10, **keys)
    for backend in BACKENDS:
        few, many = cells[backend, FEW], cells[backend, MANY]
        rise = many["p50_ratio"] / few["p50_ratio"]
        yield (
            f"{backend}: over stock with {FEW:,} stored runs {ratio(few)} at "
            f"{show_ms(few['p50_ms'])} ms, with {MANY:,} {ratio(many)} at "
            f"{show_ms(many['p50_ms'])} ms: {rise:.2f} times; target at most {FLAT}",
            rise <= FLAT,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, threads, tasks, throughput, flat)}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        for text, met in parts[name]():
            print(f"{'met   ' if met else 'MISSED'} {text}", flush=True)
