"""The ways in which real clients send a request, other than a plain `invoke` that they wait for.

cancel   a request whose task is cancelled, or that is interrupted as by Ctrl-C
stream   a stream that its reader drops
drain    a request that is told to drain, as a server's handler of SIGTERM tells it
pinned   an answer that carries the id of the run's latest checkpoint
late     an answer that carries the id of the checkpoint at which the run last asked
inside   `invoke(None)` at the checkpoint of the subgraph that is waiting
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any

import langgraph.errors
from langgraph.types import Command

from resumebench.scenarios.subjects.ctrl_c import Abandoned, CtrlC
from resumebench.scenarios.subjects.interface import Unsupported

_STREAM = {"stream_mode": ["values", "updates"], "subgraphs": True}


class RequestStyle:
    """`call` calls a method of the graph, or its async twin if there is a loop."""

    def __init__(
        self, name: str, app: Any, call: Callable[..., Any], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        if name == "drain" and not hasattr(langgraph.errors, "GraphDrained"):
            raise Unsupported("this release of LangGraph cannot drain")
        self._name, self._app, self._call, self._loop = name, app, call, loop
        self._task: asyncio.Task[Any] | None = None
        self._ctrl_c, self._dropped = CtrlC(), threading.Event()

    def invoke(self, request: Any, config: dict[str, Any], **how: Any) -> Any:
        if self._name == "pinned" and isinstance(request, Command):
            config = _at(config, self._call("get_state", config))
        elif self._name == "late" and isinstance(request, Command):
            config = _at(config, self._last_to_ask(config))
        elif self._name == "inside" and request is None:
            config = _at(config, self._innermost(config))
        elif self._name == "drain":
            from langgraph.runtime import RunControl

            how["control"] = self._control = RunControl()
        elif self._name in ("cancel", "stream") and self._loop:
            sent = self._cancellable(request, config, how)
            return asyncio.run_coroutine_threadsafe(sent, self._loop).result()
        elif self._name == "cancel":
            with self._ctrl_c.expected():
                return self._call("invoke", request, config, **how)
        elif self._name == "stream":
            return self._stream(request, config, how)
        return self._call("invoke", request, config, **how)

    def interfere(self) -> bool:
        """Do to the request under way what the style is named for. Says whether that landed."""
        if self._name == "drain":
            self._control.request_drain()
        elif self._loop:
            if not self._task or self._task.done():
                return False
            # If the effect blocks the loop, the task hears of this when the effect has returned.
            self._loop.call_soon_threadsafe(self._task.cancel)
        elif self._name == "cancel":
            return self._ctrl_c.press()
        else:
            self._dropped.set()
        return True

    def _last_to_ask(self, config: dict[str, Any]) -> Any:
        async def listed() -> list[Any]:
            return [snapshot async for snapshot in self._app.aget_state_history(config)]

        if self._loop:
            history = asyncio.run_coroutine_threadsafe(listed(), self._loop).result()
        else:
            history = list(self._app.get_state_history(config))
        if not (asking := [s for s in history if any(task.interrupts for task in s.tasks)]):
            raise Unsupported("LangGraph shows no checkpoint at which the run asked")
        return asking[0]

    def _innermost(self, config: dict[str, Any]) -> Any:
        outer = snapshot = self._call("get_state", config, subgraphs=True)
        while inner := [t.state for t in snapshot.tasks if getattr(t.state, "tasks", None)]:
            snapshot = inner[0]
        if snapshot is outer:
            raise Unsupported("LangGraph shows no checkpoint of the subgraph that is waiting")
        return snapshot

    def _stream(self, request: Any, config: Any, how: dict[str, Any]) -> Any:
        """A reader that is blocked can leave only when the next chunk comes."""
        output: dict[str, Any] = {}
        with contextlib.closing(self._app.stream(request, config, **_STREAM, **how)) as chunks:
            for chunk in chunks:
                if self._dropped.is_set():
                    raise Abandoned("the stream was dropped")
                _gather(output, *chunk)
        return output

    async def _cancellable(self, request: Any, config: Any, how: dict[str, Any]) -> Any:
        self._task = asyncio.current_task()
        output: dict[str, Any] = {}
        try:
            if self._name == "cancel":
                return await self._app.ainvoke(request, config, **how)
            async for chunk in self._app.astream(request, config, **_STREAM, **how):
                _gather(output, *chunk)
        except asyncio.CancelledError:
            raise Abandoned("the task was cancelled") from None
        return output


def _at(config: dict[str, Any], snapshot: Any) -> dict[str, Any]:
    return {**config, "configurable": config["configurable"] | snapshot.config["configurable"]}


def _gather(output: dict[str, Any], namespace: tuple[str, ...], mode: str, chunk: Any) -> None:
    """Builds up what `invoke` would have returned."""
    if namespace or not isinstance(chunk, dict):
        return
    if mode == "values":
        output |= {key: value for key, value in chunk.items() if key != "__interrupt__"}
    elif asked := chunk.get("__interrupt__"):
        output.setdefault("__interrupt__", []).extend(asked)
