"""Small schedules that may fail as a whole search did, read off its history. Pure."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.chaos.records import schedule_of
from resumebench.analysis.measures import Disturbances, Taken
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.rules.table import judgements
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.kinds.chaos.reductions import Steps, with_runs, without
from resumebench.orchestrator.schedules.sends import SENDS

_MOST_SUSPECTS = 3


def guesses(trial: TrialHistory, outcome: Outcome) -> Iterator[Schedule]:
    """A run that failed, alone. Then with what other runs did while it was going."""
    whole, taken = schedule_of(trial), Disturbances.of(trial).landed
    steps, landed = dict(zip(trial.runs, whole.runs, strict=True)), group_by(taken, lambda t: t.run)
    suspects = list(dict.fromkeys(j.run for j in judgements(trial) if j.outcome == outcome))
    suspects.sort(key=lambda run: len(landed.get(run, ())) or float("inf"))
    failed = {run: trial.of_run(run) for run in suspects[:_MOST_SUSPECTS]}

    for run in suspects[:_MOST_SUSPECTS]:
        own = landed.get(run, [])
        accepted = [one for one in own if not one.refused]
        yield Schedule(runs=(tuple(map(_at_once, _only(steps[run], accepted))),))
        yield Schedule(runs=(_only(steps[run], accepted),))
        yield Schedule(runs=(_only(steps[run], own),))
        if own:
            yield Schedule(runs=(steps[run],))
        for other in _meanwhile(failed[run], taken):
            if other.name in SENDS and SENDS[other.name].reaches_every_run:
                yield Schedule(runs=(_as_its_own(other, failed[run], steps[run], accepted),))
    near = {suspects[0], *(one.run for one in _meanwhile(failed[suspects[0]], taken))}
    runs = [run for run in trial.runs if run in near]
    yield with_runs(whole, tuple(_only(steps[run], landed.get(run, [])) for run in runs))
    yield with_runs(whole, tuple(steps[run] for run in runs))


def _only(steps: Steps, taken: Sequence[Taken]) -> Steps:
    places = {one.step for one in taken}
    for place in reversed(range(len(steps))):
        steps = steps if place in places else without(steps, place)
    return steps


def _at_once(step: Step) -> Step:
    """How far a request gets in a grace time depends on how busy the machine is."""
    killed = step.model_copy(update={"fault": "kill", "settings": {}})
    return killed if step.fault == "sigterm" else step


def _meanwhile(run: TrialHistory, taken: Sequence[Taken]) -> list[Taken]:
    """What other runs' steps did while this one had requests."""
    requests = [call for call in run.calls if call.method != "inspect"]
    from_ns, until_ns = requests[0].began_ns, max(call.ended_ns for call in requests)
    others = (one for one in taken if one.run not in run.runs)
    return [one for one in others if one.from_ns <= until_ns and from_ns <= one.until_ns]


def _as_its_own(other: Taken, run: TrialHistory, steps: Steps, own: Sequence[Taken]) -> Steps:
    """The run's steps, with another run's misbehaviour among them where it came."""
    steps = _only(steps, own)
    place = len({one.step for one in own if one.from_ns < other.until_ns})
    states = [call.state for call in run.calls if call.state and call.ended_ns < other.until_ns]
    asked = {state.questions[0] for state in states if state.questions}
    request = len(asked) + any(state.status == "finished" for state in states)
    before = tuple(
        step.model_copy(update={"lasts": step.lasts + 1})
        if step.fault and FAULTS[step.fault].lasts and n + step.lasts >= place - 1
        else step
        for n, step in enumerate(steps[:place])
    )
    return (*before, Step(request=request, send=other.name), *steps[place:])
