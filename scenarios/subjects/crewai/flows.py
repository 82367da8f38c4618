"""What CrewAI's two subjects share: the flow, and parking it with @human_feedback."""

import contextvars
import importlib
import json
import tempfile
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.flow.persistence.factory import set_flow_persistence_factory

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.gating import Gate
from resumebench.scenarios.subjects.guarded import effects_for, name_the_call
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of
from resumebench.scenarios.subjects.typed_state import Books, state_of

_ASK = "ask_"
_AFTER_METHOD = "@human_feedback asks once, after its method has returned"
_ABILITIES = Abilities(
    workflows=("two_questions", "invalid_write", "order"),
    lacks={
        "fork": "its forks copy a flow's state, and no pending question with it",
        "preamble": _AFTER_METHOD,
        "two_in_one_step": _AFTER_METHOD,
        "parallel_questions": "a flow stores one pending question",
        "question_ids": "from_pending takes only the flow's id",
    },
)


class Parking:
    def request_feedback(self, context: Any, flow: Any) -> str:
        raise HumanFeedbackPending(context=context)


def _flow_class(steps: Sequence[str], books: Books, effects: Callable[[str], Effects]) -> Any:
    def method(name: str, function: Callable[..., Any]) -> Any:
        function.__name__ = function.__qualname__ = name
        return function

    def performer(step: str) -> Any:
        def perform(flow: Any, result: Any = None) -> None:
            answer = json.loads(result.feedback) if result else None
            books.perform(effects(flow.state.id), flow.state, step, answer)
            books.enter(flow.state, step, answer)

        return method(step, perform)

    def proposer(step: str) -> Any:
        def propose(flow: Any, result: Any = None) -> str:
            name_the_call(effects(flow.state.id), step)
            return "the order"

        return method(_ASK + step, propose)

    # Otherwise each flow opens a vector store for agents' memories, which takes seconds. It is set
    # on the base class, because a checkpoint is loaded as a plain Flow.
    Flow._skip_auto_memory = True
    body: dict[str, Any] = {"__module__": __name__}
    trigger = start()
    for step in steps:
        if step in BEHIND_QUESTION:
            asking = human_feedback(message=f"Approve {step}?", provider=Parking())
            body[_ASK + step] = trigger(asking(proposer(step)))
            trigger = listen(_ASK + step)
        body[step] = trigger(performer(step))
        trigger = listen(step)
    return types.new_class("Order", (Flow[books.model],), {}, lambda space: space.update(body))


def _watched_persistence(database: Path, probe: Probe) -> Any:
    def watched(name: str) -> Callable[..., Any]:
        def operation(persistence: Any, flow_uuid: str, *args: Any, **kwargs: Any) -> Any:
            with Effects(probe, flow_uuid).operation(name):
                return getattr(SQLiteFlowPersistence, name)(persistence, flow_uuid, *args, **kwargs)

        return operation

    class Watched(SQLiteFlowPersistence):  # type: ignore[misc]
        save_state = watched("save_state")
        save_pending_feedback = watched("save_pending_feedback")
        load_pending_feedback = watched("load_pending_feedback")
        clear_pending_feedback = watched("clear_pending_feedback")

    return Watched(str(database))


class CrewAI:
    """A subclass says how progress is stored, and so how a run starts and recovers."""

    def __init__(self, setup: Setup, probe: Probe, database: Path, gate: Gate | None) -> None:
        self._steps = steps_of(setup, [*_ABILITIES.workflows, "two_approvals"], ["resumegate"])
        self._adapter = gate and importlib.import_module("resumegate.adapters.crewai")
        self._probe = probe
        tempfile.tempdir = str(database.parent)  # CrewAI leaves its lock files there
        self._reader = SQLiteFlowPersistence(str(database))
        self._persistence = _watched_persistence(database, probe)
        set_flow_persistence_factory(lambda: self._persistence)
        self._flow = _flow_class(self._steps, Books(setup), effects_for(probe, gate, "crewai"))

    def abilities(self) -> Abilities:
        return _ABILITIES

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        def go_on() -> tuple[Any, Any]:
            try:
                flow = self._flow.from_pending(run, self._persistence, **self._settings(run))
            except ValueError as error:
                if str(error).startswith("No pending feedback"):
                    raise Refusal(error) from error
                raise
            if self._adapter:
                return flow, self._adapter.resume(flow, json.dumps(answer))
            return flow, flow.resume(json.dumps(answer))

        if self._adapter and question not in self._adapter.open_questions(self._reader, run):
            raise Refusal("the stored flow does not wait on that question")
        return self._run(run, go_on)

    def inspect(self, run: str) -> State:
        if pending := self._reader.load_pending_feedback(run):
            values, context = pending
            return state_of(values, [self._question(context)], finished=False)
        if (values := self._stored(run)) is None:
            return State("unknown")
        return state_of(values, [], self._steps[-1] in values["done"])

    def _question(self, context: Any) -> str:
        if self._adapter:
            return str(self._adapter.question_id(context))
        return str(context.method_name.removeprefix(_ASK))

    def _settings(self, run: str) -> dict[str, Any]:
        return {}

    def _stored(self, run: str) -> Any:
        """The latest state of a run that is not parked, or None."""
        return self._reader.load_state(run)

    def _kick_off(self, run: str) -> State:
        def kick_off() -> tuple[Any, Any]:
            flow = self._flow(**self._settings(run))
            return flow, flow.kickoff(inputs={"id": run})

        return self._run(run, kick_off)

    def _run(self, run: str, request: Callable[[], tuple[Any, Any]]) -> State:
        # CrewAI collects the flows of a context, and would store earlier requests' with this one.
        flow, result = contextvars.copy_context().run(request)
        parked = isinstance(result, HumanFeedbackPending)
        questions = [self._question(result.context)] if parked else []
        return state_of(flow.state.model_dump(), questions, finished=True)
