"""What a kill costs and how exactly it lands, on an idle machine: kill.py [HOSTS_FILE]"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.kill import lateness_ms
from resumebench.analysis.rules.table import judge
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.kinds.kill import KillCell, kill
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.lab import open_lab

ROUNDS, WARM_PER_ROUND, TIMED_KILLS, REPEATS = 5, 20, 100, 50


def trial(lab: Lab, rep: int, **keys: object) -> TrialHistory:
    history = run_trial(lab, kill, KillCell.model_validate(keys), rep=rep).history
    assert not history.void, history.void
    return history


def took_s(lab: Lab, rep: int, **keys: object) -> float:
    began_s = time.perf_counter()
    trial(lab, rep, **keys)
    return time.perf_counter() - began_s


def cost(lab: Lab, backend: str) -> None:
    """Kill and recovery with forked workers, in rounds that alternate with fresh interpreters."""
    keys = {"backend": backend, "point": "after pay"}
    trial(lab, 0, **keys)  # includes the dry runs
    warm_s, cold_s = [], []
    for turn in range(ROUNDS):
        warm_s += [took_s(lab, rep, **keys) for rep in range(WARM_PER_ROUND)]
        cold_s.append(took_s(lab, turn, **keys, isolation="cold"))
    warm, cold = median(warm_s), median(cold_s)
    print(
        f"a trial: {warm * 1000:.0f} ms, against {cold * 1000:.0f} ms with fresh interpreters: "
        f"1/{cold / warm:.0f} (target: under 1/20)"
    )


def punctuality(lab: Lab, backend: str) -> None:
    trials = [trial(lab, rep, backend=backend, point="random") for rep in range(TIMED_KILLS)]
    late_ms = [late for history in trials for late in lateness_ms(history)]
    print(
        f"timed kills: {median(late_ms):.3f} ms late at the median, {max(late_ms):.2f} ms at most "
        "(target: a median within 1 ms)"
    )


def repeatability(lab: Lab, backend: str) -> None:
    for order in ("in_turn", "behind"):
        keys = {"backend": backend, "durability": "sync", "point": "before put 3", "order": order}
        found = Counter(judge(trial(lab, n, **keys)).outcome.value for n in range(REPEATS))
        print(f"killed entering the last put, {order}: {dict(found)} (target: one outcome)")


def main() -> None:
    hosts_file = Path(sys.argv[1]) if sys.argv[1:] else None
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_lab(read_hosts(hosts_file), Path(scratch), None) as lab,
    ):
        for part in (cost, punctuality, repeatability):
            part(lab, "postgres" if hosts_file else "sqlite")


if __name__ == "__main__":
    main()
