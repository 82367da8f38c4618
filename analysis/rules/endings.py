"""Rules about how a run ends, and who may end it."""

from collections.abc import Iterator

from resumebench.analysis.history import Role
from resumebench.analysis.rules.run_history import RunHistory


def never_inspected(run: RunHistory) -> Iterator[str]:
    if run.has_to_finish and not run.looks:
        yield "the run was never inspected"


def gone(run: RunHistory) -> Iterator[str]:
    if run.state and run.state.status == "unknown" and run.acknowledged:
        yield "the run had been acknowledged, and the store has none"


def unfinished(run: RunHistory) -> Iterator[str]:
    """A run that is left in doubt is one too, if no call that an operator has can end it."""
    if run.measures.open_error is not None:
        yield f"the store cannot be opened: {' '.join(run.measures.open_error.split())[:160]}"
    elif not (run.has_to_finish and run.looks) or run.finished or _waits_for_an_operator(run):
        return
    elif run.state is None:
        yield "the run can no longer be read"
    elif _refuses_its_answer(run):
        yield "the server refuses the yes to its own question, although nothing has failed"
    elif run.state.status != "unknown":
        left = run.state.status.replace("_", " ").replace("running", "unfinished")
        yield f"no documented call finished the run, still {left}"
    elif not run.acknowledged:
        yield "the input was sent again, and was never stored"


def lease_cut_short(run: RunHistory) -> Iterator[str]:
    """No lease runs out within a call that is shorter than a lease, however slow the machine."""
    for call in run.calls:
        if call.error.startswith("LeaseLost") and call.took_ms < 1000 * run.measures.lease_s:
            excuses = run.ending_leases
            if not any(e.from_ns <= call.ended_ns and call.began_ns <= e.until_ns for e in excuses):
                yield "a live worker lost its run before its lease ran out"


def needed_an_operator(run: RunHistory) -> Iterator[str]:
    if any(call.role == Role.OPERATOR for call in run.calls):
        yield "the run was in doubt, and an operator finished it"
    elif _waits_for_an_operator(run):
        yield "the run is in doubt, and waits for an operator"


def _waits_for_an_operator(run: RunHistory) -> bool:
    """Only a fault gives a program a reason to doubt."""
    in_doubt = run.state is not None and run.state.status == "in_doubt"
    in_doubt |= _refuses_its_answer(run)
    untried = all(call.role != Role.OPERATOR for call in run.calls)
    return run.measures.waits and in_doubt and untried and bool(run.trial.faults)


def _refuses_its_answer(run: RunHistory) -> bool:
    """Where no run can be read, that is how a server says that it will not go on."""
    asks = run.measures.only_replies and run.state is not None and bool(run.state.questions)
    return asks and any(call.status == "refused" for call in run.answers[-1:])
