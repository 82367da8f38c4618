"""Whether the search finds what is there: search.py [--seeds N] [NAME...]

Each NAME is a safeguard of the gate, which is switched off, or a flaw of a known-answer subject
that takes two faults together. For each seed the search has 60 s, with every fault on. What it
finds is shrunk, and then replayed ten times. Exits 1 unless nine seeds in ten lead to at most six
steps that fail in nine tries of ten.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from weakened_gate import WEAKNESSES, build_core, weaken

from resumebench.analysis.kinds.chaos.checker import judge
from resumebench.analysis.kinds.chaos.records import shrunk_of
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.chaos.shrinking import refine
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.lab.run_trial import run_trial

TOY = Path(__file__).parents[1] / "tests" / "toy_recovering.py"
FLAWS = ("second_crash", "late_rival", "torn_release")
LIMIT_S, MOST_STEPS, SHARE = 60, 6, 0.9


def cpu_s(pid: int) -> float:
    """Of a process and all below it. On a busy machine it says more than the clock does."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own_s = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own_s + sum(cpu_s(int(child)) for child in " ".join(lists).split())


def one_seed(lab: Lab, cell: ChaosCell, seed: int, folder: Path) -> tuple[bool, str]:
    began_s, before_s, runs, limit_s = time.monotonic(), cpu_s(os.getpid()), 0, cell.duration_s
    for rep in range(1000):
        if (left_s := began_s + limit_s - time.monotonic()) < 1:
            break
        # Each seed's cell differs, since a lab shrinks only one failure of a cell.
        cell = cell.model_copy(update={"duration_s": left_s})
        trial = run_trial(lab, random_search, cell, seed, rep, seed).history
        found_s, runs = time.monotonic() - began_s, runs + len(trial.runs)
        cost = f"{found_s:.0f} s, {cpu_s(os.getpid()) - before_s:.0f} s of CPU and {runs} runs"
        if trial.void or trial.unsupported:
            return False, f"no result: {trial.void or trial.unsupported}"
        if (found := judge(trial)).outcome not in VIOLATIONS:
            continue
        told = f"{found.outcome} after {cost}"
        if not cell.shrink_s:
            return found_s <= LIMIT_S, f"{told}: {found.evidence}"
        *_, last = refine(cell, trial, lab, folder)
        shrunk = shrunk_of(last)
        assert shrunk
        steps = [s.fault or s.send for run in shrunk.schedule.runs for s in run]
        small = len(steps) <= MOST_STEPS and shrunk.reproduced >= SHARE * 10
        told += f"; {counted(len(steps), 'step')} ({', '.join(steps[:7])}){shrunk.how_often}"
        return found_s <= LIMIT_S and small, f"{told}: {shrunk.evidence}"
    return False, f"not found in {cost}"


def measure(name: str, options: argparse.Namespace, folder: Path) -> bool:
    keys = {"lease_s": 0.5, "shrink_s": options.shrink_s, "backend": options.backend}
    keys |= {"duration_s": options.search_s, "runs": options.runs}
    version = None
    if name in FLAWS:
        subject = folder / f"{name}.py"
        subject.write_text(TOY.read_text().replace('FLAW = "none"', f"FLAW = {name!r}"))
        keys |= {"subject": str(subject), "backend": "sqlite"}
    else:
        weakness = WEAKNESSES[name]
        version = weaken(name, build_core(options.build), folder)
        keys |= {"gate": "resumegate", "workflow": weakness.workflow, "sink": weakness.sink}
        keys["lease_s"] = weakness.lease_s
    os.environ["PYTHONPATH"] = str(folder)  # local workers inherit it
    cell, met = ChaosCell.model_validate(keys), 0
    with open_passing_lab([LocalHost()]) as lab:
        cell.workflow_in(lab).discover(lab, cell)
        loaded = {versions.get("resumegate") for versions in lab.templates.packages.values()}
        assert not version or loaded == {version}, f"the workers have the gate {loaded}"
        for seed in range(options.first, options.first + options.seeds):
            good, told = one_seed(lab, cell, seed, folder)
            met += good
            load = os.getloadavg()[0]
            print(f"{name} seed {seed} {'met' if good else 'MISSED'} (load {load:.0f}): {told}")
    return bool(met >= SHARE * options.seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*FLAWS, *WEAKNESSES])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=20, help="in flight")
    parser.add_argument("--search-s", type=float, default=LIMIT_S, help="a later find is a miss")
    parser.add_argument("--shrink-s", type=float, default=120, help="0 only finds")
    parser.add_argument("--backend", default="sqlite")
    parser.add_argument("--build", type=Path, default=Path("core/target/weakened").absolute())
    options = parser.parse_args()
    if unknown := set(options.names) - {*FLAWS, *WEAKNESSES}:
        parser.error(f"unknown: {', '.join(unknown)}. Known: {', '.join([*FLAWS, *WEAKNESSES])}")
    short = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            short += [] if measure(name, options, Path(folder)) else [name]
    print(f"Short of the target: {', '.join(short) or 'none'}")
    sys.exit(bool(short))


if __name__ == "__main__":
    main()
