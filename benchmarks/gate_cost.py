"""resumegate against its targets, on an idle machine.

gate_cost.py [alone] [threads] [tasks] [orders] [flat]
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


def ratio(cell: Row, name: str = "throughput_ratio") -> str:
    return show_ratio(cell[name], cell[f"{name}_ci"])


def beside_remit(label: str, **keys: Any) -> Iterator[Result]:
    cells = measure("gate", kind="overhead", gate=["none", "remit", "resumegate"], **keys)
    for backend in BACKENDS:
        stock, remit, ours = (cells[backend, gate] for gate in ("none", "remit", "resumegate"))
        yield (
            f"{backend}, {label}: resumes a second over stock's {ours['stock_resumes_per_s']:.0f}: "
            f"resumegate {ratio(ours)}, remit {ratio(remit)}, "
            f"stock {ratio(stock, 'noise_throughput_ratio')}; target at least remit's",
            ours["throughput_ratio"] >= remit["throughput_ratio"],
        )
        yield (
            f"{backend}, {label}: p99 over stock's {show_ms(ours['stock_p99_ms'])} ms: resumegate "
            f"{ratio(ours, 'p99_ratio')}, remit {ratio(remit, 'p99_ratio')}; "
            "target at most remit's",
            ours["p99_ratio"] <= remit["p99_ratio"],
        )


def alone() -> Iterator[Result]:
    return beside_remit("alone", reps=25, runs=20)


def threads() -> Iterator[Result]:
    return beside_remit("16 threads", reps=25, runs=64, concurrency=16)


def tasks() -> Iterator[Result]:
    keys = {"backend": "sqlite", "saver": "async", "concurrency": 64, "gate": "resumegate"}
    [ours] = measure("gate", kind="overhead", reps=20, runs=128, **keys).values()
    yield (
        f"async sqlite, 64 tasks: resumes a second over stock's {ours['stock_resumes_per_s']:.0f}: "
        f"{ratio(ours)}, and p99 {ratio(ours, 'p99_ratio')}; target at least {LEAST_THROUGHPUT}",
        ours["throughput_ratio"] >= LEAST_THROUGHPUT,
    )


def orders() -> Iterator[Result]:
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
        rise = few["throughput_ratio"] / many["throughput_ratio"]
        yield (
            f"{backend}: resumes a second over stock's, with {FEW:,} stored runs {ratio(few)}, "
            f"with {MANY:,} {ratio(many)}: {rise:.2f} times the cost; target at most {FLAT}",
            rise <= FLAT,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (alone, threads, tasks, orders, flat)}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        for text, met in parts[name]():
            print(f"{'met   ' if met else 'MISSED'} {text}", flush=True)
