"""LangGraph as a subject: stock, behind a gate that wraps its saver, or behind resumegate."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.types import Command

from resumebench.scenarios.subjects.interface import (
    Probe,
    Refusal,
    Setup,
    State,
    Unsupported,
)
from resumebench.scenarios.subjects.langgraph import gate as langgraph_gate
from resumebench.scenarios.subjects.langgraph import savers, workflows

Build = Callable[[Setup, Probe, Any], Any]

# A paused write takes up one of LangGraph's threads, of which two cores have six by default.
_THREADS_FOR_PAUSED_WRITES = 32


class LangGraph:
    """`build` compiles a workflow over the saver that it is given."""

    def __init__(self, setup: Setup, probe: Probe, build: Build) -> None:
        if setup.gate == "resumegate-plain":
            if build is not workflows.build:
                raise Unsupported("only the approval workflows come in a plain form")
            setup.gate, setup.options = "resumegate", {**setup.options, "plain": True}
        self._setup = setup
        self._probe = probe
        durability = setup.options.get("durability")
        if setup.gate == "resumegate" and durability not in (None, "sync"):
            raise Unsupported(f"resumegate forces sync durability, so this is not {durability}")
        self._how = {"durability": durability} if durability else {}
        self._loop: asyncio.AbstractEventLoop | None = None
        if setup.options.get("saver") == "async":
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
            self._saver = self._await(savers.open_async_saver(setup, probe))
        else:
            self._saver = savers.open_saver(setup, probe)
        self._app = self._graph = build(setup, probe, self._saver)
        self._refusals: tuple[type[Exception], ...] = getattr(setup.hooks, "refusals", ())
        if setup.gate == "resumegate":
            from resumegate import Refused, gated

            self._app = gated(self._graph, **self._gate_options())
            self._refusals = (Refused,)
            if setup.options.get("stepwise"):
                from resumebench.scenarios.subjects.langgraph.stepwise import Stepwise

                watch = Stepwise(self._app, probe, self._config)
                self._app = watch
                self.lease_table, self.end_lease = watch.lease_table, watch.end_lease
        self._style = None
        if style := setup.options.get("request_style"):
            from resumebench.scenarios.subjects.langgraph.request_styles import RequestStyle

            self._style = RequestStyle(style, self._app, self._call_plainly, self._loop)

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
        values = snapshot.values or {}
        if snapshot.tasks and self._setup.options.get("api") == "functional":
            values = {"done": self._finished_tasks(run)}
        if self._setup.gate == "resumegate":
            status = self._call("status", self._config(run))
            if status.state in ("running", "interrupted", "in_doubt", "cancelled"):
                unfinished: Any = status.state.replace("interrupted", "running")
                return State(unfinished, **self._progress(values))
            # LangGraph shows no task for a node that a deploy has taken away.
            if status.state == "parked" and not snapshot.tasks:
                return self._state(values, [question.ticket for question in status.questions])
        if snapshot.created_at is None:
            return State("unknown")
        # A task that has its result is listed until the next checkpoint, with its old question.
        questions = [q.id for task in snapshot.tasks if not task.result for q in task.interrupts]
        if snapshot.tasks and not questions:
            return State("running", **self._progress(values))
        return self._state(values, questions)

    def release(self, run: str, fired: Sequence[str]) -> State:
        """Resolve a doubt whose effect has fired; if none has, run the nodes again."""
        config = self._config(run)
        for doubt in self._call("status", config).doubts:
            if (doubt.once or doubt.node) in fired:
                result = None if doubt.once else self._output_of(doubt.node, run)
                return self._reply(self._call("resolve", config, result, key=doubt.key))
        return self._reply(self._call("retry", config))

    def interfere(self) -> bool:
        return bool(self._style and self._style.interfere())

    def _gate_options(self) -> dict[str, Any]:
        options = {"lease_s": self._setup.options["lease_s"]}
        if workflows.uses_once(self._setup):
            options["replay_safe"] = workflows.REPLAY_SAFE
        if self._setup.options.get("crashes"):
            options |= langgraph_gate.hooks(self._probe, bool(self._loop))
        return options

    def _output_of(self, node: str, run: str) -> Any:
        """What a node would have returned, as an operator works it out from the answer log."""
        log = self._call("answer_log", self._config(run))
        accepted = [entry.answer for entry in log if entry.verdict == "accepted"]
        return workflows.output_of(node, accepted[-1] if accepted else None)

    def _finished_tasks(self, run: str) -> list[str]:
        """A snapshot shows nothing of an entrypoint's tasks. Each of ours returns its name."""
        saved = self._saver.get_tuple(self._config(run, remit_inspect=True))
        results = [value for _, channel, value in saved.pending_writes if channel == "__return__"]
        return sorted(name for name in results if isinstance(name, str))

    def _input(self, run: str) -> Any:
        return {"run": run}

    def _progress(self, values: Any) -> dict[str, Any]:
        return {"answers": values.get("answers", {}), "done": values.get("done", [])}

    def _state(self, values: Any, questions: list[str]) -> State:
        return State("parked" if questions else "finished", questions, **self._progress(values))

    def _config(self, run: str, **more: Any) -> dict[str, Any]:
        langgraph_gate.serve(run)
        config: dict[str, Any] = {"configurable": {"thread_id": run, **more}}
        if self._setup.options.get("crashes"):
            config["max_concurrency"] = _THREADS_FOR_PAUSED_WRITES
        return config

    def _invoke(self, request: Any, config: dict[str, Any]) -> State:
        return self._reply(self._call("invoke", request, config, **self._how))

    def _reply(self, output: Any) -> State:
        values = output or {}
        return self._state(values, [question.id for question in values.get("__interrupt__", ())])

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._style and method == "invoke":
                return self._style.invoke(*args, **kwargs)
            return self._call_plainly(method, *args, **kwargs)
        except self._refusals as refusal:
            raise Refusal(refusal) from refusal

    def _call_plainly(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if self._loop:
            return self._await(getattr(self._app, f"a{method}")(*args, **kwargs))
        return getattr(self._app, method)(*args, **kwargs)

    def _await(self, coroutine: Any) -> Any:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
