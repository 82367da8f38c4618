"""What a command's exit status says of its run."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resumebench.orchestrator.run.runner import Result


class Exit(IntEnum):
    DONE = 0
    VIOLATED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INSTRUMENT_FAILED = 4


def exit_status(result: "Result", strict: bool) -> Exit:
    verdicts = result.summary.verdicts()
    if result.failures:
        return Exit.INSTRUMENT_FAILED
    if strict and "violated" in verdicts:
        return Exit.VIOLATED
    if result.missing:
        return Exit.INCONCLUSIVE
    # A run in which nothing could be tried has not passed.
    if strict and ("inconclusive" in verdicts or "held" not in verdicts):
        return Exit.INCONCLUSIVE
    return Exit.DONE
