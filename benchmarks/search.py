"""Whether the search finds what is there: search.py [--seeds N] [NAME...]

Each NAME is a safeguard of the gate, which is switched off, or a flaw of a known-answer subject
that takes two faults together. For each seed the search has --search-s, with every fault on. What
it finds is shrunk and replayed for --shrink-s. Exits 1 unless nine seeds in ten find a failure.
Each NAME ends with its row of the table in README.md.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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
SHARE = 0.9  # of the seeds


@dataclass(frozen=True)
class Find:
    told: str
    outcome: str = ""  # of the failure, if one was found
    runs: int = 0  # that were begun until then


def one_seed(lab: Lab, cell: ChaosCell, seed: int, folder: Path) -> Find:
    trial = run_trial(lab, random_search, cell, seed, 0, seed).history
    if trial.void or trial.unsupported:
        return Find(f"no result: {trial.void or trial.unsupported}")
    cost = counted(len(trial.runs), "run")
    if (found := judge(trial)).outcome not in VIOLATIONS:
        return Find(f"NOT FOUND in {cost}")
    # Each seed's cell differs, since a lab shrinks only one failure of a cell.
    *_, last = refine(cell.model_copy(update={"total_runs": seed}), trial, lab, folder)
    shrunk = Search.of(last).shrunk
    assert shrunk
    steps = [step.fault or step.send for run in shrunk.schedule.runs for step in run]
    told = f"{found.outcome} in {cost}; {counted(len(steps), 'step')} ({', '.join(steps[:7])})"
    return Find(f"{told}{shrunk.how_often}: {shrunk.evidence}", found.outcome, len(trial.runs))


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
        keys |= {"subject": weakness.subject, "lease_s": weakness.lease_s}
    os.environ["PYTHONPATH"] = str(folder)  # local workers inherit it
    cell, finds = ChaosCell.model_validate(keys), []
    with open_passing_lab([LocalHost()]) as lab:
        cell.workflow_in(lab).discover(lab, cell.arm())
        loaded = {versions.get("resumegate") for versions in lab.templates.packages.values()}
        assert not version or loaded == {version}, f"the workers have the gate {loaded}"
        for seed in range(options.first, options.first + options.seeds):
            finds.append(find := one_seed(lab, cell, seed, folder))
            print(f"{name} seed {seed}: {find.told}", flush=True)
    found = [find for find in finds if find.outcome]
    runs = ", ".join(str(find.runs) for find in found)
    outcomes = ", ".join(f"`{outcome}`" for outcome in dict.fromkeys(f.outcome for f in found))
    print(f"| `{name}` | {len(found)} of {len(finds)} | {runs} | {outcomes} |", flush=True)
    return bool(len(found) >= SHARE * options.seeds)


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
    parser.add_argument("--search-s", type=float, default=60, help="after which no run begins")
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
