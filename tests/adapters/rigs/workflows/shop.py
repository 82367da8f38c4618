"""What the workflow rigs share: a bank, and a plan of questions that any framework can follow."""

import asyncio
import inspect
import json
import sys
import traceback
import uuid
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from resumegate import Approvals, current_call


class Declined(Exception):
    pass


@dataclass
class Stage:
    """A question, and then these calls, whatever its answer was: it is the gate that must refuse.

    A call is a name and its arguments. `named` has the calls that the question names.
    """

    calls: list
    named: list | None = None
    asks: bool = True


def refund(cents=250, order="A"):
    return "refund", {"order": order, "cents": cents}


MAIL = "mail", {"text": "Sorry."}
BY_ORDER = {"identity": lambda args: args["order"]}

LEDGER = Path("ledger").absolute()
_BANK = Path(__file__).parents[4] / "core/tests/middleware/mcp_bank.py"
MCP_BANK = {"command": sys.executable, "args": [str(_BANK), str(LEDGER)]}
"""Its `refund` writes each order and key to the ledger, and then fails for order 2."""


def wait(reply):
    return asyncio.run(asyncio.wait_for(reply, 120)) if inspect.iscoroutine(reply) else reply


def run_cases(names):
    """Those whose names have all the words after the first argument. It writes found.json."""
    found = {}
    for name, case in names.items():
        if name.startswith("test_") and all(word in name for word in sys.argv[2:]):
            try:
                found[name] = wait(case())
            except BaseException:
                found[name] = traceback.format_exc()
    Path("found.json").write_text(json.dumps(found))


@contextmanager
def raises(kind, match=""):
    try:
        yield
    except kind as error:
        assert match in str(error), error
        return
    raise AssertionError(f"no {kind}")


class Shop:
    """A rig's `start` and `resume` follow the stages. The options are those of the refund."""

    adapter = None
    has_blocks = True

    def __init__(self, *stages, swallows=False, **options):
        self.stages, self.swallows, self.options = stages, swallows, options
        self.approvals = Approvals(f"{uuid.uuid4().hex}.db")
        self.made, self.keys, self.told, self.stored = [], [], [], {}
        self.errors, self.result = [], "refunded"
        """`errors` are raised by the next refunds, and `failed_saves` by the next saves."""
        self.failed_saves = []

        def refund(order: str, cents: int):
            """Refund an order."""
            if self.errors and isinstance(self.errors[0], Declined):
                raise self.errors.pop(0)
            self.made.append(cents)
            self.keys.append(current_call().key)
            if self.errors:
                raise self.errors.pop(0)
            return self.result

        def mail(text: str):
            """Send a mail."""
            self.made.append(text)

        self.functions = {"refund": refund, "mail": mail}
        if effect := getattr(self.adapter, "effect", None):
            self.functions = {
                "refund": effect(self.approvals, **options)(refund),
                "mail": effect(self.approvals, needs_approval=False)(mail),
            }

    def use_the_mcp_bank(self):
        """Through the framework's own client."""
        self.functions["refund"] = self.adapter.effect(self.approvals)(self.refund_over_mcp())

    def permits(self, stage):
        return [self.adapter.permit(self.functions[name], **args) for name, args in stage.named]

    def act(self, stage):
        for name, args in stage.calls:
            try:
                self.told.append(self.functions[name](**args))
            except BaseException as error:
                assert isinstance(error, Exception), f"{error!r} has reached the user's code"
                if not (self.swallows or isinstance(error, Declined)):
                    raise
                self.told.append(type(error).__name__)

    def before_a_save(self):
        if self.failed_saves:
            raise self.failed_saves.pop()

    def ask(self, run="run", in_a_turn=True):
        with self.approvals.turn(run) if in_a_turn and self.has_blocks else nullcontext():
            wait(self.start(run))
        return next(iter(self.waiting(run)), None)

    def answer(self, run, question, said):
        with self.approvals.answer(run, question, said):
            if question in self.waiting(run):
                wait(self.resume(run, question, said))
        return next(iter(self.waiting(run)), None)

    def say(self, said, run="run"):
        return self.answer(run, self.waiting(run)[0], said)

    def go_on(self, run="run"):
        assert self.approvals.sweep(self.answer) == {}
