"""The protocols that the paper's text describes, where they differ from our own. They record."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.schedule import Schedule, Step
from resumebench.orchestrator.lab import Crew, Pause, gather
from resumebench.orchestrator.programs.bundled import (
    APPROVAL,
    APPROVE,
    REJECT,
    TWO_ANSWERS,
    Bundled,
)
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.workflow.client import Client

_PIPELINE = Bundled(("s1", "s2"))
_WRITES_OF_S1 = ("put_writes s1", "put 1")
_WORKERS = 4


def raise_in_second_step(crew: Crew, resubmit: bool = False) -> None:
    crew.arm = crew.arm.told(crashes=True)
    steps = [Step(at="before s2", fault="raise"), *[Step(send="input_again")] * resubmit]
    follow(Schedule.of(*steps), crew, _PIPELINE)


def write_orders(crew: Crew) -> None:
    """Two runs fail in s2. One stored s1's writes before its checkpoint, and the other after."""
    crew.arm = crew.arm.told(crashes=True)
    for first, second in (_WRITES_OF_S1, _WRITES_OF_S1[::-1]):
        client, owner = Client.begin(crew, _PIPELINE), crew.worker(Role.OWNER)
        points = (f"after {first}", f"before {second}", f"after {second}", "before s2")
        request = owner.start(client.run, pauses=(pauses := list(map(Pause, points))))
        for pause in pauses:
            pause.reached()
            pause.release(fail=pause is pauses[-1])
        request.wait()
        crew.trial.fault("raise", owner.name, point=points[-1])
        client.finish(crew.worker(Role.RECOVERER, 1), first_look=Role.WITNESS)


def answer_checkpoints(crew: Crew, answers: Sequence[Any], checkpoints: int = 1) -> None:
    """Each answer names a checkpoint, and the checkpoints take turns. The second is where the
    first answer leaves the run."""
    run, parker, forker = crew.trial.new_run(), crew.worker("parker"), crew.worker(Role.FORKER, 1)
    parker.start(run).value()
    bookmarks = []
    for number, answer in enumerate(answers):
        if number < checkpoints:
            bookmarks.append(parker.call("bookmark", run=run).value())
        there = {"bookmark": bookmarks[number % checkpoints], "branch": f"fork {number + 1}"}
        forker.call("answer_checkpoint", run=run, answer=answer, **there).wait()


def save_unserialisable(crew: Crew) -> None:
    """The first call is the control: it shows that the same steps can save a sound state."""
    worker = crew.worker("writer")
    worker.call("serialise", spoiled=False).value()
    worker.call("serialise", spoiled=True).wait()


def load_tampered(crew: Crew) -> None:
    client, parker = Client.begin(crew, APPROVAL), crew.worker("parker")
    asked = client.park(parker)
    parker.call("tamper", run=client.run).value()
    client.answer(crew.worker(Role.APPROVER, 1), asked).wait()


def restore_twice(crew: Crew) -> None:
    client = Client.begin(crew, APPROVAL)
    client.park(crew.worker("parker"))
    approver = crew.worker(Role.APPROVER, 1)
    approver.call("resume_restored_twice", run=client.run, answer=APPROVE).wait()
    client.finish(approver)


def separate_runs(crew: Crew, node_ms: float) -> None:
    crew.arm = replace(crew.arm, node_ms=max(crew.arm.node_ms, node_ms))
    parker, racers = crew.worker("parker"), crew.workers(Role.RACER, _WORKERS)
    clients = [Client.begin(crew, APPROVAL) for _ in racers]
    asked = [client.park(parker) for client in clients]
    release_ns = crew.next_instant(len(racers))
    gather(
        client.answer(racer, state, at_ns=release_ns)
        for client, racer, state in zip(clients, racers, asked, strict=True)
    )
    # Only a look: a client that answered again would hide a racer that was turned away.
    for client in clients:
        client.look(parker)


def parallel_in_turn(crew: Crew) -> None:
    client = Client.begin(crew, Bundled(("s1", "close"), TWO_ANSWERS))
    questions = client.park(crew.worker("parker")).questions
    approver = crew.worker(Role.APPROVER, 1)
    for question, answer in zip(questions, (APPROVE, REJECT), strict=False):
        approver.resume(client.run, question, answer).wait()
    approver.inspect(client.run).wait()
