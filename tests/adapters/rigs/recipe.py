"""Runs a recipe as it stands, with a scripted `model`: recipe.py SUBJECT FILE.

Then the model fails just after a refund, and in a third chat the refund's own reply is lost. Each
time a sweep must finish the run, and the model be told what it was told the first time.
"""

import asyncio
import importlib
import inspect
import runpy
import sys
import uuid

framework = importlib.import_module(f"rig_{sys.argv[1].replace('-', '_')}")
outages, lost_replies, replies = [], [], []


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


def refunding(*words):
    """Stands in for `print`, which is all that a recipe's tool does."""
    print(*words)
    if lost_replies:
        raise lost_replies.pop()


recipe = runpy.run_path(sys.argv[2], {"model": framework.scripted(decide), "print": refunding})
approvals = recipe["approvals"]
for chat, failures in (("chat-18", outages), ("chat-19", lost_replies)):
    question = call(recipe["ask"], chat, "Refund.")
    call(recipe["approve"], chat, "no such question", True)
    failures.append(TimeoutError("no reply"))
    try:
        call(recipe["approve"], chat, question, True)
    except Exception:
        print(approvals.status(chat).state)
    for doubt in approvals.status(chat).doubts:
        approvals.resolve(chat, doubt.key, "refunded")
    assert approvals.sweep(lambda *answer: call(recipe["approve"], *answer)) == {}
assert replies == replies[:1] * 3, replies
