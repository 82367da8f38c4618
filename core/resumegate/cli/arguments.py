"""What the command takes."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any

from resumegate import __version__
from resumegate.engine.store.schema import VERSION

APP_HELP = (
    "MODULE:NAME or FILE.py:NAME of an Approvals, of a graph, or of a function or context "
    "manager (sync or async) that gives a graph"
)


class BadInput(Exception):
    """The command was given something that it cannot use."""


def _json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON ({error}); a string needs quotes") from None


def _json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := _json_value(text), dict):
        raise argparse.ArgumentTypeError('expected a JSON object, such as {"key": true}')
    return value


def _duration_s(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError("expected a number with s, m, h or d, such as 30d")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="resumegate",
        description="Inspect and repair the runs of a gated graph, or of an Approvals.",
        epilog="Exit status: 0 done, 1 refused by the gate, 2 bad input, 3 any other error.",
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, purpose: str, *, thread: bool = False, runs: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        _add_app(sub)
        sub.add_argument("--json", action="store_true", help="print JSON")
        sub.set_defaults(thread=None, by=None)
        if thread:
            sub.add_argument("thread", metavar="THREAD")
            sub.add_argument("--by", metavar="NAME", help="who to name in the answer log")
        if runs:
            sub.add_argument(
                "--context",
                metavar="JSON",
                type=_json_value,
                default=argparse.SUPPRESS,
                help="the run's context, which is not stored",
            )
        return sub

    status = command("status", "show one run and its answer log, or list the stalled runs")
    status.add_argument("thread", metavar="THREAD", nargs="?")
    pending = command("pending", "list the open questions, oldest first")
    pending.add_argument("--limit", metavar="N", type=int, default=20, help="default: 20")
    pending.add_argument("--after", metavar="CURSOR", help="as printed below the page before")

    log = command("log", "print who approved which call with which arguments, as JSON lines")
    log.add_argument("thread", metavar="THREAD", nargs="?")

    goes_on = {"thread": True, "runs": True}
    resolve = command("resolve", "give the result of what is in doubt: it did happen", **goes_on)
    resolve.add_argument("value", metavar="JSON", type=_json_value)
    resolve.add_argument("--node", help="which doubt, if there are several")
    resolve.add_argument("--key", help="which doubt, if there are several")
    retry = command("retry", "run what is in doubt again: it did not happen", **goes_on)
    retry.add_argument("--key", help="only this call; without it, all that is in doubt")
    command("recover", "go on with an interrupted run, unless something is in doubt", **goes_on)
    withdraw = command("withdraw", "reopen a question whose answer was of no use", thread=True)
    withdraw.add_argument("ticket", metavar="TICKET")
    fork = command("fork", "go back to answered questions and answer them anew", **goes_on)
    fork.add_argument("answers", metavar="JSON", type=_json_object, help='{"TICKET": answer}')
    fork.add_argument("--fork-id", metavar="ID", help="a new one makes the same fork again")
    command("cancel", "end a run", thread=True)
    command("forget", "erase a run; its old answers and calls stay refused", thread=True)

    command("sweep", "look up, recover and expire, and list what needs a person", runs=True)
    prune = command("prune", "drop the values of answers and calls of runs that ended long ago")
    prune.add_argument("--older-than", metavar="AGE", type=_duration_s, required=True)
    command("setup", "make or upgrade the saver's tables and the gate's")
    purpose = "print the SQL that makes or upgrades the gate's tables"
    ddl = commands.add_parser("ddl", help=purpose, description=purpose)
    ddl.add_argument("dialect", choices=["sqlite", "postgres"])
    ddl.add_argument("--approvals", action="store_true", help="the tables of Approvals")
    ddl.add_argument(
        "--from",
        dest="after",
        type=int,
        choices=range(VERSION),
        default=0,
        help="the version that the tables have; default: 0, for none",
    )
    return top


def _add_app(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("app", metavar="APP", help=APP_HELP)
    group = sub.add_argument_group("opening APP")
    group.add_argument(
        "--db", metavar="WHERE", help="a SQLite file or Postgres URL, in place of APP's own saver"
    )
    group.add_argument(
        "--async", dest="is_async", action="store_true", help="open --db with an async saver"
    )
    group.add_argument(
        "--graph-name", metavar="NAME", help="with --db: the name that the workers give to gated"
    )
    group.add_argument(
        "--config",
        metavar="JSON",
        type=_json_object,
        default={},
        help="further values of config['configurable'], for a factory and the nodes",
    )
