"""The schedules that are a little smaller than a given one, the boldest first. Pure."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from resumebench.analysis.schedule import Schedule, Step

Steps = tuple[Step, ...]


def smaller(schedule: Schedule) -> Iterator[Schedule]:
    runs = schedule.runs
    length = len(runs) // 2
    while length:
        for first in range(0, len(runs), length):
            yield with_runs(schedule, runs[:first] + runs[first + length :])
        length //= 2
    for change in (_fewer, _plainer):
        for place, steps in enumerate(runs):
            for changed in change(steps):
                yield with_runs(schedule, (*runs[:place], changed, *runs[place + 1 :]))
    if schedule.workers > 1:
        yield schedule.model_copy(update={"workers": 1})


def with_runs(schedule: Schedule, runs: tuple[Steps, ...]) -> Schedule:
    return schedule.model_copy(
        update={"runs": runs, "in_flight": min(schedule.in_flight, len(runs))}
    )


def without(steps: Steps, place: int) -> Steps:
    """A fault that lasted over the dropped step still ends where it did."""
    before = tuple(
        step.model_copy(update={"lasts": step.lasts - 1}) if n + step.lasts >= place else step
        for n, step in enumerate(steps[:place])
    )
    return before + steps[place + 1 :]


def _fewer(steps: Steps) -> Iterator[Steps]:
    if len(steps) > 3:
        yield reduce(without, reversed(range((len(steps) + 1) // 2, len(steps))), steps)
    yield from (without(steps, place) for place in reversed(range(len(steps))))


def _plainer(steps: Steps) -> Iterator[Steps]:
    for place, step in enumerate(steps):
        changes: list[dict[str, Any]] = [{"host": 0}]
        if step.fault and step.send:
            changes += [{"send": "", "after_lease": False}]
            changes += [{"fault": "", "at": "", "settings": {}, "lasts": 0}]
        for change in changes:
            if (plainer := step.model_copy(update=change)) != step:
                yield (*steps[:place], plainer, *steps[place + 1 :])
