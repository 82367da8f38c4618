"""Runs a recipe as it stands, with a scripted `model`: recipe.py SUBJECT FILE.

Then, on a second chat, the model fails just after the refund, and a sweep must finish the run.
"""

import asyncio
import importlib
import inspect
import runpy
import sys
import uuid

framework = importlib.import_module(f"rig_{sys.argv[1].replace('-', '_')}")
outages, replies = [], []


def decide(told):
    if not told:
        return [(f"call_{uuid.uuid4().hex}", "refund", {"cents": 250})]
    if outages:
        raise outages.pop()
    replies.append(told)
    return []


def call(function, *args):
    reply = function(*args)
    return asyncio.run(reply) if inspect.iscoroutine(reply) else reply


recipe = runpy.run_path(sys.argv[2], {"model": framework.scripted(decide)})
approvals, question = recipe["approvals"], call(recipe["ask"], "chat-18", "Refund.")
call(recipe["approve"], "chat-18", "no such question", True)
outages.append(RuntimeError("the model is down"))
try:
    call(recipe["approve"], "chat-18", question, True)
except Exception:
    print(approvals.status("chat-18").state)
assert approvals.sweep(lambda *answer: call(recipe["approve"], *answer)) == {}
assert len(replies) == 2, replies
assert replies[0] == replies[1], replies
