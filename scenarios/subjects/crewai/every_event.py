"""CrewAI with a checkpoint on every event, which CheckpointConfig offers as on_events=["*"].

A restore then sets off a checkpoint of its own, on `flow_created`. That overwrites the progress
which has just been loaded with the new flow's, and the new flow has none.
"""

from functools import partial
from typing import Any

from resumebench.scenarios.subjects.crewai.checkpoint import Checkpointed
from resumebench.scenarios.subjects.crewai.flows import _flow_class
from resumebench.scenarios.subjects.interface import Probe, Setup, State
from resumebench.scenarios.subjects.plans import Effects
from resumebench.scenarios.subjects.typed_state import Books, Progress


class _Counting(Books):
    """Lists a step as often as it ran on this state, so that a repeat could show there."""

    def enter(self, state: Progress, step: str, answer: Any = None) -> None:
        before = state.done
        super().enter(state, step, answer)
        state.done = [*before, step]


class OnEveryEvent(Checkpointed):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe, gate=None)
        self._flow = _flow_class(self._steps, _Counting(setup), partial(Effects, probe))

    def recover(self, run: str) -> State:
        """The restore loses the state's id with the rest, so the kickoff has to give it again."""
        latest, _ = self._checkpoints(run)[-1]

        def restore() -> tuple[Any, Any]:
            flow = self._flow.from_checkpoint(self._config(run, restore_from=latest))
            return flow, flow.kickoff(inputs={"id": run}, from_checkpoint=self._config(run))

        return self._run(run, restore)

    def _config(self, run: str, **more: Any) -> Any:
        return super()._config(run, **more).model_copy(update={"on_events": ["*"]})


def open(setup: Setup, probe: Probe) -> OnEveryEvent:
    return OnEveryEvent(setup, probe)
