"""LangGraph as a subject: stock, behind the paper's gate, or behind resumegate."""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import Callable
from typing import Any

from langgraph.types import Command

from resumebench.scenarios.subjects import langgraph_savers, langgraph_workflows
from resumebench.scenarios.subjects.interface import (
    STEPS_BEFORE_QUESTION,
    Probe,
    Refusal,
    Setup,
    State,
)

Build = Callable[[Setup, Probe, Any], Any]


class LangGraph:
    """`build` compiles a workflow over the saver that it is given."""

    def __init__(self, setup: Setup, probe: Probe, build: Build) -> None:
        self._setup = setup
        self._probe = probe
        self._loop: asyncio.AbstractEventLoop | None = None
        if setup.options.get("saver") == "async":
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
            self._saver = self._await(langgraph_savers.open_async_saver(setup, probe))
        else:
            self._saver = langgraph_savers.open_saver(setup, probe)
        self._app = self._graph = build(setup, probe, self._saver)
        self._refusals: tuple[type[Exception], ...] = ()
        if setup.gate == "resumegate":
            from resumegate import Refused, gated

            self._app = gated(self._graph, lease_s=setup.options["lease_s"])
            self._refusals = (Refused,)
        elif setup.gate == "remit":
            from remit import RemitConsumeConflict

            self._refusals = (RemitConsumeConflict,)

    def start(self, run: str) -> State:
        return self._invoke(self._input(run), self._config(run))

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        resume = answer if question is None else {question: answer}
        return self._invoke(Command(resume=resume), self._config(run))

    def recover(self, run: str) -> State:
        return self._invoke(None, self._config(run))

    def inspect(self, run: str) -> State:
        # Without this key, remit takes its claim on a mere read.
        snapshot = self._call("get_state", self._config(run, remit_inspect=True))
        if snapshot.created_at is None:
            return State("unknown")
        questions = [question.id for question in snapshot.interrupts]
        # `next` leaves out a task whose result is stored, though its checkpoint is not.
        if snapshot.tasks and not questions:
            return State("running", **self._progress(snapshot.values))
        return self._state(snapshot.values, questions)

    def _input(self, run: str) -> Any:
        return {"run": run}

    def _progress(self, values: Any) -> dict[str, Any]:
        return {"answers": values.get("answers", {}), "done": values.get("done", [])}

    def _state(self, values: Any, questions: list[str]) -> State:
        return State("parked" if questions else "finished", questions, **self._progress(values))

    def _config(self, run: str, **more: Any) -> dict[str, Any]:
        return {"configurable": {"thread_id": run, **more}}

    def _invoke(self, request: Any, config: dict[str, Any]) -> State:
        values = self._call("invoke", request, config) or {}
        return self._state(values, [question.id for question in values.get("__interrupt__", ())])

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._loop:
                return self._await(getattr(self._app, f"a{method}")(*args, **kwargs))
            return getattr(self._app, method)(*args, **kwargs)
        except self._refusals as refusal:
            raise Refusal(refusal) from refusal

    def _await(self, coroutine: Any) -> Any:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def preload() -> None:
    """Import the gates before the fork. One that cannot load fails later, where it is used."""
    for gate in ("resumegate", "remit.langgraph_shim"):
        with contextlib.suppress(Exception):
            importlib.import_module(gate)


def open(setup: Setup, probe: Probe) -> LangGraph:
    if setup.options["workflow"] not in STEPS_BEFORE_QUESTION:
        from resumebench.scenarios.subjects import langgraph_probes

        return langgraph_probes.open(setup, probe)
    return LangGraph(setup, probe, langgraph_workflows.build)
