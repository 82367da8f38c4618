"""Makes a gated graph of APP, on its own saver or on the database that `--db` names."""

from __future__ import annotations

import argparse
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from resumegate import Gated, gated
from resumegate.approvals.stores import POSTGRES
from resumegate.cli import targets
from resumegate.cli.arguments import BadInput
from resumegate.engine.store.sqlite import create_privately

_NAME_THE_DATABASE = "Name the workers' database with --db PATH or --db postgresql://..."


async def open_app(target: Any, args: argparse.Namespace, stack: AsyncExitStack) -> Gated:
    config = {"configurable": {**args.config, "thread_id": args.thread or ""}}
    if args.db is None:
        graph = await targets.built(target, args.app, None, config, stack)
        if not isinstance(graph, Gated):
            raise BadInput(f"{args.app} is not what gated() returns. {_NAME_THE_DATABASE}")
        if isinstance(graph.checkpointer, InMemorySaver):
            raise BadInput(f"{args.app} keeps its runs in memory. {_NAME_THE_DATABASE}")
        if args.graph_name or args.is_async:
            raise BadInput("--graph-name and --async apply only with --db")
        return graph

    is_async = args.is_async or targets.is_async_factory(target)
    saver = await _saver(args, is_async, stack)
    graph, options = await targets.built(target, args.app, saver, config, stack), {}
    if isinstance(graph, Gated):
        is_async |= hasattr(graph.checkpointer, "loop")
        options, graph = dict(graph.gate_options), graph.ungated()
    if not hasattr(saver, "loop") and (is_async or _has_async_code(graph)):
        saver = await _saver(args, True, stack)
    if args.graph_name:
        options["name"] = args.graph_name
    return gated(graph.copy({"checkpointer": saver}), **options)


async def _saver(args: argparse.Namespace, is_async: bool, stack: AsyncExitStack) -> Any:
    kind, where = "postgres", args.db
    if not POSTGRES.match(where):
        kind, where = "sqlite", where.removeprefix("sqlite:///")
        if "://" in where:
            raise BadInput("--db takes a SQLite file, or a URL that starts with postgresql://")
        # SQLite would make an empty one, in which all would seem well.
        if args.command != "setup" and not Path(where).is_file():
            raise BadInput(f"there is no database {where}")
        create_privately(where)
    try:
        module = import_module(f"langgraph.checkpoint.{kind}{'.aio' if is_async else ''}")
    except ImportError as error:
        raise BadInput(f"--db needs resumegate[{kind}] to be installed: {error}") from None
    saver_class = getattr(module, f"{'Async' if is_async else ''}{kind.title()}Saver")
    opening = saver_class.from_conn_string(where)
    return await stack.enter_async_context(opening) if is_async else stack.enter_context(opening)


def _has_async_code(graph: Any) -> bool:
    """Whether a node or a tool has no sync form."""
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        for node in getattr(each, "nodes", {}).values():
            for code in (node.bound, *getattr(node.bound, "tools_by_name", {}).values()):
                absent = None if isinstance(code, RunnableLambda) else True
                if getattr(code, "func", absent) is None:
                    return True
    return False
