"""CrewAI with CheckpointConfig, which writes a file in the background after each method.

A pending question is not part of a checkpoint: CrewAI keeps it in SQLite, as it does with @persist.
"""

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

from crewai import CheckpointConfig
from crewai.state.event_record import EventRecord
from crewai.state.provider.json_provider import JsonProvider
from pydantic import BaseModel, PrivateAttr

from resumebench.scenarios.subjects.crewai.flows import CrewAI
from resumebench.scenarios.subjects.gating import Gate, importing_gate, open_gate
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Subject
from resumebench.scenarios.subjects.plans import Effects


def _dump_under_lock(record: Any, **options: Any) -> Any:
    """CrewAI adds to its event record under a lock, and checkpoints it without. If the two meet,
    pydantic panics and the checkpoint is lost, so verdicts would depend on the machine's load."""
    with record._lock.r_locked():
        return BaseModel.model_dump(record, **options)


def _watched_provider(probe: Probe) -> Any:
    class Watched(JsonProvider):  # type: ignore[misc]
        # Writes overlap, so each needs a name of its own for its two points to stay a pair.
        _numbers: Any = PrivateAttr(default_factory=lambda: itertools.count(1))

        def checkpoint(self, data: str, location: str, **lineage: Any) -> Any:
            with Effects(probe, Path(location).name).operation(f"checkpoint {next(self._numbers)}"):
                return super().checkpoint(data, location, **lineage)

    return Watched


class Checkpointed(CrewAI):
    def __init__(self, setup: Setup, probe: Probe, gate: Gate | None) -> None:
        self._folder = Path(setup.address)
        super().__init__(setup, probe, self._folder / "questions.sqlite", gate)
        self._provider = _watched_provider(probe)
        EventRecord.model_dump = _dump_under_lock

    def start(self, run: str) -> State:
        return self._kick_off(run)

    def recover(self, run: str) -> State:
        if (state := self.inspect(run)).status != "running":
            return state
        if not (checkpoints := self._checkpoints(run)):
            return self._kick_off(run)

        def restore() -> tuple[Any, Any]:
            flow = self._flow.from_checkpoint(self._config(run, restore_from=checkpoints[-1][0]))
            return flow, flow.kickoff(from_checkpoint=self._config(run))

        return self._run(run, restore)

    def stored_notes(self, run: str) -> list[Any]:
        return [values["notes"] for _, values in self._checkpoints(run)]

    def _settings(self, run: str) -> dict[str, Any]:
        return {"checkpoint": self._config(run)}

    def _config(self, run: str, **more: Any) -> Any:
        where = {"location": str(self._folder / run), "provider": self._provider()}
        return CheckpointConfig(on_events=["method_execution_finished"], **where, **more)

    def _stored(self, run: str) -> Any:
        checkpoints = self._checkpoints(run)
        return checkpoints[-1][1] if checkpoints else super()._stored(run)

    def _checkpoints(self, run: str) -> list[tuple[Path, Any]]:
        """Each with its state, the furthest last. They may be written out of turn, or half."""
        found = []
        for path in sorted((self._folder / run).rglob("*.json"), key=lambda p: p.stat().st_mtime):
            with contextlib.suppress(json.JSONDecodeError):
                # After a restore, the flow that was loaded is stored before the one that runs.
                flow = json.loads(path.read_bytes())["entities"][-1]
                found.append((path, flow["checkpoint_state"]))
        return sorted(found, key=lambda checkpoint: len(checkpoint[1].get("done", ())))


preload = importing_gate("crewai")


def open(setup: Setup, probe: Probe) -> Subject:
    subject = Checkpointed(setup, probe, gate := open_gate(setup, probe))
    return gate.around(subject) if gate else subject
