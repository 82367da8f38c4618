"""What each command does to an `Approvals`. It returns its result as data, and as text."""

from __future__ import annotations

import argparse
from typing import Any

from resumegate import Approvals, WrongState
from resumegate.cli import printing
from resumegate.cli.arguments import BadInput

_ONLY_FOR_GRAPHS = "db", "is_async", "graph_name", "config", "node"


async def carry_out(approvals: Approvals, args: argparse.Namespace) -> tuple[Any, str]:
    if args.command in ("pending", "fork", "recover"):
        raise BadInput(
            f"{args.command} is for a graph. With Approvals the framework has the questions and "
            "the state: send an answer again, or call approvals.sweep(resume)"
        )
    if "context" in args or any(getattr(args, name, None) for name in _ONLY_FOR_GRAPHS):
        raise BadInput(f"{args.app} is an Approvals, which takes no option that is for a graph")
    try:
        return await (_on_all if args.thread is None else _on_run)(approvals, args)
    except ValueError as error:
        raise BadInput(str(error)) from None


async def _on_all(approvals: Approvals, args: argparse.Namespace) -> tuple[Any, str]:
    if args.command == "prune":
        return printing.pruned(await approvals.aprune(args.older_than))
    if args.command == "setup":
        await approvals.asetup()
        return printing.set_up()
    swept = args.command == "sweep"
    return printing.stalled(await (approvals.asweep() if swept else approvals.astalled()), swept)


async def _on_run(approvals: Approvals, args: argparse.Namespace) -> tuple[Any, str]:
    run, by = args.thread, args.by
    if args.command == "resolve":
        await approvals.aresolve(run, await _key(approvals, args), args.value, by=by)
    elif args.command == "retry":
        await approvals.aretry(run, await _key(approvals, args), by=by)
    elif args.command == "withdraw":
        await approvals.awithdraw(run, args.ticket, by=by)
    elif args.command == "cancel":
        await approvals.acancel(run, by=by)
    status, log = await approvals.astatus(run), await approvals.alog(run)
    return vars(status) | {"log": log}, printing.run(run, status, log)


async def _key(approvals: Approvals, args: argparse.Namespace) -> str:
    status = await approvals.astatus(args.thread)
    keys = [args.key] if args.key else [doubt.key for doubt in status.doubts]
    if len(keys) != 1:
        need = f"name one with --key: {', '.join(keys)}" if keys else f"it is {status.state}"
        raise WrongState(f"run {args.thread!r} has {len(keys)} calls in doubt: {need}", status)
    return keys[0]
