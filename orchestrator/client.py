"""A careful client: brings a run to its end with documented calls only, or shows that none can."""

import time
from typing import Any

from resumebench.analysis.history import Call
from resumebench.orchestrator.trial import Trial
from resumebench.orchestrator.worker import Worker

_TRIES = 3


def finish(client: Worker, trial: Trial, run: str, answer: Any, lease_s: float) -> None:
    """Inspect the run, make the call that its state asks for, and repeat. Ends on an inspection."""
    state = client.inspect(run, role="client").wait().state
    for _ in range(_TRIES):
        if state is None or state.status in ("finished", "unknown"):
            return
        reply: Call
        if state.status == "parked":
            reply = client.resume(run, state.questions[0], answer, role="client").wait()
        elif state.status == "in_doubt":
            reply = client.call("release", run=run, fired=trial.fired(run), role="operator").wait()
        else:
            reply = client.recover(run, role="client").wait()
        if reply.status == "refused" and state.status == "running":
            time.sleep(lease_s)  # the last owner's lease may still be running
        state = client.inspect(run, role="client").wait().state
