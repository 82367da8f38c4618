"""Rules about effects: each that is due fires once, with its own answer, and no other fires."""

import json
from collections.abc import Iterator

from resumebench.analysis.history import Due, Emission, Role, TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.points import Point
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory, as_text
from resumebench.analysis.sites import error_was_handled, made, per_site, site_of


def _name(effect: Due | Emission) -> str:
    name = effect.step + (f" ({effect.item.strip()})" if effect.item else "")
    return f"{name} in the fork" if effect.branch.startswith("fork") else name


def repeated_steps(run: RunHistory) -> tuple[list[str], list[str]]:
    """The steps that fired again: those that were stored when a witness read the store after a
    fault, and the others."""
    witness = next((call for call in run.calls if call.role == Role.WITNESS), None)
    if not (witness and (state := witness.state)):
        return [], []
    again = [times[-1] for times in run.fired.values() if times[1:]]
    steps = sorted({emission.step for emission in again})
    if state.status == "finished" and all(e.at_ns < witness.began_ns for e in again):
        return [], []  # it came too late to tell
    stored = [step for step in steps if step in state.done or state.status == "finished"]
    return stored, [step for step in steps if step not in stored]


def fired_again(run: RunHistory) -> Iterator[Evidence]:
    if repeats := [times for times in run.fired.values() if times[1:]]:
        counts = dict.fromkeys(f"{_name(times[0])} fired {len(times)} times" for times in repeats)
        stored, in_flight = repeated_steps(run)
        why = [f"{step} was durably complete" for step in stored]
        why += [f"{step} was in flight" for step in in_flight]
        text = ", ".join(list(counts)[:4]) + (f": {', '.join(why)}" if why else "")
        yield Evidence(text, [times[0] for times in repeats])


def never_fired(run: RunHistory) -> Iterator[str]:
    for due in run.dues:
        over = run.finished or due.branch  # a state describes the main line only
        if due.required and over and due.effect not in run.fired and not run.may_take_another_way:
            yield f"the run finished, and {_name(due)} never fired"


def refusal_swallowed(run: RunHistory) -> Iterator[Evidence]:
    """A program may catch the error and do otherwise. Then it does not end as if it had paid."""
    if run.measures.ending and run.state and run.state.detail.get("ending") == run.measures.ending:
        for step in refused_steps(run.trial) if run.may_take_another_way else ():
            yield Evidence(f"the run finishes as if it had paid, although {step} was refused")


def refused_steps(trial: TrialHistory) -> list[str]:
    """The effects that a fault refused, and that the run finished without."""
    points = [Point.parse(fault.detail.get("point", "")) for fault in trial.faults]
    refused = {point.name for point in points if point.side == "before"}
    missing = {site.step for site in per_site(trial.dues) - per_site(trial.emissions)}
    finished = (state := trial.last_state()) and state.status == "finished"
    counts = finished and error_was_handled(trial)
    return sorted(refused & missing - {*Check.of(trial).always}) if counts else []


def not_called_for(run: RunHistory) -> Iterator[Evidence]:
    due = per_site(run.dues)
    for first, *_ in run.fired.values() if due and not run.may_take_another_way else ():
        # A search records under a name of its own what it does not count.
        if not (due[site := site_of(first)] or first.branch or "(not counted" in first.item):
            where = f' in "{site.node}"' if made(first).node else ""
            told = f"{site.step} fired{where}, which these answers do not call for"
            yield Evidence(told, [first])


def carried_another_answer(run: RunHistory) -> Iterator[str]:
    """The effect or the last state has an answer that was not given, or the two disagree."""
    answers = run.state.answers if run.state and run.has_one_line else {}
    stored = {step: as_text(answer) for step, answer in answers.items()}
    for due in (due for due in run.dues if due.answers):
        given = set(map(as_text, due.answers or ()))
        carried = {as_text(emission.answer) for emission in run.fired.get(due.effect, ())}
        if (strange := sorted(carried - given)) and due.branch:
            yield f"the fork was given {''.join(given)}, and {due.step} fired with {strange[0]}"
        elif strange:
            yield f"{_name(due)} fired with {strange[0]}, not given to it"
        elif not due.branch and due.step in stored and stored[due.step] not in (carried or given):
            expected = " or ".join(sorted(carried or given)) or "nothing"
            yield f"the state says {stored[due.step]} for {_name(due)}, which got {expected}"


def _fields(run: RunHistory) -> Iterator[tuple[object, object, str]]:
    """After an upgrade: each field as the payment saw it, as it was due, and that in words."""
    for invoice in (emission.answer for emission in run.emissions if emission.step == "invoice"):
        for name, due in run.measures.due_fields.items():
            seen = invoice.get(name) if isinstance(invoice, dict) else None
            parked = json.dumps(run.measures.parked_fields)
            yield seen, due, f"{parked} was parked, and the payment saw {name} = {as_text(seen)}"


def field_lost(run: RunHistory) -> Iterator[str]:
    return (told for seen, due, told in _fields(run) if str(seen) != str(due))


def field_retyped(run: RunHistory) -> Iterator[str]:
    for seen, due, told in _fields(run):
        if str(seen) == str(due) and type(seen) is not type(due):
            yield f"{told}, which is not of its type"
