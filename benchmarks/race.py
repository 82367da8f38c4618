"""What the harness costs, on an idle machine: race.py [trial] [help] [grid] [memory] [scale]"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from resumebench.analysis.run import read_history
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.kinds.race import RaceCell, race
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.plan.scenario import load_scenario
from resumebench.orchestrator.run.folder import open_run_folder
from resumebench.orchestrator.run.runner import manifest_of

BARE = [sys.executable, str(Path(__file__).with_name("bare_langgraph.py"))]
ROUNDS, TRIALS_PER_ROUND = 15, 20


def timed_s(action: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    action()
    return time.perf_counter() - began_s


def resumebench(*arguments: object) -> None:
    command = [sys.executable, "-m", "resumebench", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def interpreter_per_racer(database: Path, run: str) -> None:
    subprocess.run([*BARE, "once", database, run, "park"], check=True)
    for racer in [subprocess.Popen([*BARE, "once", database, run]) for _ in range(4)]:
        assert racer.wait() == 0


def trial(scratch: Path) -> None:
    """One more trial, recording included, in rounds that alternate with the bare loop's."""
    cell, manifest = RaceCell(racers=4), manifest_of(load_scenario("race"))
    ours_s, bare_s = [], []
    with (
        open_run_folder(scratch / "trial", manifest, continuing=False) as folder,
        open_lab([LocalHost()], scratch, None) as lab,
        subprocess.Popen(
            [*BARE, "warm", scratch / "warm.db"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as bare,
    ):
        assert bare.stdin and bare.stdout
        folder.amend(cells=[cell.as_keys()])

        def one_round() -> None:
            for _ in range(TRIALS_PER_ROUND):
                folder.append(run_trial(lab, race, cell).history)

        for _ in range(1 + ROUNDS):
            ours_s.append(timed_s(one_round))
            print(TRIALS_PER_ROUND, file=bare.stdin, flush=True)
            bare_s.append(float(bare.stdout.readline()))
        cold = RaceCell(racers=4, isolation="cold")
        isolated_ms = 1000 * median(timed_s(lambda: run_trial(lab, race, cold)) for _ in range(3))
    ours_ms, bare_ms = (1000 * median(s[1:]) / TRIALS_PER_ROUND for s in (ours_s, bare_s))
    cold_ms = 1000 * median(
        timed_s(lambda run=run: interpreter_per_racer(scratch / "cold.db", run)) for run in "abc"
    )
    print(f"trial {ours_ms:.1f} ms, bare loop {bare_ms:.1f} ms, interpreters {cold_ms:.0f} ms")
    print(f"  {ours_ms / bare_ms:.2f} times the bare loop (target: at most 1.25)")
    print(f"  1/{cold_ms / ours_ms:.0f} of an interpreter per racer (target: at most 1/200)")
    print(f"  1/{isolated_ms / ours_ms:.0f} of the same trial with isolation = cold")


def help_text(scratch: Path) -> None:
    took_s = median(timed_s(lambda: resumebench("--help")) for _ in range(9))
    print(f"--help {took_s:.2f} s (target: at most 0.3)")


def grid(scratch: Path) -> None:
    resumebench("run", "paper/race", "--set", "reps=1", "--set", "racers=2", "--out", scratch / "e")
    took_s = timed_s(lambda: resumebench("run", "paper/race", "--out", scratch / "grid"))
    print(f"the paper's 40 cells {took_s:.0f} s, environment cached (target: about 60)")


def _family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [pid, *(member for child in children for member in _family(child))]


def memory(scratch: Path) -> None:
    """Proportional set size, which shares each page among the processes that map it."""
    with open_lab([LocalHost()], scratch, None) as lab:
        for _ in range(10):
            assert not run_trial(lab, race, RaceCell(racers=128)).failure
        family = _family(int(Path("/proc/self").readlink().name))
        rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family]
    total_kb = sum(int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups)
    print(f"128 racers {total_kb / 2**20:.2f} GB in {len(family)} processes (target: at most 4)")


def scale(scratch: Path) -> None:
    scenario, cost_ms = scratch / "scale.toml", {}
    scenario.write_text('kind = "race"\njitter_ms = [0, 1]')
    for trials in (1_000, 10_000):
        out = scratch / f"scale-{trials}"
        arguments = ("run", scenario, "--set", f"reps={trials // 2}", "--out", out)
        cost_ms[trials] = 1000 * timed_s(lambda a=arguments: resumebench(*a)) / trials
        inside_ms = median(trial.duration_ns for trial in read_history(out)) / 1e6
        cells = json.loads((out / "summary.json").read_text())["cells"]
        assert sum(cell["trials"] for cell in cells) == trials
        print(
            f"{trials:,} trials: {cost_ms[trials]:.1f} ms each in all, {inside_ms:.1f} ms inside; "
            f"report {(out / 'report.html').stat().st_size / 1e6:.1f} MB (target: under 15)"
        )
    print(f"  10,000 against 1,000: {cost_ms[10_000] / cost_ms[1_000]:.2f} (target: flat)")


PARTS = {"trial": trial, "help": help_text, "grid": grid, "memory": memory, "scale": scale}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(temporary))
