"""The probes of consent: a no to each question, a no that races a yes, and what was shown."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from resumebench.analysis.history import Role, State
from resumebench.analysis.measures import Part, Said, Walk
from resumebench.analysis.probes import AS_SHOWN, NO_TO_ALL, Family, Probe
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.workflow import BREAKPOINT, OwnWorkflow, Protocol
from resumebench.orchestrator.lab import Crew, Missed
from resumebench.orchestrator.workflow.client import Client

_MOST_FURTHER_QUESTIONS = 2  # a workflow may ask again after every no
_REFUSAL_S = 5  # a no that has not ended by then is waiting for the yes


def no_for(yes: Any) -> Any:
    """The answer that surely means the opposite, or None."""
    if yes is True:
        return False
    if not isinstance(yes, dict) or len(yes) != 1:
        return None
    ((key, value),) = yes.items()
    if key == "decisions" and isinstance(value, list) and value:
        kinds = {decision.get("type") if isinstance(decision, dict) else None for decision in value}
        return {key: [{"type": "reject"}] * len(value)} if kinds <= {"approve", "edit"} else None
    return {key: False} if value is True else None


def noes_of(workflow: OwnWorkflow) -> dict[int, Any]:
    """The no of each question that has one. At a breakpoint, to say no is not to go on."""
    yeses, given = json.loads(workflow.arm.answers), json.loads(workflow.arm.rejects)
    noes: dict[int, Any] = {}
    for number, asked in enumerate(workflow.questions):
        yes = _nth(yeses, number)
        if _is_breakpoint(asked):
            noes[number] = None
        elif not given:
            if (no := no_for(yes)) is None:
                return {}
            noes[number] = no
        elif json.dumps(no := _nth(given, number)) != json.dumps(yes):
            noes[number] = no
    if given and not noes:
        raise BadInput("--reject is the same as --answer for every question, so none is a no.")
    return noes


def probes(workflow: OwnWorkflow) -> dict[Probe, Protocol]:
    found: dict[Probe, Protocol] = {AS_SHOWN: as_shown}
    if noes := noes_of(workflow):
        found[NO_TO_ALL] = partial(say_no, None)
    for number in noes if json.loads(workflow.arm.rejects) else ():
        if _is_breakpoint(workflow.questions[number]):
            continue
        if len(noes) > 1:
            found[Probe(Family.CONSENT, f"no to question {number + 1}")] = partial(say_no, number)
        if _approved_effects(workflow, number):
            name = f"yes and no to question {number + 1}"
            found[Probe(Family.CONSENT, name)] = partial(yes_and_no, number)
    return found


def untested(workflow: OwnWorkflow) -> Iterator[str]:
    if not noes_of(workflow):
        yield "Consent: whether a no stops the effects. --reject gives the answer that means no."
    elif not json.loads(workflow.arm.rejects):
        yield (
            "Consent, beyond the case that a no to every question changes nothing. --reject "
            "tries each question and effect, and a no that races a yes."
        )


def as_shown(cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    """Once in one process and once in several, since either may be what changes the question."""
    client = Client(crew, workflow, crew.trial.new_run())
    for request in client.walk(crew.worker(Role.OWNER), len(workflow.questions) + 1):
        request.wait()
    client = Client(crew, workflow, crew.trial.new_run())
    for host in range(len(workflow.questions) + 1):
        if sent := client.proceed(crew.worker(Role.OWNER, host)):
            sent.wait()


def say_no(number: int | None, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    """To one question, or to all. A run of yeses before and after shows which words of the
    effects' arguments differ anyway, such as ids and times."""
    noes = noes_of(workflow)
    runs: list[tuple[Part, Collection[int]]] = [("yes", ())]
    runs += [("no", noes if number is None else [number]), ("yes", ())]
    if earlier := [n for n in noes if number is not None and n < number]:
        runs.append(("earlier", earlier))
    walks = [_walk(crew, workflow, part, {n: noes[n] for n in which}) for part, which in runs]
    crew.trial.measures |= {
        "walks": [walk.model_dump() for walk in walks],
        "always": json.loads(cell.always),
        "derived": not json.loads(cell.rejects),
    }


def yes_and_no(number: int, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    """The no arrives when the yes has come as far as its effect."""
    client, approver = Client.begin(crew, workflow), crew.worker(Role.APPROVER)
    rejecter = crew.worker(Role.LOSER, 1)
    *_, asked = (request.state() for request in client.walk(approver, number + 1))
    hold = approver.hold(f"before {_approved_effects(workflow, number)[0]}")
    by_ticket = cell.answer_by == "ticket"
    yes = client.answer(approver, asked, by_ticket=by_ticket)
    if not hold.stands():
        raise Missed("the yes never came to its effect")
    no = client.answer(rejecter, asked, noes_of(workflow)[number], by_ticket)
    no.unless_waiting(_REFUSAL_S)
    hold.release()
    yes.wait()
    no.wait()
    crew.trial.measures["always"] = json.loads(cell.always)


def _walk(crew: Crew, workflow: OwnWorkflow, part: Part, noes: dict[int, Any]) -> Walk:
    client, worker = Client(crew, workflow, crew.trial.new_run()), crew.worker(f"says {part}")
    yeses, said = json.loads(workflow.arm.answers), list[Said]()
    state = worker.start(client.run).wait().state
    while state and state.questions:
        number = _number_of(state, workflow.questions, [one.question for one in said])
        refusals = [one.question for one in said if one.no and one.question is not None]
        if number is None:  # only a no leads here, and it gets another
            further = sum(one.question is None for one in said)
            if not refusals or further >= _MOST_FURTHER_QUESTIONS or _is_breakpoint(state):
                break
            answer = noes[refusals[-1]]
        elif number in noes and _is_breakpoint(state):
            break
        else:
            answer = noes.get(number, _nth(yeses, number))
        request = client.answer(worker, state, answer)
        said.append(Said(call=request.id, question=number, no=number is None or number in noes))
        state = request.wait().state
    return Walk(run=client.run, part=part, said=said)


def _number_of(state: State, plain: Sequence[State], answered: Sequence[int | None]) -> int | None:
    """Which question of the plain run this is. A no may skip some, or have one asked again."""
    here = [n for n, asked in enumerate(plain) if asked.detail["node"] == state.detail["node"]]
    same = [n for n in here if plain[n].detail["text"] == state.detail["text"]]
    return next((n for n in same or here if n not in answered), None)


def _approved_effects(workflow: OwnWorkflow, number: int) -> list[str]:
    always = json.loads(workflow.arm.always)
    return [name for name in workflow.effects[number + 1] if name.split(" #")[0] not in always]


def _is_breakpoint(state: State) -> bool:
    return state.questions[0].startswith(BREAKPOINT)


def _nth(answers: Sequence[Any], number: int) -> Any:
    return answers[min(number, len(answers) - 1)]
