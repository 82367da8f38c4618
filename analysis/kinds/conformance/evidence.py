"""What a probe's trial must show before it counts towards `held`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds.race import results as race
from resumebench.analysis.measures import Conformance

_WRITES_OF_S1 = {"after put_writes s1", "after put 1"}


@dataclass(frozen=True)
class Proof:
    found: Callable[[TrialHistory], bool]
    missing: str  # what an inconclusive cell says

    def and_also(self, found: Callable[[TrialHistory], bool], missing: str = "") -> "Proof":
        return Proof(lambda trial: self.found(trial) and found(trial), missing or self.missing)


def stored_at_kill(trial: TrialHistory, run: str) -> tuple[str, ...]:
    """The steps that another process read from the store, before it did anything else."""
    states = [call.state for call in trial.calls_as(Role.WITNESS, run)]
    return states[0].done if states and states[0] else ()


def run_after_kill(trial: TrialHistory, run: str) -> tuple[str, ...]:
    """The steps that the run's recovery fired, in order."""
    witnesses = trial.calls_as(Role.WITNESS, run)
    fired = [emission for emission in trial.emissions if emission.run == run]
    return tuple(e.step for e in fired if witnesses and e.at_ns > witnesses[0].began_ns)


def answers_used(trial: TrialHistory) -> list[Any]:
    """For each answer that named a checkpoint, the one that its step ran with, if it ran."""
    return [
        next((e.answer for e in trial.emissions if e.call == c.id and e.answer is not None), None)
        for c in trial.calls_to("answer_checkpoint")
    ]


def _s1_stored(trial: TrialHistory) -> bool:
    return all("s1" in stored_at_kill(trial, run) for run in trial.runs)


def _answered_elsewhere(trial: TrialHistory) -> bool:
    starters = {call.worker for call in trial.calls_to("start")}
    if Conformance.of(trial).one_process:
        starters.clear()
    return any(c.status == "ok" and c.worker not in starters for c in trial.calls_to("resume"))


def _resent(trial: TrialHistory) -> bool:
    fired, again = trial.approved_emissions(), trial.calls_as(Role.DUPLICATE)
    return bool(fired) and any(call.began_ns > fired[0].at_ns for call in again)


def _asks_again(trial: TrialHistory) -> bool:
    return any(c.state and c.state.status == "parked" for c in trial.calls_as(Role.APPROVER)[:1])


def _forked(trial: TrialHistory) -> bool:
    return {bool(emission.branch) for emission in trial.approved_emissions()} == {False, True}


def _spoiled(trial: TrialHistory) -> bool:
    audited = any(call.status == "ok" for call in trial.calls_to("stored_notes"))
    return audited and trial.times_fired("spoil") > 0


def _twins(trial: TrialHistory) -> bool:
    alike = len({stored_at_kill(trial, run) for run in trial.runs}) == 1
    recovered = any(run_after_kill(trial, run) for run in trial.runs)
    return len(trial.runs) > 1 and alike and recovered


def _both_orders(trial: TrialHistory) -> bool:
    stored = sorted(trial.marks, key=lambda mark: mark.at_ns)
    firsts = {
        next((m.name for m in stored if m.call == start.id and m.name in _WRITES_OF_S1), None)
        for start in trial.calls_to("start")
    }
    return firsts == _WRITES_OF_S1 and _s1_stored(trial)


def _side_by_side(trial: TrialHistory) -> bool:
    racers = trial.calls_as(Role.RACER)
    return len(racers) > 1 and racers[-1].began_ns < min(racer.ended_ns for racer in racers)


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


def _called(method: str, missing: str = "", times: int = 1) -> Proof:
    return Proof(lambda trial: len(trial.calls_to(method)) >= times, missing)


def _played(role: Role, missing: str) -> Proof:
    return Proof(lambda trial: bool(trial.calls_as(role)), missing)


ANSWERED = Proof(_answered_elsewhere, "no other process got an answer accepted")
KILLED = Proof(lambda trial: any(f.name == "SIGKILL" for f in trial.faults), "no kill landed")
RESTARTED = KILLED.and_also(_answered_elsewhere, "no new process took the answer")
CRASHED = KILLED.and_also(_s1_stored, "s1 could not be read from the store when the kill came")
TWINS = CRASHED.and_also(_twins, "the runs were not stored alike, or no recovery ran a step")
RESUBMITTED = _called("start", "the input went only once", 2)
FROZEN = Proof(lambda trial: bool(trial.faults), "the owner was not frozen")
RAISED = Proof(FROZEN.found, "the node never raised")
FAILED_AFTER_S1 = RAISED.and_also(_s1_stored, "s1 could not be read from the store when s2 raised")
DISTURBED = Proof(FROZEN.found, "nothing was done to the request")
DISTURBED_AND_RESENT = RESUBMITTED.and_also(DISTURBED.found)
PAID = Proof(lambda trial: trial.times_fired("pay") > 0, "pay never fired")
REPLAYED = _played(Role.RECOVERER, "no replay was sent")
RACED = Proof(race.overlapped, race.NO_OVERLAP)
RECOVERIES_MET = Proof(_recoveries_met, "no two recoveries were under way at once")
RESENT = Proof(_resent, "the first answer had not taken effect")
LATE_DUPLICATE = _played(Role.DUPLICATE, "no second question was open").and_also(_asks_again)
CONTINUED = _played(Role.RECOVERER, LATE_DUPLICATE.missing).and_also(_asks_again)
STRAY = _played(Role.STRANGER, "no stray answer was sent")
PEEKED = Proof(
    lambda trial: any(c.state and c.state.status == "parked" for c in trial.calls_as(Role.READER)),
    "the read did not find the run parked",
)
FORKED = Proof(_forked, "the fork was turned away, so no second branch ran")
FORK_RESENT = FORKED.and_also(_called("fork", times=2).found)
SPOILED = Proof(_spoiled, "the invalid write was not made, or the store could not be read")
ALL_ANSWERS_RAN = Proof(
    lambda trial: None not in answers_used(trial), "an answer was turned away, and ran no step"
)
SERIALISED = _called("serialise", "the spoiled state was never saved", 2)
TAMPERED = _called("tamper", "the stored state was not damaged")
RESTORED_TWICE = _called("resume_restored_twice", "the state was not loaded twice")
SIDE_BY_SIDE = Proof(_side_by_side, "the answers were not all under way at once")
BOTH_ORDERS = Proof(_both_orders, "the two writes did not land in both orders")
