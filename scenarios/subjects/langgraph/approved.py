"""LangGraph on a saver that `gated` cannot fence: behind `Approvals`, as the recipe advises."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

from resumebench.scenarios.subjects.gating import Gate, serving
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Unsupported
from resumebench.scenarios.subjects.langgraph import workflows
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of
from resumegate import AlreadyAnswered
from resumegate.adapters.langgraph_server import Stopped, ask, effect, permit


class Approved(LangGraph):
    """The graph and its saver are stock. Only its nodes know of the gate."""

    def __init__(self, setup: Setup, probe: Probe) -> None:
        if setup.gate != "resumegate" or setup.options.get("stepwise"):
            raise Unsupported(f"that needs gated(), which takes no saver of {setup.backend}")
        heeded = ("api", "durability", "edition", "pool_size", "request_style", "saver")
        self._steps = steps_of(setup, ["two_approvals"], ["resumegate"], heeded)
        self._gate = Gate(setup, probe)
        self._approvals = self._gate.approvals
        stock = cast(Setup, SimpleNamespace(**vars(setup) | {"gate": "none"}))
        super().__init__(stock, probe, self._build)
        self._how = self._how or {"durability": "sync"}

    def start(self, run: str) -> State:
        is_new = super().inspect(run).status == "unknown"
        return super().start(run) if is_new else self.recover(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        """The recipe takes only answers by id, or a late one would reach the next question."""
        if question is None and sum(step in BEHIND_QUESTION for step in self._steps) > 1:
            raise Refusal("with several questions, an answer has to name its own")
        return super().resume(run, question, answer)

    def recover(self, run: str) -> State:
        for question, answer in self._cut_short(run):
            return self.resume(run, question, answer)
        return super().recover(run)

    def inspect(self, run: str) -> State:
        state, at_gate = super().inspect(run), self._approvals.status(run).state
        if at_gate == "in_doubt" and not self._gate.idempotent:
            return replace(state, status="in_doubt", questions=())
        if at_gate == "running" or (state.questions and self._cut_short(run)):
            return replace(state, status="running", questions=())
        return state

    def release(self, run: str, fired: Sequence[str]) -> State:
        self._gate.around(self).settle_doubts(run, fired)
        return self.recover(run)

    def _cut_short(self, run: str) -> list[tuple[str, Any]]:
        """LangGraph forgets an answer whose node did not end, so its sender has to repeat it."""
        log = self._approvals.log(run)
        if not (accepted := {e.shown: e.answer for e in log if e.verdict == "accepted"}):
            return []
        tasks = self._call("get_state", self._config(run)).tasks
        waiting = [asked for task in tasks if not task.result for asked in task.interrupts]
        return [(asked.id, accepted[asked.value]) for asked in waiting if asked.value in accepted]

    def _invoke(self, request: Any, config: dict[str, Any]) -> State:
        """Any other stop is a failure, because the request's answer may have been accepted."""
        try:
            with serving(config["configurable"]["thread_id"]):
                return super()._invoke(request, config)
        except Stopped as stopped:
            if isinstance(stopped.__cause__, AlreadyAnswered):
                raise Refusal(stopped.__cause__) from stopped
            raise

    def _build(self, setup: Setup, probe: Probe, saver: Any) -> Any:
        def guarded(step: str, needs_approval: bool = True) -> Any:
            def perform(run: str, answer: Any) -> None:
                self._gate.perform(Effects(probe, run), step, answer)

            how = {"needs_approval": needs_approval, "idempotent": self._gate.idempotent}
            return effect(self._approvals, name=step, **how)(perform)

        def asking(run: str, step: str) -> Any:
            return ask(self._approvals, step, permits=permit(guarded(step), run, True))

        def performing(run: str, step: str, answer: Any) -> None:
            # After a no, the step stands for what a workflow does about that, such as a mail.
            guarded(step, step in BEHIND_QUESTION and bool(answer))(run, answer)

        return workflows.compiled(setup, saver, self._steps, asking, performing)
