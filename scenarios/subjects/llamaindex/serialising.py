"""The paper's probe of checkpoint validity on LlamaIndex: save a context that JSON cannot hold."""

import asyncio
import threading
from typing import Any

from workflows import Context, Workflow, step
from workflows.events import StartEvent, StopEvent


class _Keeping(Workflow):  # type: ignore[misc]
    kept: Any

    @step  # type: ignore[untyped-decorator]
    async def keep(self, ctx: Context, ev: StartEvent) -> StopEvent:
        await ctx.store.set("kept", self.kept)
        return StopEvent()


def serialise(spoiled: bool) -> str:
    """Returns the state as it would be stored."""

    async def run() -> str:
        workflow = _Keeping(timeout=None)
        workflow.kept = threading.Lock() if spoiled else "ok"
        await (handler := workflow.run())
        return str(handler.ctx.to_dict()["state"])

    return asyncio.run(run())
