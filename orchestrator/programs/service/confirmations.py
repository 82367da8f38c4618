"""The probes of a protocol whose client holds the confirmation, and can send it as it likes."""

from collections.abc import Iterator

from resumebench.analysis.probes import AFTER_A_DECLINE, OTHER_ARGUMENTS, USED_AGAIN, Probe
from resumebench.analysis.schedule import REPLIED, Schedule, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.scenarios.service.clients.other_arguments import places_in
from resumebench.scenarios.service.description import Service

_MOST_ARGUMENTS = 20


def probes(found: OwnWorkflow, service: Service) -> Iterator[tuple[Probe, Schedule]]:
    # `duplicate: late` tries the next replica. This one may remember, until it is started again.
    again, last = Step(send="yes_again"), len(found.questions)
    restart = [Step(request=last, at=REPLIED, fault="kill"), again] * (not service.urls)
    yield USED_AGAIN, Schedule.of(Step(request=last), again, *restart, finish="in place")

    paying = [number for number, effects in enumerate(found.effects[1:]) if effects]
    # The yes goes to the replica that had the no, and in another run to the next.
    declined = [
        (Step(request=n), Step(send="decline", settings={"own": own}), Step(send="yes", host=host))
        for n in paying
        for own in _noes(found, n, service)
        for host in range(min(2, service.replicas))
    ]
    if declined:
        yield AFTER_A_DECLINE, Schedule(runs=tuple(declined), finish="never")

    altered = [
        (Step(request=n), Step(send="yes", settings={"other_argument": argument}))
        for n in paying
        for argument in range(min(_arguments(service), _MOST_ARGUMENTS))
    ]
    # Plain runs before and after show which words of an effect differ anyway, such as times.
    plain = (Step(send="noes", settings={"part": "yes", "questions": []}),)
    if altered:
        yield OTHER_ARGUMENTS, Schedule(runs=(plain, *altered, plain), finish="never")


def untested(service: Service) -> Iterator[str]:
    if _arguments(service) > _MOST_ARGUMENTS:
        yield f"A confirmation with other arguments, past the first {_MOST_ARGUMENTS} values."
    if service.protocol == "mcp":
        yield "A new call of the tool, which asks anew and may rightly pay again."


def _noes(found: OwnWorkflow, question: int, service: Service) -> Iterator[bool]:
    """Whether each is the user's own. MCP also has one, beside a form that is filled in."""
    if question in (noes := found.noes()):
        yield True
    if service.protocol == "mcp" and noes.get(question) is not False:
        yield False


def _arguments(service: Service) -> int:
    """An answer to an A2A task carries none."""
    return len(list(places_in(service.input))) if service.protocol == "mcp" else 0
