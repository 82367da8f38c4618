"""One agent behind the gate, in whichever framework `framework` is the rig of.

Each rig has the layers that its framework's users add, which retry a tool or hide its errors. Its
`resume` always begins from the parked state, as a worker does whose predecessor saved nothing.
"""

import asyncio
import contextlib
import importlib
import sys
import uuid

from resumegate import Approvals, InDoubt, current_call

framework = importlib.import_module(f"rig_{sys.argv[1].replace('-', '_')}")
HANG_S = 240
failing_commits = []
"""The names of the gate's next commits that are to fail."""


class StoreIsAway(Exception):
    pass


def _around_store(name):
    if name in failing_commits:
        failing_commits.remove(name)
        raise StoreIsAway(name)
    return contextlib.nullcontext()


approvals = Approvals("approvals.db", wait_s=5, around_store=_around_store)


class Declined(Exception):
    pass


class Case:
    """`endings` say what the tool does after paying, in turn: an error to raise, or a result.

    `source` says where the agent has the tool from. It is its "own", appears "later", is a
    "subagent"'s or an "mcp" server's, or "asks itself". A "hosted" one is the provider's.
    `turns` are what the model proposes, each when the last has its results.
    """

    opened = []

    def __init__(
        self,
        streams,
        *endings,
        source="own",
        asks=True,
        turns=([{"cents": 250}],),
        call_id=None,
        model_errors=0,
        timeout_s=None,
        names=(),
        **options,
    ):
        self.run, self.streams, self.endings = uuid.uuid4().hex, streams, list(endings)
        self.source, self.asks, self.turns, self.call_id = source, asks, turns, call_id
        self.model_errors, self.timeout_s = model_errors, timeout_s
        self.names, self.options = names, options
        self.keys, self.paid, self.told, self.questions = [], [], [], []
        self.url = self.rig = None
        self.hangs, self.is_hanging = bool(timeout_s), asyncio.Event()

        def refund(cents: int):
            """Refund an order."""
            return self.pay(cents, current_call() and current_call().key)

        async def arefund(cents: int):
            """Refund an order."""
            result = refund(cents)
            if self.hangs:
                self.is_hanging.set()
                await asyncio.sleep(HANG_S)
            return result

        arefund.__name__ = arefund.__qualname__ = "refund"
        self.tool = arefund if streams else refund

    def pay(self, cents, key=None):
        self.keys.append(key or (current_call() and current_call().key))
        self.paid.append(cents)
        ending = self.endings.pop(0) if self.endings else "refunded"
        if isinstance(ending, Exception):
            raise ending
        return ending

    async def deploy(self, name):
        """A new release of the agent, whose tool has this name, parks on the same request."""
        self.tool.__name__ = self.tool.__qualname__ = name
        self.rig, self.options = None, {option: [name] for option in self.options}
        self.questions = await (await self.open()).start()

    def guarding(self, adapter, *agent):
        return adapter(*agent, approvals, self.names, **self.options)

    def decide(self, told):
        """The model: from the results that it has been told, the calls that it proposes."""
        due = 0
        for turn in self.turns:
            if len(told) <= due:
                return [
                    (self.call_id or _new_id(), self.tool.__name__, dict(args)) for args in turn
                ]
            due += len(turn)
        self.told.append(told)
        if len(self.told) <= self.model_errors:
            raise RuntimeError("the model is down")
        return []

    def delegating(self, name, arguments):
        """The model of the agent that has a subagent."""
        return lambda told: [] if told else [(_new_id(), name, arguments)]

    async def open(self):
        if not self.rig:
            self.rig = framework.Rig(self)
            self.opened.append(self.rig)
            await self.rig.open()
        return self.rig

    async def start(self):
        """Sends a message, in its block."""
        async with approvals.turn(self.run):
            self.questions = await (await self.open()).start()

    async def answer(self, said=True, *, given=None, edit=None, **more):
        """The gate is told `said`, and the framework is given that too, unless `given` differs."""
        first, *others = self.questions
        answer = dict.fromkeys(self.questions, said) if others else said
        async with approvals.answer(self.run, first, answer, **more):
            asked = await self.rig.resume(said is True if given is None else given, edit)
        self.questions = asked or self.questions

    async def send(self, *said, **more):
        """Returns the error, if there is one. It parks the run first if that has a question."""
        try:
            if not self.questions:
                await self.start()
                assert bool(self.questions) == self.asks, self.questions
            if self.asks:
                await self.answer(*said, **more)
        except Exception as error:
            return error
        return None

    async def succeeds(self, *said, **more):
        if error := await self.send(*said, **more):
            raise error
        assert self.run not in approvals.stalled(), approvals.status(self.run)

    async def fails(self, kind, *said, **more):
        if not isinstance(error := await self.send(*said, **more), kind):
            about = f"{error!r}, paid {self.paid}, told {self.told}"
            raise AssertionError(f"no {kind.__name__}: {about}") from error
        return error

    async def is_held(self):
        await self.fails(InDoubt)
        [doubt] = approvals.stalled()[self.run].doubts
        assert (doubt.once, doubt.details, doubt.key) == ("refund", {"cents": 250}, self.keys[0])
        return doubt.key

    def pending(self):
        return {e.ticket: e.value for e in approvals.pending(10_000) if e.thread_id == self.run}


def _new_id():
    return f"call_{uuid.uuid4().hex}"
