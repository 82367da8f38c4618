"""The `resumegate` command: an operator's calls, on the user's own gated graph."""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import importlib
import inspect
import json
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

from resumegate import Gated, Refused, Status, __version__
from resumegate.engine.failures import without_passwords

_APP_HELP = (
    "MODULE:NAME or FILE.py:NAME of a gated graph, or of a function or context manager "
    "(sync or async) that gives one"
)


class _BadApp(Exception):
    pass


def _json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON ({error}); a string needs quotes") from None


def _duration_s(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError("expected a number with s, m, h or d, such as 30d")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="resumegate",
        description="Inspect and repair the runs of a gated LangGraph graph.",
        epilog="Exit status: 0 done, 1 refused by the gate, 2 bad input, 3 any other error.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        sub.add_argument("app", metavar="APP", help=_APP_HELP)
        sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    status = command("status", "show one run and its answer log, or list the stalled runs")
    status.add_argument("thread", metavar="THREAD", nargs="?")
    retry = command("retry", "run the unfinished nodes again: the effect did not happen")
    resolve = command("resolve", "supply the result of what is in doubt: the effect did happen")
    cancel = command("cancel", "end a run")
    for sub in (retry, resolve, cancel):
        sub.add_argument("thread", metavar="THREAD")
        sub.add_argument("--by", metavar="NAME", help="who to name in the answer log")
    resolve.add_argument("value", metavar="JSON", type=_json_value)
    resolve.add_argument("--node", help="which doubt, if there are several")
    resolve.add_argument("--key", help="which doubt, if there are several")
    prune = command("prune", "drop the answers and receipts of runs that ended long ago")
    prune.add_argument("--older-than", metavar="AGE", type=_duration_s, required=True)
    return parser


def _load(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise _BadApp(f"APP must be {_APP_HELP}")
    folder = Path.cwd()
    if where.endswith(".py"):
        if not Path(where).is_file():
            raise _BadApp(f"there is no file {where}")
        folder, where = Path(where).resolve().parent, Path(where).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(where)
    except ImportError as error:
        raise _BadApp(f"cannot import {where}: {error}") from None
    if not hasattr(module, name):
        raise _BadApp(f"{where} has no {name!r}")
    return getattr(module, name)


async def _open(spec: str, stack: AsyncExitStack) -> Gated:
    app = _load(spec)
    if callable(app):
        app = app()
    if inspect.isawaitable(app):
        app = await app
    if isinstance(app, AbstractAsyncContextManager):
        app = await stack.enter_async_context(app)
    elif isinstance(app, AbstractContextManager):
        app = stack.enter_context(app)
    if not isinstance(app, Gated):
        raise _BadApp(f"{spec} is a {type(app).__name__}, not what gated() returns")
    return app


async def _call(app: Gated, name: str, *args: Any, **kwargs: Any) -> Any:
    if hasattr(app.checkpointer, "loop"):
        return await getattr(app, f"a{name}")(*args, **kwargs)
    # Off the loop, because a sync node may want to run one of its own.
    return await asyncio.to_thread(getattr(app, name), *args, **kwargs)


def _describe(thread: str, status: Status) -> str:
    lines = [f"{thread!r}: {status.state.replace('_', ' ')}"]
    if status.lease_left_s is not None:
        lines[0] += f", lease ends in {status.lease_left_s:.1f} s unless renewed"
    for doubt in status.doubts:
        what = f"once({doubt.once!r}) in {doubt.node}" if doubt.once else f"node {doubt.node}"
        lines.append(f"  in doubt  {what}, key {doubt.key}")
    for question in status.questions:
        what = "breakpoint" if question.breakpoint else repr(question.value)
        lines.append(f"  question  {question.ticket} at {question.node}: {what}")
    if status.state == "interrupted" and status.next:
        lines.append(f"  next      {', '.join(status.next)}")
    return "\n".join(lines)


async def _carry_out(app: Gated, args: argparse.Namespace) -> tuple[Any, str]:
    """The result as data, and as text."""
    if args.command == "prune":
        pruned = await _call(app, "prune", args.older_than)
        return {"pruned": pruned}, f"pruned {pruned} run{'' if pruned == 1 else 's'}"
    if args.thread is None:
        stalled = await _call(app, "stalled")
        text = "\n".join(_describe(thread, status) for thread, status in stalled.items())
        return stalled, text or "no run is interrupted or in doubt"

    config: dict[str, Any] = {"configurable": {"thread_id": args.thread}}
    if getattr(args, "by", None):
        config["metadata"] = {"answered_by": args.by}
    if args.command == "resolve":
        await _call(app, "resolve", config, args.value, node=args.node, key=args.key)
    elif args.command != "status":
        await _call(app, args.command, config)
    status, log = await _call(app, "status", config), await _call(app, "answer_log", config)
    lines = [
        f"  {entry.at:%Y-%m-%d %H:%M:%S}Z  {entry.verdict:<15}  {entry.ticket or '-':<32}  "
        f"{entry.answer!r}  by {entry.by!r}"
        for entry in log
    ]
    return vars(status) | {"log": log}, "\n".join([_describe(args.thread, status), *lines])


def _plain(value: Any) -> Any:
    return (
        vars(value)
        if dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
        else str(value)
    )


async def _run(args: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        data, text = await _carry_out(await _open(args.app, stack), args)
    print(json.dumps(data, default=_plain, skipkeys=True) if args.json else text)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        asyncio.run(_run(args))
    except Exception as error:
        code = 1 if isinstance(error, Refused) else 2 if isinstance(error, _BadApp) else 3
        message = str(error) if code < 3 else f"{type(error).__name__}: {error}"
        message = without_passwords(message)
        print(f"resumegate: {message}", file=sys.stderr)
        return code
    return 0
