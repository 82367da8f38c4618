"""What each command does. It returns its result as data, and as text."""

from __future__ import annotations

import argparse
import asyncio
import traceback
from typing import Any

from resumegate import Gated
from resumegate.cli import printing
from resumegate.cli.arguments import BadInput


async def carry_out(app: Gated, args: argparse.Namespace) -> tuple[Any, str]:
    if args.thread is not None:
        return await _on_thread(app, args)
    if args.command == "pending":
        page = await _call(app, "pending", args.limit, after=args.after)
        more = len(page) == args.limit and await _call(app, "pending", 1, after=page[-1])
        cursor = page[-1].cursor if more else None
        return {"pending": page, "after": cursor}, printing.pending(page, cursor)
    if args.command == "prune":
        return printing.pruned(await _call(app, "prune", args.older_than))
    if args.command == "setup":
        saver: Any = app.checkpointer
        await (saver.setup() if hasattr(saver, "loop") else asyncio.to_thread(saver.setup))
        await _call(app, "setup")
        return printing.set_up()
    if args.command == "sweep":
        left = await _call(app, "sweep", config={"configurable": args.config}, **_options(args))
        return printing.stalled(left, swept=True)
    return printing.stalled(await _call(app, "stalled"), swept=False)


async def _on_thread(app: Gated, args: argparse.Namespace) -> tuple[Any, str]:
    config: dict[str, Any] = {"configurable": {**args.config, "thread_id": args.thread}}
    if args.by:
        config["metadata"] = {"answered_by": args.by}
    if args.command != "status":
        await _call(app, args.command, config, **_options(args))
    status, log = await _call(app, "status", config), await _call(app, "answer_log", config)
    return vars(status) | {"log": log}, printing.run(args.thread, status, log)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """These arguments have the names that the gated graph's calls give them."""
    names = "value", "node", "key", "ticket", "answers", "fork_id", "context"
    return {name: getattr(args, name) for name in names if name in args}


async def _call(app: Gated, name: str, *args: Any, **kwargs: Any) -> Any:
    try:
        if hasattr(app.checkpointer, "loop"):
            return await getattr(app, f"a{name}")(*args, **kwargs)
        # Off the loop, because a sync node may want to run one of its own.
        return await asyncio.to_thread(getattr(app, name), *args, **kwargs)
    except ValueError as error:
        if _is_from_the_run(error):
            raise
        raise BadInput(str(error)) from None


def _is_from_the_run(error: Exception) -> bool:
    """Then the operator's word was taken, and it is a node that failed."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(f.f_globals.get("__name__", "").startswith("langgraph.pregel") for f in frames)
