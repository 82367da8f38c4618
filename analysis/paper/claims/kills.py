"""The claims about the two-task protocol under SIGKILL."""

from collections.abc import Iterator

from resumebench.analysis.kinds.kill import KillSummary
from resumebench.analysis.paper.claim import Claim, Measured, cells_of, row_of
from resumebench.analysis.run import Published

_OPERATIONS = ("put input", "put_writes s1", "put_writes s2", "put_writes result", "put 0")
_RECOVERIES = {
    "resubmit": "After a SIGKILL, sending the input again repeats finished work",
    "continue": "After a SIGKILL, invoke(None) does not",
}


def _kill(summary: KillSummary, published: Published, recovery: str) -> Measured:
    """The same count in every repetition."""
    row = row_of(published, "kill", recovery=recovery)
    step, points = row["step"], (row["point"], "none")
    killed, control = (cells_of(summary, recovery=recovery, point=point)[0] for point in points)
    note = f"With no kill at all, the same call gives {step} ×{control.applied[step]}."
    alike = killed.applied[step] == int(row["emissions"]) and len(killed.outcomes) == 1
    return Measured(f"{step} ×{killed.applied[step]}", alike, note)


def _after_each_operation(summary: KillSummary, published: Published) -> Measured:
    """In every repetition s1 fires again after each of the first four operations, and the run
    finishes after all five."""
    cells = [cells_of(summary, recovery="resubmit", point=f"after {op}")[0] for op in _OPERATIONS]
    repeats = [all(trial.times_fired("s1") > 1 for trial in cell.valid) for cell in cells]
    ends = [[trial.last_state() for trial in cell.valid] for cell in cells]
    recovered = sum(all(end and end.status == "finished" for end in some) for some in ends)
    text = f"s1 repeats at {sum(repeats[:-1])} of 4 incomplete points; {recovered} of 5 recover"
    note = "It repeats at the fifth too, where the run had finished." if repeats[-1] else ""
    return Measured(text, all(repeats[:-1]) and recovered == len(cells), note)


def claims(published: Published) -> Iterator[Claim]:
    for recovery, text in _RECOVERIES.items():
        times = "{step} ×{emissions}".format(**row_of(published, "kill", recovery=recovery))
        yield Claim("kill", text, _kill, times, given={"recovery": recovery})
    text = "A kill after each store operation, with the input sent again"
    yield Claim("kill", text, _after_each_operation, row="five-kills")
