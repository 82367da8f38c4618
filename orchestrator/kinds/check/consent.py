"""The probes of consent: a no to each question, a no that races a yes, and what was shown."""

from collections.abc import Iterator

from resumebench.analysis.measures import Part
from resumebench.analysis.probes import AS_SHOWN, NO_TO_ALL, Family, Probe
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow, is_breakpoint


def probes(workflow: OwnWorkflow, bare: bool) -> Iterator[tuple[Probe, Schedule]]:
    described, noes = workflow.description, workflow.noes()
    if "shown" in workflow.arm.abilities:
        # Once in one process and once in several, since either may be what changes the question.
        requests = range(len(workflow.questions) + 1)
        runs = (tuple(Step(request=n, host=n * moves) for n in requests) for moves in (0, 1))
        yield AS_SHOWN, Schedule(runs=tuple(runs), finish="never")
    if noes:
        yield NO_TO_ALL, _saying_no(list(noes), [])
    for number in noes if described.rejects else ():
        if is_breakpoint(workflow.questions[number]):
            continue
        if len(noes) > 1:
            earlier = [other for other in noes if other < number]
            probe = Probe(Family.CONSENT, f"no to question {number + 1}")
            yield probe, _saying_no([number], earlier)
        effects = workflow.effects[number + 1]
        if effect := next((e for e in effects if e.split(" #")[0] not in described.always), None):
            # The no arrives when the yes has come as far as its effect.
            yes = Step(request=number + 1, at=f"before {effect}", fault="stall", lasts=1, bare=bare)
            schedule = Schedule.of(yes, Step(send="racing_no", host=1, bare=bare), finish="never")
            yield Probe(Family.CONSENT, f"yes and no to question {number + 1}"), schedule


def untested(workflow: OwnWorkflow) -> Iterator[str]:
    if not workflow.noes():
        yield "Consent: whether a no stops the effects. --reject gives the answer that means no."
    elif not workflow.description.rejects:
        yield (
            "Consent, beyond the case that a no to every question changes nothing. --reject "
            "tries each question and effect, and a no that races a yes."
        )


def _saying_no(questions: list[int], earlier: list[int]) -> Schedule:
    """A run of yeses before and after shows which words of the effects' arguments differ anyway,
    such as ids and times."""
    parts: list[tuple[Part, list[int]]] = [("yes", []), ("no", questions), ("yes", [])]
    parts += [("earlier", earlier)] if earlier else []
    runs = (
        (Step(send="noes", settings={"part": part, "questions": which}),) for part, which in parts
    )
    return Schedule(runs=tuple(runs), finish="never")
