"""The `resumegate` command: an operator's calls, on the user's own graph or `Approvals`."""

from __future__ import annotations

import argparse
import asyncio
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, redirect_stdout
from typing import Any

from resumegate import Approvals, Refused, Unsupported, ddl
from resumegate.cli import finding
from resumegate.cli.arguments import BadInput, parser
from resumegate.cli.commands import ApprovalsOperator, carry_out
from resumegate.cli.printing import as_json, printable
from resumegate.engine.failures import without_passwords


async def _run(args: argparse.Namespace) -> str:
    # What the user's code prints must not spoil the JSON.
    with redirect_stdout(sys.stderr if args.json or args.command == "log" else sys.stdout):
        async with AsyncExitStack() as stack:
            data, text = await _carry_out(args, stack)
    return as_json(data) if args.json else printable(text)


async def _carry_out(args: argparse.Namespace, stack: AsyncExitStack) -> tuple[Any, str]:
    if isinstance(target := finding.find(args.app), Approvals):
        return await carry_out(ApprovalsOperator(target, args), args)

    # Only here, so that the rest needs no LangGraph.
    import resumegate.langgraph  # noqa: F401
    from resumegate.cli.graphs import GraphOperator
    from resumegate.cli.opening import open_app

    return await carry_out(GraphOperator(await open_app(target, args, stack), args), args)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    try:
        if args.command == "ddl":
            print(ddl(args.dialect, args.after, approvals=args.approvals), end="")
        elif output := asyncio.run(_run(args)):
            print(output)
    except Exception as error:
        is_bad_input = isinstance(error, (BadInput, Unsupported))
        code = 1 if isinstance(error, Refused) else 2 if is_bad_input else 3
        message = str(error) if code < 3 else f"{type(error).__name__}: {error}"
        print(f"resumegate: {printable(without_passwords(message))}", file=sys.stderr)
        return code
    return 0
