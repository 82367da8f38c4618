"""What LangGraph offers the conformance and upgrade probes beyond the five calls."""

from dataclasses import replace
from typing import Any, cast

from langgraph.types import Command, Interrupt

from resumebench.scenarios.subjects.abilities import WORKFLOWS, Abilities
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Unsupported
from resumebench.scenarios.subjects.langgraph import extra_workflows, workflows
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph

_ABILITIES = Abilities(
    workflows=tuple(WORKFLOWS),
    documented={
        "reruns_above_question": "the docstring of langgraph.types.interrupt",
        "input_starts_new_run": 'the docstring of langgraph.func.entrypoint, "State management"',
    },
    options=("api", "durability", "saver", "pool_size", "request_style"),
)
_BREAKPOINT = "breakpoint"

if "id" not in dir(Interrupt):  # before 0.6, which only upgrades go back to
    cast(Any, Interrupt).id = property(lambda question: question.interrupt_id)


class _Branching:
    """A probe that files a run's effects under the branch that is being run."""

    def __init__(self, probe: Probe) -> None:
        self.branches: dict[str, str] = {}
        self._probe = probe

    def emit(self, run: str, step: str, answer: Any = None, **how: Any) -> None:
        self._probe.emit(run, step, answer, **how, branch=self.branches.get(run, ""))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._probe, name)


class Probed(LangGraph):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        extra = setup.options["workflow"] in WORKFLOWS
        build = (extra_workflows if extra else workflows).build
        self._branching = _Branching(probe)
        super().__init__(setup, cast(Probe, self._branching), build)

    def abilities(self) -> Abilities:
        return _ABILITIES

    def peek(self, run: str) -> State:
        snapshot = self._call("get_state", self._config(run))
        return self._state(snapshot.values, [question.id for question in snapshot.interrupts])

    def bookmark(self, run: str) -> dict[str, str]:
        snapshot = self._call("get_state", self._config(run, remit_inspect=True))
        checkpoint = snapshot.config["configurable"]["checkpoint_id"]
        return {"checkpoint": checkpoint, "question": snapshot.interrupts[0].id}

    def fork(self, run: str, bookmark: dict[str, str], answer: Any, branch: str) -> State:
        self._branching.branches[run] = branch
        try:
            if self._setup.gate == "resumegate":
                answers = {bookmark["question"]: answer}
                return self._reply(self._call("fork", self._config(run), answers, fork_id=branch))
            there = self._config(run, checkpoint_ns="", checkpoint_id=bookmark["checkpoint"])
            return self._invoke(Command(resume=answer), there)
        finally:
            del self._branching.branches[run]

    def answer_checkpoint(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        if self._setup.gate == "resumegate":
            raise Unsupported("behind resumegate a fork is a call of its own: see the probe fork")
        return self.fork(run, bookmark, answer, branch)


class _Validated(Probed):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        if hasattr(setup.hooks, "validate"):
            setup.hooks.validate(self._saver, extra_workflows.Noted)

    def stored_notes(self, run: str) -> list[Any]:
        """Checkpoints only, as the property is worded, and not the writes that wait for one."""
        saved = self._saver.list(self._config(run, remit_inspect=True))
        return [one.checkpoint["channel_values"].get("notes", []) for one in saved]


class _AtBreakpoint(Probed):
    """Shows a run that is stopped before pay as parked, so that it can be raced like any other."""

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return self.recover(run)

    def inspect(self, run: str) -> State:
        state = super().inspect(run)
        return _stopped(state) if state.status == "running" else state

    def _reply(self, output: Any) -> State:
        return _stopped(State("finished", **self._progress(output or {})))


def _stopped(state: State) -> State:
    return State("parked", [_BREAKPOINT], done=state.done) if state.done == ["s1"] else state


class _InParallel(Probed):
    def _reply(self, output: Any) -> State:
        """LangGraph lists questions as their threads come to them, and pay's has to be first."""
        asked = sorted((output or {}).get("__interrupt__", ()), key=lambda question: question.value)
        return super()._reply({**(output or {}), "__interrupt__": asked})


class _Showing(Probed):
    def _reply(self, output: Any) -> State:
        shown = [question.value for question in (output or {}).get("__interrupt__", ())]
        return replace(super()._reply(output), detail={"shown": shown[0]} if shown else {})


class _Chatting(Probed):
    def _input(self, run: str) -> Any:
        from langchain_core.messages import HumanMessage

        return {"run": run, "messages": [HumanMessage("Pay the rent.")]}


def open(setup: Setup, probe: Probe) -> LangGraph:
    special = {
        "invalid_write": _Validated,
        _BREAKPOINT: _AtBreakpoint,
        "chat": _Chatting,
        "changing_question": _Showing,
        "parallel_questions": _InParallel,
    }
    return special.get(setup.options["workflow"], Probed)(setup, probe)
