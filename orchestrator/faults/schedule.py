"""The moves that faults are made of."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from resumebench.orchestrator.lab.calls import Hold, Pending
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.scenarios.subjects.interface import Unsupported

if TYPE_CHECKING:
    from resumebench.orchestrator.kinds.fault import FaultCell

_SABOTEUR = "resumebench.hosts.remote.saboteur"


class Scene:
    """The owner has the run when the fault lands. The successor, on the next host, is spared."""

    def __init__(self, cell: "FaultCell", crew: Crew, trial: Trial) -> None:
        self.cell = cell
        self.crew = crew
        self.trial = trial
        self.client = cell.new_client(trial)
        self.host = trial.rep % len(crew.lab.fleet.connections)  # the owner's
        # How long to wait for a call that may be waiting for the worker that the fault holds up.
        self.patience_s = 3 * cell.lease_s + 3 + cell.node_ms / 1000

    def owner(self, **how: Any) -> Worker:
        owner = self.crew.worker("owner", self.host, **how)
        owner.traced = True
        return owner

    def successor(self) -> Worker:
        successor = self.crew.worker("successor", self.host + 1, fresh=True)
        self.crew.scope.callback(successor.retire)
        return successor

    def saboteur(self) -> Worker:
        saboteur = self.crew.worker("saboteur", self.host, module=_SABOTEUR)
        saboteur.doomed = True  # ending it undoes whatever it did
        return saboteur

    def stop_at(self, owner: Worker, moment: str) -> tuple[Hold, Pending]:
        """Take the run as far as a moment of the approved step, with no write under way."""
        point, requests = self.cell.point_at(moment), self.client.walk(owner)
        while True:
            hold = owner.hold(point, settle=True)
            request = next(requests)
            if hold.stands():
                return hold, request
            if not request.state().questions:
                raise Unsupported(f'the workflow never passes the point "{point}"')

    def landed(self, proof: object, otherwise: str, target: str, **detail: Any) -> None:
        self.prove(proof, otherwise)
        self.trial.fault(self.cell.fault, target, **detail)

    def prove(self, proof: object, otherwise: str) -> None:
        if not proof:
            raise Missed(otherwise)

    def recover(self) -> Worker:
        """Call this once the owner's call has ended, as an operator would."""
        self.client.finish([successor := self.successor()], first_look="witness")
        return successor

    @contextlib.contextmanager
    def takeover(self, successor: Worker, owners_call: Pending) -> Iterator[None]:
        """Let the successor do what it can for longer than a lease, with the owner still alive.
        The body lets the owner go on. An operator may step in only after that."""
        began_s = time.monotonic()
        pool = ThreadPoolExecutor(1)
        try:
            trying = pool.submit(
                self.client.finish, [successor], operator=False, first_look="witness"
            )
            wait([trying], self.patience_s)
            time.sleep(max(0, began_s + self.cell.lease_s - time.monotonic()))
            yield
            owners_call.wait()
            trying.result()
        finally:
            pool.shutdown(wait=False)
        self.client.finish([successor])
