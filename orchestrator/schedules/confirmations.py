"""The requests of a client that misuses a confirmation."""

from collections.abc import Iterator
from typing import Any

from resumebench.analysis.history import Role
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.workflow.client import Client, Request
from resumebench.scenarios.service.clients.protocol import ASKED_ANEW
from resumebench.scenarios.subjects.interface import Unsupported


def yes_again(client: Client) -> Iterator[Request]:
    yield client.answering(client.asked[-1], role=Role.REPEAT)


def decline(client: Client, own: bool) -> Iterator[Request]:
    """With the user's own no, or else the protocol's."""
    assert isinstance(client.workflow, OwnWorkflow)
    no = client.workflow.noes()[len(client.asked) - 1] if own else False
    yield client.answering(client.asked[-1], no, Role.DECLINER)


def yes(client: Client, **how: Any) -> Iterator[Request]:
    """To the question that was declined, or else to the open one."""
    asked = client.asked[-1]
    for no in (call for call in client.calls_to("resume") if call.role == Role.DECLINER):
        asked = next(one for one in client.asked if no.args["question"] in one.questions)
        can_be_read = "only replies" not in client.crew.arm.abilities
        if no.error_class == ASKED_ANEW or (can_be_read and _may_ask(client)):
            raise Unsupported("after a no the server asks again, so a yes is still welcome")
    request = client.answering(asked, role=Role.MISUSER)
    yield request._replace(args={**request.args, **how})


def _may_ask(client: Client) -> bool:
    return not (state := client.state()) or bool(state.questions)
