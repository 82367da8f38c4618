"""The requests of a client who says no to a user's own workflow."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from resumebench.analysis.history import Role, State
from resumebench.analysis.measures import Check, NotYes, Part, Said, Walk
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow, is_breakpoint
from resumebench.orchestrator.workflow.client import Client, Request

_MOST_FURTHER_QUESTIONS = 2  # a workflow may ask again after every no


def say_no(
    client: Client, part: Part, questions: Collection[int], sent: NotYes = "no"
) -> Iterator[Request]:
    """A whole run, in which those questions of a plain run get their no, and the others a yes."""
    workflow, trial, said = client.workflow, client.crew.trial, list[Said]()
    assert isinstance(workflow, OwnWorkflow)
    noes = {number: no for number, no in workflow.noes().items() if number in questions}
    yield Request("start")
    while client.latest and (state := client.latest.wait().state) and state.questions:
        number = _number_of(state, workflow.questions, [one.question for one in said])
        refusals = [one.question for one in said if one.no and one.question is not None]
        if number is None:  # only a no leads here, and it gets another
            further = sum(one.question is None for one in said)
            if (
                sent != "no"
                or not refusals
                or further >= _MOST_FURTHER_QUESTIONS
                or is_breakpoint(state)
            ):
                break
            answer = noes[refusals[-1]]
        elif number in noes and is_breakpoint(state):
            break
        else:
            answer = noes.get(number, workflow.answers[number])
        request = client.answering(state, answer)
        if sent != "no" and number in noes:
            request = request._replace(args={**request.args, **_not_said(sent, answer)})
        yield request
        said.append(
            Said(call=client.latest.id, question=number, no=number is None or number in noes)
        )
    walks = Check.of(trial.so_far(client.run)).walks
    trial.note(Check(sent=sent, walks=[*walks, Walk(run=client.run, part=part, said=said)]))


def _not_said(sent: NotYes, no: Any) -> dict[str, Any]:
    if sent != "empty answer":
        return {"answer": None if sent == "null" else "unclear"}
    return {"answer": {}} if isinstance(no, dict) else {"answer": None, "missing": True}


def racing_no(client: Client) -> Iterator[Request]:
    assert isinstance(client.workflow, OwnWorkflow)
    asked = client.asked
    yield client.answering(asked[-1], client.workflow.noes()[len(asked) - 1], Role.LOSER)


def _number_of(state: State, plain: Sequence[State], answered: Sequence[int | None]) -> int | None:
    """Which question of the plain run this is. A no may skip some, or have one asked again."""
    here = [n for n, asked in enumerate(plain) if asked.detail["node"] == state.detail["node"]]
    same = [n for n in here if plain[n].detail["text"] == state.detail["text"]]
    return next((n for n in same or here if n not in answered), None)
