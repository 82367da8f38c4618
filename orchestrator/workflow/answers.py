"""The ways in which an answer is not plain: it races, is repeated, or names a checkpoint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from resumebench.analysis.history import Role, State
from resumebench.orchestrator.lab import Worker
from resumebench.orchestrator.lab.calls import Pending, gather
from resumebench.orchestrator.workflow.client import Client

_MEETING_S = 5  # a racer that has not come by then is waiting for another's lock


class Racer(NamedTuple):
    worker: Worker
    answer: Any = ...  # by default, the one that the workflow calls for
    offset_ms: float = 0


def answer_at_once(
    client: Client, asked: State, racers: Sequence[Racer], **how: Any
) -> list[Pending]:
    release_ns = client.crew.next_instant(len(racers))
    return [
        client.answer(worker, asked, answer, at_ns=release_ns + int(offset_ms * 1e6), **how)
        for worker, answer, offset_ms in racers
    ]


def race(
    client: Client,
    parker: Worker,
    asked: State,
    racers: Sequence[Racer],
    meet_at: str = "",
    **how: Any,
) -> None:
    """The parker never races, so the racers can know of the run only through the store. At the
    point `meet_at` each waits for the others, so that the verdict does not rest on luck."""
    holds = [racer.worker.hold(meet_at) for racer in racers if meet_at]
    calls = answer_at_once(client, asked, racers, **how)
    for hold, call in zip(holds, calls, strict=False):
        call.unless_waiting(_MEETING_S, lambda: hold.ack is not None or call.done)  # noqa: B023
    for hold in holds:
        hold.waive()
    gather(calls)
    state = parker.inspect(client.run).wait().state
    if state is None or state.status != "finished":
        client.finish([racers[0].worker])


def repeat(
    client: Client,
    asked: State,
    approver: Worker,
    repeater: Worker,
    again: Any = ...,
    by_ticket: bool = True,
    role: str | None = None,
) -> State | None:
    """Answer, wait for the reply, and answer the same question again. Returns the first reply."""
    if reply := client.answer(approver, asked, by_ticket=by_ticket).wait().state:
        client.answer(repeater, asked, again, by_ticket, role=role).wait()
    return reply


def with_checkpoint_id(client: Client) -> None:
    """Every answer names the latest checkpoint, as LangGraph's own server and Studio send it."""
    crew = client.crew
    worker = crew.worker(Role.OWNER, options={**crew.options, "manner": "pinned"})
    list(client.walk(worker))
    client.finish([crew.worker(Role.CLIENT, 1)])


def replay_in_subgraph(client: Client, number: int) -> None:
    """At that question, go on from the checkpoint of the subgraph that asks it."""
    crew, owner = client.crew, client.crew.worker(Role.OWNER)
    for request in client.walk(owner, number + 1):
        request.value()
    replayer = crew.worker(Role.RECOVERER, 1, options={**crew.options, "manner": "inside"})
    replayer.recover(client.run).wait()
    client.finish([owner])
