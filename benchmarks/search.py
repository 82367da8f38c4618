"""Whether the search finds what is there: search.py [--seeds N] [NAME...]

Each NAME is a safeguard of the gate, which is switched off, or a flaw of a known-answer subject
that takes two faults together. For each seed the search has 60 s, with every fault on. What it
finds is shrunk, and then replayed ten times. Exits 1 unless nine seeds in ten lead to at most six
steps that fail in nine tries of ten. Each NAME ends with its row of the table in README.md.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from weakened_gate import WEAKNESSES, build_core, weaken

from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.rules.table import judge
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.chaos.shrinking import refine
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.lab import open_passing_lab

TOY = Path(__file__).parents[1] / "tests" / "toy_recovering.py"
FLAWS = ("second_crash", "late_rival", "torn_release")
LIMIT_S, MOST_STEPS, SHARE = 60, 6, 0.9


@dataclass(frozen=True)
class Find:
    told: str
    after_s: float = math.inf
    steps: float = math.inf
    replays: int = 0

    @property
    def meets_the_target(self) -> bool:
        return self.after_s <= LIMIT_S and self.steps <= MOST_STEPS and self.replays >= SHARE * 10


def one_seed(lab: Lab, cell: ChaosCell, seed: int, folder: Path) -> Find:
    began_s = time.monotonic()
    trial = run_trial(lab, random_search, cell, seed, 0, seed).history
    after_s = time.monotonic() - began_s
    if trial.void or trial.unsupported:
        return Find(f"no result: {trial.void or trial.unsupported}")
    cost = f"{after_s:.0f} s and {len(trial.runs)} runs"
    if (found := judge(trial)).outcome not in VIOLATIONS:
        return Find(f"not found in {cost}")
    # Each seed's cell differs, since a lab shrinks only one failure of a cell.
    *_, last = refine(cell.model_copy(update={"total_runs": seed}), trial, lab, folder)
    shrunk = Search.of(last).shrunk
    assert shrunk
    steps = [step.fault or step.send for run in shrunk.schedule.runs for step in run]
    told = f"{found.outcome} after {cost}; {counted(len(steps), 'step')} ({', '.join(steps[:7])})"
    told += f"{shrunk.how_often}: {shrunk.evidence}"
    return Find(told, after_s, len(steps), shrunk.reproduced)


def measure(name: str, options: argparse.Namespace, core: Path, folder: Path) -> bool:
    keys = {"lease_s": 0.5, "shrink_s": options.shrink_s, "backend": options.backend}
    keys |= {"duration_s": options.search_s, "runs": options.runs}
    version = None
    if name in FLAWS:
        subject = folder / f"{name}.py"
        subject.write_text(TOY.read_text().replace('FLAW = "none"', f"FLAW = {name!r}"))
        keys |= {"subject": str(subject), "backend": "sqlite"}
    else:
        weakness = WEAKNESSES[name]
        version = weaken(name, core, folder)
        keys |= {"gate": "resumegate", "workflow": weakness.workflow, "sink": weakness.sink}
        keys["lease_s"] = weakness.lease_s
    os.environ["PYTHONPATH"] = str(folder)  # local workers inherit it
    cell, finds = ChaosCell.model_validate(keys), []
    with open_passing_lab([LocalHost()]) as lab:
        cell.workflow_in(lab).discover(lab, cell.arm())
        loaded = {versions.get("resumegate") for versions in lab.templates.packages.values()}
        assert not version or loaded == {version}, f"the workers have the gate {loaded}"
        for seed in range(options.first, options.first + options.seeds):
            finds.append(find := one_seed(lab, cell, seed, folder))
            print(f"{name} seed {seed} {'met' if find.meets_the_target else 'MISSED'}: {find.told}")
    met = sum(find.meets_the_target for find in finds)
    times, steps = [find.after_s for find in finds], [find.steps for find in finds]
    print(
        f"| `{name}` | {met} of {len(finds)} | {median(times):.0f} | {max(times):.0f} "
        f"| {median(steps):.0f} | {max(steps):.0f} |"
    )
    return bool(met >= SHARE * options.seeds)


def measure_apart(options: argparse.Namespace, core: Path, name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return measure(name, options, core, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*FLAWS, *WEAKNESSES])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="names at a time, which slows each")
    parser.add_argument("--runs", type=int, default=20, help="in flight")
    parser.add_argument("--search-s", type=float, default=LIMIT_S, help="a later find is a miss")
    parser.add_argument("--shrink-s", type=float, default=120)
    parser.add_argument("--backend", default="sqlite")
    parser.add_argument("--build", type=Path, default=Path("core/target/weakened").absolute())
    options = parser.parse_args()
    if unknown := set(options.names) - {*FLAWS, *WEAKNESSES}:
        parser.error(f"unknown: {', '.join(unknown)}. Known: {', '.join([*FLAWS, *WEAKNESSES])}")
    core = build_core(options.build)
    with ProcessPoolExecutor(options.jobs) as pool:
        met = list(pool.map(partial(measure_apart, options, core), options.names))
    short = [name for name, good in zip(options.names, met, strict=True) if not good]
    print(f"Short of the target: {', '.join(short) or 'none'}")
    sys.exit(bool(short))


if __name__ == "__main__":
    main()
