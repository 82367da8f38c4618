"""The claims about the two-task protocol under SIGKILL."""

from collections.abc import Iterator

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.kill import KillRow
from resumebench.analysis.paper.claims.claim import Claim, Measured, cells_of, further, row_of
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published

_OPERATIONS = ("put input", "put_writes s1", "put_writes s2", "put_writes result", "put 0")


def _kill(published: Published, recovery: str, text: str) -> Claim:
    row = row_of(published, "kill", recovery=recovery)
    step, times = row["step"], int(row["emissions"])

    def ours(summary: Summary[KillRow], published: Published) -> Measured:
        killed, control = (
            cells_of(summary, recovery=recovery, point=point)[0] for point in (row["point"], "none")
        )
        note = f"With no kill at all, the same call gives {step} ×{control.applied[step]}."
        alike = killed.applied[step] == times and len(killed.outcomes) == 1
        return Measured(f"{step} ×{killed.applied[step]}", alike, note)

    return Claim("kill", text, "The same count in every repetition.", f"{step} ×{times}", ours)


def _repeated(trial: TrialHistory) -> bool:
    return sum(emission.step == "s1" for emission in trial.emissions) > 1


def _recovered(trial: TrialHistory) -> bool:
    state = trial.last_state(trial.runs[0])
    return bool(state and state.status == "finished")


def _after_each_operation(summary: Summary[KillRow], published: Published) -> Measured:
    cells = [cells_of(summary, recovery="resubmit", point=f"after {op}")[0] for op in _OPERATIONS]
    repeats = [all(map(_repeated, cell.valid)) for cell in cells]
    recovered = sum(all(map(_recovered, cell.valid)) for cell in cells)
    text = f"s1 repeats at {sum(repeats[:-1])} of 4 incomplete points; {recovered} of 5 recover"
    note = "It repeats at the fifth too, where the run had finished." if repeats[-1] else ""
    return Measured(text, all(repeats[:-1]) and recovered == len(cells), note)


def claims(published: Published) -> Iterator[Claim]:
    yield _kill(
        published, "resubmit", "After a SIGKILL, sending the input again repeats finished work"
    )
    yield _kill(published, "continue", "After a SIGKILL, invoke(None) does not")
    yield from further(
        published,
        "five-kills",
        "kill",
        "A kill after each store operation, with the input sent again",
        "In every repetition s1 fires again after each of the first four operations, and the "
        "run finishes after all five.",
        _after_each_operation,
    )
