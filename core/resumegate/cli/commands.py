"""What each command does, to either gate. It returns its result as data, and as text."""

from __future__ import annotations

import argparse
from typing import Any, Protocol

from resumegate import Approvals, WrongState
from resumegate.cli import printing
from resumegate.cli.arguments import BadInput

_ONLY_FOR_GRAPHS = "db", "is_async", "graph_name", "config", "node"


class Operator(Protocol):
    async def call(self, name: str, *args: Any, **options: Any) -> Any:
        """One of the calls that both gates have. A run is named by `self.run`."""

    async def act(self) -> None:
        """Carry out the command on its run."""

    @property
    def run(self) -> Any: ...


async def carry_out(operator: Operator, args: argparse.Namespace) -> tuple[Any, str]:
    call = operator.call
    if args.command == "log":
        entries = await call("audit", operator.run)
        return entries, "\n".join(map(printing.as_json, entries))
    if args.command == "forget":
        await call("forget", operator.run)
        return {"forgotten": args.thread}, f"{args.thread!r} is forgotten"
    if args.thread is not None:
        if args.command != "status":
            await operator.act()
        status, log = await call("status", operator.run), await call("log", operator.run)
        return vars(status) | {"log": log}, printing.run(args.thread, status, log)
    if args.command == "pending":
        page = await call("pending", args.limit, after=args.after)
        more = len(page) == args.limit and await call("pending", 1, after=page[-1])
        cursor = page[-1].cursor if more else None
        return {"pending": page, "after": cursor}, printing.pending(page, cursor)
    if args.command == "prune":
        return printing.pruned(await call("prune", args.older_than))
    if args.command == "setup":
        await call("setup")
        return printing.set_up()
    swept = args.command == "sweep"
    return printing.stalled(await call("sweep" if swept else "stalled"), swept)


class ApprovalsOperator:
    def __init__(self, approvals: Approvals, args: argparse.Namespace) -> None:
        if args.command in ("fork", "recover"):
            raise BadInput(
                f"{args.command} is for a graph. With Approvals the framework has the state: send "
                "the answer again, or call approvals.sweep(resume)"
            )
        if "context" in args or any(getattr(args, name, None) for name in _ONLY_FOR_GRAPHS):
            raise BadInput(f"{args.app} is an Approvals, which takes no option that is for a graph")
        self._approvals, self._args, self.run = approvals, args, args.thread

    async def call(self, name: str, *args: Any, **options: Any) -> Any:
        try:
            work = getattr(self._approvals, f"a{name}")(*args, **options)
            return [entry async for entry in work] if name == "audit" else await work
        except ValueError as error:
            raise BadInput(str(error)) from None

    async def act(self) -> None:
        args = self._args
        about = [args.ticket] if args.command == "withdraw" else []
        if args.command in ("resolve", "retry"):
            about = [await self._key(), *([args.value] if args.command == "resolve" else [])]
        await self.call(args.command, self.run, *about, by=args.by)

    async def _key(self) -> str:
        status = await self.call("status", self.run)
        keys: list[str] = [self._args.key] if self._args.key else [d.key for d in status.doubts]
        if len(keys) != 1:
            need = f"name one with --key: {', '.join(keys)}" if keys else f"it is {status.state}"
            raise WrongState(f"run {self.run!r} has {len(keys)} calls in doubt: {need}", status)
        return keys[0]
