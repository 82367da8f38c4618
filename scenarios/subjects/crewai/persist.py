"""CrewAI with @persist, which stores a flow's state after each method."""

from pathlib import Path
from typing import Any

from crewai.flow.persistence import persist

from resumebench.scenarios.subjects.crewai.flows import CrewAI
from resumebench.scenarios.subjects.gating import Gate, importing_gate, open_gate
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Subject


class Persisted(CrewAI):
    def __init__(self, setup: Setup, probe: Probe, gate: Gate | None) -> None:
        super().__init__(setup, probe, Path(setup.address), gate)
        self._flow = persist(self._persistence)(self._flow)

    def start(self, run: str) -> State:
        return self._kick_off(run)

    def recover(self, run: str) -> State:
        """A kickoff under the run's id is the one way to load its state."""
        state = self.inspect(run)
        return self._kick_off(run) if state.status == "running" else state

    def stored_notes(self, run: str) -> list[Any]:
        return [self._stored(run)["notes"]]


preload = importing_gate("crewai")


def open(setup: Setup, probe: Probe) -> Subject:
    subject = Persisted(setup, probe, gate := open_gate(setup, probe))
    return gate.around(subject) if gate else subject
