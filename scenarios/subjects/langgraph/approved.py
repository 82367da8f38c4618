"""LangGraph on a saver that `gated` cannot fence: behind `Approvals`, as the recipe advises."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

from resumegate.adapters.langgraph_server import Stopped, ask, effect, permit

from resumebench.scenarios.subjects.gating import Gate, Gated, serving
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Unsupported
from resumebench.scenarios.subjects.langgraph import workflows
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of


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
        self._refusals, self._how = (Stopped,), self._how or {"durability": "sync"}

    def start(self, run: str) -> State:
        is_new = super().inspect(run).status == "unknown"
        return super().start(run) if is_new else self.recover(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return super().resume(run, question, answer)

    def recover(self, run: str) -> State:
        """LangGraph forgets an answer whose node was cut short, and the gate does not."""
        state = super().recover(run)
        if not (state.questions and self._is_answered(run)):
            return state
        accepted = [entry for entry in self._approvals.log(run) if entry.verdict == "accepted"]
        return self.resume(run, state.questions[0], accepted[-1].answer)

    def inspect(self, run: str) -> State:
        state = super().inspect(run)
        if self._approvals.status(run).state == "in_doubt":
            return replace(state, status="in_doubt", questions=())
        if state.questions and self._is_answered(run):
            return replace(state, status="running", questions=())
        return state

    def release(self, run: str, fired: Sequence[str]) -> State:
        return Gated(self, self._approvals, str, lambda name: None).release(run, fired)

    def _is_answered(self, run: str) -> bool:
        return not self._approvals.status(run).questions

    def _invoke(self, request: Any, config: dict[str, Any]) -> State:
        with serving(config["configurable"]["thread_id"]):
            return super()._invoke(request, config)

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
