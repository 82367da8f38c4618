"""A soak of resumegate: soak.py [APPROVALS] [SEED]

Each approval is delivered by three racers and once more afterwards, and one in eight meets a
SIGKILL or a freeze at a random instant. No operator helps. Every run must end finished and paid
once, or visibly in doubt and paid at most once. Exits 1 otherwise.
"""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.outcomes import Outcome, judge
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.lab.run_trial import conduct
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.workflow.bundled import CrashCell

LANES = 6
LEASE_S = 0.4
FAULT_SHARE = 1 / 8
CELLS = [
    CrashCell(gate="resumegate", backend=backend, lease_s=LEASE_S, node_ms=5)
    for backend in ("sqlite", "postgres")
]


def approval(cell: CrashCell, crew: Crew, trial: Trial) -> None:
    draw = random.Random(f"{trial.seed} {trial.rep}")
    client, steward = cell.new_client(trial), crew.worker("steward")
    victim, *others = crew.workers("racer", 3)
    parked = client.send(steward, None).state()
    release_ns = crew.next_instant(4)
    first = client.send(victim, parked, at_ns=release_ns)  # so that the victim is often the winner
    rest = [client.send(o, parked, at_ns=release_ns + draw.randrange(10**7)) for o in others]
    strike_ns, fault = release_ns + draw.randrange(3 * 10**7), draw.random() / FAULT_SHARE
    if fault < 0.5:
        victim.kill(strike_ns)
    elif fault < 1:
        trial.fault("SIGSTOP", victim.name, victim.process.signal("SIGSTOP", strike_ns))
        # By the agent's clock, since a worker that is frozen in a write may block all the others.
        thaw_ns = time.monotonic_ns() + int(draw.uniform(0.5, 3) * LEASE_S * 1e9)
        thaw = {"name": victim.process.name, "signal_name": "SIGCONT"}
        thawed = victim.process.connection.submit("signal", thaw_ns, **thaw)
        gather(rest)
        client.finish([steward], operator=False)
        thawed.result(cell.timeout_s)
    gather([first, *rest])
    client.send(others[0], parked).wait()
    client.finish([steward], operator=False)


def ending(trial: TrialHistory) -> str:
    found = judge(trial)
    state = trial.last_state(trial.runs[0]) if trial.runs else None
    if found.outcome == Outcome.STRANDED and state and state.status == "in_doubt":
        return "visibly in doubt"
    return "finished" if found.outcome == Outcome.ONCE else f"{found.outcome}: {found.evidence}"


def landed_in_call(trial: TrialHistory) -> list[str]:
    return [
        fault.name
        for fault in trial.faults
        for call in trial.calls
        if call.worker == fault.target and call.began_ns <= fault.at_ns <= call.ended_ns
    ]


def soak(approvals: int = 10_000, seed: int = 0) -> bool:
    endings: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    began_s = time.monotonic()
    with open_passing_lab([LocalHost()]) as lab, ThreadPoolExecutor(LANES) as lanes:
        for conducted in lanes.map(
            lambda rep: conduct(lab, approval, CELLS[rep % 2], rep % 2, rep, seed), range(approvals)
        ):
            trial = conducted.history
            endings[how := ending(trial)] += 1
            faults.update(landed_in_call(trial))
            if how not in ("finished", "visibly in doubt"):
                print(how, trial.model_dump_json(exclude_defaults=True), file=sys.stderr)
        strays = len(lab.ledger.strays)
    print(f"{approvals:,} approvals in {time.monotonic() - began_s:.0f} s: {dict(endings)}")
    print(f"faults that landed inside a call: {dict(faults)}; stray emissions: {strays}")
    return not strays and set(endings) <= {"finished", "visibly in doubt"}


if __name__ == "__main__":
    sys.exit(not soak(*map(int, sys.argv[1:])))
