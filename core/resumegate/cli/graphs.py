"""Makes an operator's calls on a gated graph."""

from __future__ import annotations

import argparse
import asyncio
import traceback
from typing import Any

from resumegate import Gated
from resumegate.cli.arguments import BadInput

_PASSED_ON = "value", "node", "key", "ticket", "answers", "fork_id", "context"
"""These arguments have the names that the gated graph's calls give them."""


class GraphOperator:
    def __init__(self, app: Gated, args: argparse.Namespace) -> None:
        self._app, self._args = app, args
        self._is_async = hasattr(app.checkpointer, "loop")
        self._options = {name: getattr(args, name) for name in _PASSED_ON if name in args}
        self.run = (
            None
            if args.thread is None
            else {
                "configurable": {**args.config, "thread_id": args.thread},
                "metadata": {"answered_by": args.by} if args.by else {},
            }
        )

    async def act(self) -> None:
        await self.call(self._args.command, self.run, **self._options)

    async def call(self, name: str, *args: Any, **options: Any) -> Any:
        if name == "setup":
            saver: Any = self._app.checkpointer
            await (saver.setup() if self._is_async else asyncio.to_thread(saver.setup))
        elif name == "sweep":
            options = {"config": {"configurable": self._args.config}, **self._options}
        name = "answer_log" if name == "log" else name
        try:
            if self._is_async:
                work = getattr(self._app, f"a{name}")(*args, **options)
                return [entry async for entry in work] if name == "audit" else await work
            # Off the loop, because a sync node may want to run one of its own.
            result = await asyncio.to_thread(getattr(self._app, name), *args, **options)
            return await asyncio.to_thread(lambda: list(result)) if name == "audit" else result
        except ValueError as error:
            if _is_from_the_run(error):
                raise
            raise BadInput(str(error)) from None


def _is_from_the_run(error: Exception) -> bool:
    """Then the operator's word was taken, and it is a node that failed."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(f.f_globals.get("__name__", "").startswith("langgraph.pregel") for f in frames)
