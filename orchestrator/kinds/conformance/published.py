"""The protocols that the paper's text describes, where they differ from our own. They record."""

from collections.abc import Sequence
from typing import Any

from resumebench.analysis.history import Role
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.schedule import Recover, StopAt, Strike
from resumebench.orchestrator.faults.workers import Raise
from resumebench.orchestrator.lab import Crew
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.workflow.bundled import APPROVAL, APPROVE, REJECT, Bundled
from resumebench.orchestrator.workflow.client import Client

_PIPELINE = Bundled(("s1", "s2"))
_WRITES_OF_S1 = ("put_writes s1", "put 1")
_WORKERS = 4


def raise_in_second_step(crew: Crew, resubmit: bool = False) -> None:
    crew.options = {**crew.options, "crashes": True}
    recover = Recover(Role.RECOVERER, resubmit=resubmit)
    follow((StopAt("before", effect="s2"), Strike(Raise()), recover), crew, _PIPELINE)


def write_orders(crew: Crew) -> None:
    """Two runs fail in s2. One stored s1's writes before its checkpoint, and the other after."""
    crew.options = {**crew.options, "crashes": True}
    for first, second in (_WRITES_OF_S1, _WRITES_OF_S1[::-1]):
        client, owner = Client.begin(crew, _PIPELINE), crew.worker(Role.OWNER)
        points = (f"after {first}", f"before {second}", f"after {second}", "before s2")
        holds = [owner.hold(point) for point in points]
        request = owner.start(client.run)
        for hold in holds:
            hold.reached()
            hold.release(fail=hold is holds[-1])
        request.wait()
        crew.trial.fault("Raise", owner.name, point=points[-1])
        client.finish([crew.worker(Role.RECOVERER, 1)], first_look=Role.WITNESS)


def answer_checkpoints(crew: Crew, answers: Sequence[Any], checkpoints: int = 1) -> None:
    """Each answer names a checkpoint, and the checkpoints take turns. The second is where the
    first answer leaves the run."""
    run, parker, forker = crew.trial.new_run(), crew.worker("parker"), crew.worker(Role.FORKER, 1)
    parker.start(run).question()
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
    client.finish([approver])


def separate_runs(crew: Crew, node_ms: float) -> None:
    parker, racers = crew.worker("parker"), crew.workers(Role.RACER, _WORKERS)
    clients = [Client.begin(crew, APPROVAL) for _ in racers]
    asked = [client.park(parker) for client in clients]
    for racer in racers:
        racer.node_ms = max(racer.node_ms, node_ms)
    release_ns = crew.next_instant(len(racers))
    gather(
        client.answer(racer, state, at_ns=release_ns)
        for client, racer, state in zip(clients, racers, asked, strict=True)
    )
    # Only a look: a client that answered again would hide a racer that was turned away.
    for client in clients:
        client.look(parker)


def parallel_in_turn(crew: Crew) -> None:
    answered = {"pay": [APPROVE], "ship": [REJECT]}
    client = Client.begin(crew, Bundled(("s1", "close"), answered))
    questions = client.park(crew.worker("parker")).questions
    approver = crew.worker(Role.APPROVER, 1)
    for question, answer in zip(questions, (APPROVE, REJECT), strict=False):
        approver.resume(client.run, question, answer).wait()
    approver.inspect(client.run).wait()
