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
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.targets import Workers
from resumebench.orchestrator.faults.workers import Freeze, Kill
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.lab.run_trial import run_trial
from resumebench.orchestrator.workflow.answers import Racer, answer_at_once
from resumebench.orchestrator.workflow.bundled import CrashCell
from resumebench.orchestrator.workflow.client import Client

LANES = 6
LEASE_S = 0.4
FAULT_SHARE = 1 / 8
CELLS = [
    CrashCell(gate="resumegate", backend=backend, lease_s=LEASE_S, node_ms=5)
    for backend in ("sqlite", "postgres")
]


def approval(cell: CrashCell, crew: Crew, trial: Trial) -> None:
    draw = random.Random(f"{trial.seed} {trial.rep}")
    client, steward = Client.begin(crew, cell.bundled()), crew.worker("steward")
    victim, *others = crew.workers("racer", 3)
    asked = client.park(steward)
    # The victim has a lead, so that it is often the winner.
    racers = [Racer(victim), *(Racer(other, offset_ms=draw.uniform(0, 10)) for other in others)]
    strike_ns, share = crew.next_instant(4) + draw.randrange(3 * 10**7), draw.random() / FAULT_SHARE
    first, *rest = answer_at_once(client, asked, racers)
    aim = Aim(Site(crew), Workers(victim), "SIGSTOP", strike_ns)
    if share < 0.5:
        Kill().inflict(aim)
    elif share < 1:
        with Freeze(for_ms=1000 * draw.uniform(0.5, 3) * LEASE_S).strike(aim):
            gather(rest)
            client.finish([steward], operator=False)
    gather([first, *rest])
    client.answer(others[0], asked).wait()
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
        for result in lanes.map(
            lambda rep: run_trial(lab, approval, CELLS[rep % 2], rep % 2, rep, seed),
            range(approvals),
        ):
            trial = result.history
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
