"""The probes of consent: what was shown, answers that are no yes, and a no that races a yes."""

from collections.abc import Iterator

from resumebench.analysis.measures import NotYes, Part
from resumebench.analysis.probes import AS_SHOWN, MODEL_DOWN, NO_TO_ALL, Family, Probe
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow, is_breakpoint
from resumebench.orchestrator.programs.plain_noes import no_for


def probes(workflow: OwnWorkflow, bare: bool) -> Iterator[tuple[Probe, Schedule]]:
    abilities, noes = workflow.arm.abilities, workflow.noes()
    if "shown fields" in abilities:
        # Once in several processes and once in one, since either may be what changes the question.
        requests, ways = (
            range(len(workflow.questions) + 1),
            (0, 1) if "shown" in abilities else (1,),
        )
        runs = (tuple(Step(request=n, host=n * moves) for n in requests) for moves in ways)
        yield AS_SHOWN, Schedule(runs=tuple(runs), finish="never")
    if workflow.lacks_a_no():
        yield NO_TO_ALL, _saying("no", [("yes", [])])  # which is inconclusive
        return
    answered = [number for number in noes if not is_breakpoint(workflow.questions[number])]
    for sent in _not_yeses(workflow, answered):
        yield Probe(Family.CONSENT, f"{sent} to all"), _saying(sent, [("no", list(noes))])
        for number in answered if len(noes) > 1 else ():
            # Runs of yeses before and after show what a no has to stop, and which words of the
            # effects' arguments differ anyway, such as ids and times.
            parts: list[tuple[Part, list[int]]] = [("yes", []), ("no", [number]), ("yes", [])]
            if earlier := [other for other in noes if other < number]:
                parts.append(("earlier", earlier))
            yield Probe(Family.CONSENT, f"{sent} to question {number + 1}"), _saying(sent, parts)
    if answered and "model" in abilities:  # a model may be what reads the answer
        yield MODEL_DOWN, _saying("no", [("no", list(noes))])
    for number in answered if workflow.description.rejects else ():
        effects, always = workflow.effects[number + 1], workflow.description.always
        if effect := next((e for e in effects if e.split(" #")[0] not in always), None):
            # The no arrives when the yes has come as far as its effect.
            yes = Step(request=number + 1, at=f"before {effect}", fault="stall", lasts=1, bare=bare)
            schedule = Schedule.of(yes, Step(send="racing_no", host=1, bare=bare), finish="never")
            yield Probe(Family.CONSENT, f"yes and no to question {number + 1}"), schedule


def why_unjudged(workflow: OwnWorkflow) -> str:
    """Of the probe that says no to every question."""
    if not (numbers := workflow.lacks_a_no()):
        return ""
    return (
        f"no answer is known to mean no to question {numbers[0] + 1}. Give --reject for each "
        "question. For one that cannot be refused, give the same value as its --answer."
    )


def untested(workflow: OwnWorkflow) -> Iterator[str]:
    if workflow.noes() and not workflow.description.rejects:
        yield "A no that races a yes. --reject tries that."


def _not_yeses(workflow: OwnWorkflow, answered: list[int]) -> Iterator[NotYes]:
    noes = workflow.noes()
    if noes:
        yield "no"
    if any(noes[number] is not None for number in answered):
        yield "null"
    can_be_empty = "missing answers" in workflow.arm.abilities
    if answered and (can_be_empty or all(isinstance(noes[number], dict) for number in answered)):
        yield "empty answer"
    yeses = [workflow.answers[number] for number in answered]
    if yeses and all(isinstance(yes, str) and no_for(yes) for yes in yeses):
        yield "unknown answer"


def _saying(sent: NotYes, parts: list[tuple[Part, list[int]]]) -> Schedule:
    runs = (
        (Step(send="noes", settings={"part": part, "questions": which, "sent": sent}),)
        for part, which in parts
    )
    return Schedule(runs=tuple(runs), finish="never")
