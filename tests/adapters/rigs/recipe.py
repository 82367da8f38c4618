"""Runs a recipe as it stands, with a scripted `model`: recipe.py SUBJECT FILE.

Then, each in a chat of its own, the model fails just after a refund, the framework's store does,
and the refund's own reply is lost. Each time a sweep must finish the run, and the model be told
what it was told the first time. Last come a no, and a chat that was parked without the gate.
"""

import asyncio
import functools
import importlib
import inspect
import runpy
import sqlite3
import sys
import uuid

from resumegate import UnknownTicket

framework = importlib.import_module(f"rig_{sys.argv[1].replace('-', '_')}")
paid, replies, faults = [], [], set()


def decide(told):
    if not told:
        return [(f"call_{uuid.uuid4().hex}", "refund", {"cents": 250})]
    if "model" in faults:
        raise TimeoutError("the model is down")
    replies.append(told)
    return []


def refunding(*words):
    """Stands in for `print`, which is all that a recipe's tool does."""
    print(*words)
    paid.append(words)
    if "reply" in faults:
        raise TimeoutError("no reply")


def failing(save):
    def check():
        if "store" in faults and paid:
            raise OSError("the store is away")

    def saving(*args, **more):
        check()
        return save(*args, **more)

    async def asaving(*args, **more):
        check()
        return await save(*args, **more)

    return functools.wraps(save)(asaving if inspect.iscoroutinefunction(save) else saving)


def call(name, *args):
    reply = recipe[name](*args)
    return asyncio.run(reply) if inspect.iscoroutine(reply) else reply


def error_of(name, *args):
    try:
        call(name, *args)
    except Exception as error:
        return error
    return None


for owner, method in framework.SAVES:
    setattr(owner, method, failing(getattr(owner, method)))
recipe = runpy.run_path(sys.argv[2], {"model": framework.scripted(decide), "print": refunding})
approvals = recipe["approvals"]
assert paid == [("refunding", 250), ("refused",)], paid

for fault, state in (("model", "interrupted"), ("store", "interrupted"), ("reply", "in_doubt")):
    chat, paid[:] = f"chat-{fault}", []
    question = call("ask", chat, "Refund.")
    assert isinstance(error_of("approve", chat, "no such question", True), UnknownTicket)
    faults.add(fault)
    assert error_of("approve", chat, question, True), fault
    faults.clear()
    status = approvals.status(chat)
    assert status.state == state, (fault, status)
    for doubt in status.doubts:
        approvals.resolve(chat, doubt.key, "refunded")
    before = len(replies)
    assert approvals.sweep(functools.partial(call, "approve")) == {}, fault
    assert len(paid) == 1 and replies[before:] == replies[:1], (fault, paid, replies)
    assert approvals.status(chat).state == "finished", fault

paid.clear()
call("approve", "chat-no", call("ask", "chat-no", "Refund."), False)
assert (paid, approvals.status("chat-no").state) == ([], "finished")

question = call("ask", "chat-old", "Refund.")
with sqlite3.connect("approvals.db") as store:  # The gate has never heard of it.
    store.execute("DELETE FROM resumegate_approvals_questions")
assert '"Questions" in CHANGELOG.md' in str(error_of("approve", "chat-old", question, True))
approvals.ask("chat-old", question, "Refund 250 cents?", permits=("refund", {"cents": 250}))
call("approve", "chat-old", question, True)
assert (len(paid), approvals.status("chat-old").state) == (1, "finished")
