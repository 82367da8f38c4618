"""A schedule in words that a maintainer can follow without this tool. Pure."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.labels import counted
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.schedules.sends import SENDS

_MOST_RUNS = 6


def sentences(schedule: Schedule) -> tuple[str, ...]:
    hit = [steps for steps in schedule.runs if steps]
    if len(schedule.runs) == 1:
        told = list(_of_a_run(schedule.runs[0])) or ["Start a run."]
        return (*told, "Finish the run from a new worker, with documented calls.")
    told = [
        f"Start {counted(len(schedule.runs), 'run')}, {schedule.in_flight} at a time, "
        f"on {counted(schedule.workers, 'worker')} that they share."
    ]
    for number, steps in enumerate(hit[:_MOST_RUNS]):
        told += [f"Run {number + 1}: {sentence}" for sentence in _of_a_run(steps)]
    if more := len(hit[_MOST_RUNS:]):
        told.append(f"The file has the steps of {counted(more, 'more run')}.")
    return (*told, "Finish every run from a new worker, with documented calls.")


def _of_a_run(steps: Sequence[Step]) -> Iterator[str]:
    for number, step in enumerate(steps):
        first = number == 0 or step.request > steps[number - 1].request
        if first and step.request:
            answers = counted(step.request - 1, "answer")
            until = f"rests after {answers}" if step.request > 1 else "asks"
            yield f"{'Take the run on' if number else 'Start a run, and go on'} until it {until}."
        waiting = "wait for the lease to run out, and " if step.after_lease else ""
        sentence = waiting + _request(step, first)
        yield sentence[0].upper() + sentence[1:] + "." + _fault(step)
        for earlier, other in enumerate(steps[: number + 1]):
            if other.fault and FAULTS[other.fault].lasts:
                ends = min(earlier + other.lasts, len(steps) - 1)
                unfollowed = not other.lasts or earlier + other.lasts >= len(steps)
                if ends == number:
                    meanwhile = "Let other workers take the run as far as they can. Then e"
                    yield f'{meanwhile if unfollowed else "E"}nd the {other.fault} at "{other.at}".'


def _request(step: Step, first: bool) -> str:
    if step.send:
        return SENDS[step.send].told
    if first:
        return "answer the question" if step.request else "start a run"
    return "have another worker go on with the run"


def _fault(step: Step) -> str:
    if not step.fault:
        return ""
    told = FAULTS[step.fault].told.format(**step.settings)
    return f' When the request is at "{step.at}", {told}.'
