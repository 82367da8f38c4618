"""The workflows that only the search runs, and the operator's calls that it may make on them.

two_approvals   s1; a question, pay; another question, ship
unmarked        as "approval", with no effect in `once` and no node declared replay-safe
catching        pay catches a lost reply and reports "not paid", and the graph leads to it again
retrying        pay calls again after a lost reply, and has a retry policy for other errors
pausing         s1; a question, pay; a breakpoint, ship
"""

from dataclasses import replace
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy, interrupt

from resumebench.scenarios.subjects.interface import Probe, Setup, State, Unsupported
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph
from resumebench.scenarios.subjects.langgraph.extra_workflows import Progress, Update
from resumebench.scenarios.subjects.langgraph.gate import emit_once

WORKFLOWS = ("two_approvals", "unmarked", "catching", "retrying", "pausing")


class _LosingReplies:
    """A probe whose effects, when an error is injected at them, time out."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def emit(self, *args: Any, **how: Any) -> None:
        try:
            self._probe.emit(*args, **how)
        except RuntimeError as error:  # the probe's InjectedFault
            raise TimeoutError(f"{type(error).__name__}: {error}") from None


def _is_marked(setup: Setup) -> bool:
    """Whether it is written as the gate's manual advises."""
    unmarked = setup.options["workflow"] == "unmarked" and setup.options.get("change") != "marked"
    return setup.gate == "resumegate" and not unmarked


class _Builder:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._setup, self._probe = setup, probe
        self._pay = "charge" if setup.options.get("change") == "renamed" else "pay"
        self.graph: Any = StateGraph(Progress)
        self.graph.add_node("s1", lambda state: self._fire(state, "s1")).add_edge(START, "s1")

    def unmarked(self) -> None:
        self._add_pay("s1", lambda state: self._fire(state, "pay", interrupt("Pay?")))

    def two_approvals(self) -> None:
        self.unmarked()
        self.graph.add_node("ship", lambda state: self._fire(state, "ship", interrupt("Ship?")))
        self.graph.add_edge(self._pay, "ship")

    def pausing(self) -> None:
        self.unmarked()
        self.graph.add_node("ship", lambda state: self._fire(state, "ship", True))
        self.graph.add_edge(self._pay, "ship")

    def catching(self) -> None:
        def pay(state: Progress) -> Update:
            try:
                return self._fire(state, "pay", state["answers"]["ask"], _LosingReplies)
            except TimeoutError:
                return {"done": ["not paid"]}

        def route(state: Progress) -> str:
            return self._pay if state["done"][-1] == "not paid" else END

        self.graph.add_node("ask", lambda state: {"answers": {"ask": interrupt("Pay?")}})
        self.graph.add_edge("s1", "ask")
        self._add_pay("ask", pay)
        self.graph.add_conditional_edges(self._pay, route)

    def retrying(self) -> None:
        def pay(state: Progress) -> Update:
            answer = interrupt("Pay?")
            try:
                paid = self._fire(state, "pay", answer, _LosingReplies)
            except TimeoutError:
                paid = self._fire(state, "pay", answer)
            self._probe.point(state["run"], "pay returned")
            return paid

        policy = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=RuntimeError)
        self._add_pay("s1", pay, retry_policy=policy)

    def _add_pay(self, after: str, node: Any, **how: Any) -> None:
        self.graph.add_node(self._pay, node, **how)
        # An edge from a list is a barrier, which gives the task another id.
        rewired = self._setup.options.get("change") == "rewired"
        self.graph.add_edge([after] if rewired else after, self._pay)

    def _fire(self, state: Progress, step: str, answer: Any = None, through: Any = None) -> Update:
        run, probe = state["run"], through(self._probe) if through else self._probe
        if step == "pay":
            self._probe.point(run, "answer accepted")
            self._probe.work(run)
        # A fork's answer is its branch's name, so whichever worker goes on with it knows that.
        names = [a for a in (answer, *state.get("answers", {}).values()) if isinstance(a, str)]
        branch = names[0] if names else ""
        if _is_marked(self._setup):
            idempotent = self._setup.options.get("idempotent", False)
            emit_once(probe, run, step, answer, idempotent, branch=branch)
        else:
            probe.emit(run, step, answer, key=f"{run}/{step}{branch}", branch=branch)
        return {"done": [step], **({} if answer is None else {"answers": {step: answer}})}


def _build(setup: Setup, probe: Probe, saver: Any) -> Any:
    builder = _Builder(setup, probe)
    getattr(builder, setup.options["workflow"])()
    pauses = ["ship"] if setup.options["workflow"] == "pausing" else None
    return builder.graph.compile(checkpointer=saver, interrupt_before=pauses)


class _Gated(LangGraph):
    def inspect(self, run: str) -> State:
        """Of a run that was cut short, it also tells the answers that wait to be carried out."""
        if (state := super().inspect(run)).status != "running":
            return state
        config = self._config(run)
        log = self._call("answer_log", config)
        tasks = [task for task in self._call("get_state", config).tasks if not task.result]
        asked = {question.id for task in tasks for question in task.interrupts}
        accepted = [e.ticket for e in log if e.verdict == "accepted" and e.ticket in asked]
        return replace(state, detail={"accepted": accepted}) if accepted else state

    def branch_off(self, run: str, question: str, answer: Any) -> State:
        return self._reply(self._call("fork", self._config(run), {question: answer}))

    def prune(self, run: str) -> None:
        self._config(run)
        self._call("prune", 0)

    def call_off(self, run: str) -> list[str]:
        """Cancel the run. Returns the steps whose calls stay open."""
        self._call("cancel", config := self._config(run))
        return [doubt.once for doubt in self._call("status", config).doubts]

    def change(self) -> str:
        """How this worker's code differs from the others', as after a deploy."""
        return str(self._setup.options.get("change", ""))

    def _gate_options(self) -> dict[str, Any]:
        return super()._gate_options() | {"replay_safe": _is_marked(self._setup) or ()}


class _Marked(_Gated):
    """Without `once`, the gate has to take an operator's word that an answer was not used."""

    def withdraw(self, run: str, question: str) -> None:
        self._call("withdraw", self._config(run), question)


class _Pausing(_Marked):
    """Only the gate's status has the ticket of a breakpoint."""

    def inspect(self, run: str) -> State:
        status = self._call("status", self._config(run))
        state = super().inspect(run)
        if status.state == "parked" and state.status == "running":
            return State("parked", [q.ticket for q in status.questions], state.answers, state.done)
        return state

    def nudge(self, run: str) -> State:
        return self.recover(run)

    def _reply(self, output: Any) -> State:
        state = super()._reply(output)
        paused = output and state.status == "finished" and "ship" not in state.done
        return self.inspect(output["run"]) if paused else state


def open(setup: Setup, probe: Probe) -> LangGraph:
    if setup.options.get("api", "graph") != "graph":
        raise Unsupported("this workflow is written in the graph API only")
    pauses = setup.options["workflow"] == "pausing"
    if setup.gate != "resumegate":
        if pauses:
            raise Unsupported("only resumegate gives a breakpoint a ticket")
        return LangGraph(setup, probe, _build)
    if pauses:
        return _Pausing(setup, probe, _build)
    return (_Marked if _is_marked(setup) else _Gated)(setup, probe, _build)
