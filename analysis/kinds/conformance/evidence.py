"""What a probe's trial must show before it counts towards `held`."""

from collections.abc import Callable
from dataclasses import dataclass

from resumebench.analysis.history import Call, Role, TrialHistory
from resumebench.analysis.kinds.race import judge as race


@dataclass(frozen=True)
class Proof:
    found: Callable[[TrialHistory], bool]
    missing: str  # what an inconclusive cell says


def calls_to(trial: TrialHistory, method: str, run: str | None = None) -> list[Call]:
    return [call for call in trial.calls if call.method == method and run in (None, call.run)]


def stored_at_kill(trial: TrialHistory, run: str) -> tuple[str, ...]:
    """The steps that another process read from the store, before it did anything else."""
    states = [call.state for call in trial.calls_as(Role.WITNESS, run)]
    return states[0].done if states and states[0] else ()


def run_after_kill(trial: TrialHistory, run: str) -> tuple[str, ...]:
    """The steps that the run's recovery fired, in order."""
    witnesses = trial.calls_as(Role.WITNESS, run)
    fired = [emission for emission in trial.emissions if emission.run == run]
    return tuple(e.step for e in fired if witnesses and e.at_ns > witnesses[0].began_ns)


def _killed(trial: TrialHistory) -> bool:
    return any(fault.name == "SIGKILL" for fault in trial.faults)


def _crashed(trial: TrialHistory) -> bool:
    return _killed(trial) and all("s1" in stored_at_kill(trial, run) for run in trial.runs)


def _answered_elsewhere(trial: TrialHistory) -> bool:
    starters = {call.worker for call in calls_to(trial, "start")}
    return any(c.status == "ok" and c.worker not in starters for c in calls_to(trial, "resume"))


def _sent_after_effect(role: Role) -> Callable[[TrialHistory], bool]:
    def found(trial: TrialHistory) -> bool:
        fired = trial.approved_emissions()
        return bool(fired) and any(c.began_ns > fired[0].at_ns for c in trial.calls_as(role))

    return found


def _sent_at_second_question(role: Role) -> Callable[[TrialHistory], bool]:
    def found(trial: TrialHistory) -> bool:
        first = trial.calls_as(Role.APPROVER)[:1]
        parked = any(call.state and call.state.status == "parked" for call in first)
        return parked and bool(trial.calls_as(role))

    return found


def _forked(trial: TrialHistory) -> bool:
    return {bool(emission.branch) for emission in trial.approved_emissions()} == {False, True}


def _spoiled(trial: TrialHistory) -> bool:
    audited = any(call.status == "ok" for call in calls_to(trial, "stored_notes"))
    return audited and any(emission.step == "spoil" for emission in trial.emissions)


def _twins(trial: TrialHistory) -> bool:
    alike = len({stored_at_kill(trial, run) for run in trial.runs}) == 1
    recovered = any(run_after_kill(trial, run) for run in trial.runs)
    return len(trial.runs) > 1 and _crashed(trial) and alike and recovered


def _recoveries_met(trial: TrialHistory) -> bool:
    """Whether a second recovery was under way between the winner's arrival and its effect."""
    calls = [call for call in trial.calls_as(Role.CLIENT) if call.method != "inspect"]
    return any(
        rival.worker != winner.worker
        and rival.began_ns < emission.at_ns
        and rival.ended_ns > winner.began_ns
        for emission in trial.approved_emissions()[:1]
        for winner in calls
        if winner.id == emission.call
        for rival in calls
    )


ANSWERED = Proof(_answered_elsewhere, "no other process got an answer accepted")
RESTARTED = Proof(
    lambda trial: _killed(trial) and _answered_elsewhere(trial), "no new process took the answer"
)
KILLED = Proof(_killed, "no kill landed")
CRASHED = Proof(_crashed, "s1 could not be read from the store when the kill came")
RESUBMITTED = Proof(lambda trial: len(calls_to(trial, "start")) > 1, "the input went only once")
FROZEN = Proof(lambda trial: bool(trial.faults), "the owner was not frozen")
RAISED = Proof(FROZEN.found, "the node never raised")
DISTURBED = Proof(FROZEN.found, "nothing was done to the request")
DISTURBED_AND_RESENT = Proof(
    lambda trial: DISTURBED.found(trial) and RESUBMITTED.found(trial), RESUBMITTED.missing
)
PAID = Proof(lambda trial: any(e.step == "pay" for e in trial.emissions), "pay never fired")
REPLAYED = Proof(lambda trial: bool(trial.calls_as(Role.RECOVERER)), "no replay was sent")
RACED = Proof(race.overlapped, race.NO_OVERLAP)
RECOVERIES_MET = Proof(_recoveries_met, "no two recoveries were under way at once")
RESENT = Proof(_sent_after_effect(Role.DUPLICATE), "the first answer had not taken effect")
LATE_DUPLICATE = Proof(_sent_at_second_question(Role.DUPLICATE), "no second question was open")
CONTINUED = Proof(_sent_at_second_question(Role.RECOVERER), "no second question was open")
STRAY = Proof(lambda trial: bool(trial.calls_as(Role.STRANGER)), "no stray answer was sent")
PEEKED = Proof(
    lambda trial: any(c.state and c.state.status == "parked" for c in trial.calls_as(Role.READER)),
    "the read did not find the run parked",
)
FORKED = Proof(_forked, "the fork was turned away, so no second branch ran")
FORK_RESENT = Proof(
    lambda trial: _forked(trial) and len(calls_to(trial, "fork")) > 1, FORKED.missing
)
SPOILED = Proof(_spoiled, "the invalid write was not made, or the store could not be read")
TWINS = Proof(_twins, "the runs were not stored alike, or no recovery ran a step")
