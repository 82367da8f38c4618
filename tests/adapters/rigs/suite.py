"""Runs every behaviour on one framework, in its environment: suite.py SUBJECT [PART OF A NAME]."""

import asyncio
import inspect
import json
import os
import sys
import traceback
from pathlib import Path

import of_answers
import of_errors
import of_mcp
import of_tools
from case import HANG_S, Case, framework


async def tried(behaviour, *args):
    try:
        try:
            await behaviour(*args)
        finally:
            while Case.opened:
                await Case.opened.pop().close()
    except BaseException:
        return traceback.format_exc()[-2500:]
    return None


async def main():
    found = {}
    for module in (of_answers, of_errors, of_tools, of_mcp, framework):
        for name, behaviour in vars(module).items():
            if not name.startswith("test_") or "".join(sys.argv[2:]) not in name:
                continue
            more = [Case] if "Case" in inspect.signature(behaviour).parameters else []
            ways = False, True
            if hasattr(framework, "QUICK") and not (os.environ.get("WHOLE") or sys.argv[2:]):
                is_quick = module is framework or any(part in name for part in framework.QUICK)
                ways = [True] * is_quick
            for streams in ways:
                label = f"{name}, {'streaming an async' if streams else 'a sync'} tool"
                found[label] = await asyncio.wait_for(tried(behaviour, streams, *more), HANG_S / 2)
    Path("found.json").write_text(json.dumps(found))


asyncio.run(main())
