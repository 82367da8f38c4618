"""One process that serves a case's thread: its release of the code, and its calls to the gate."""

import asyncio
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict

from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.runtime import RunControl

from generated.build import Program, Release, config_of
from generated.database import Database
from generated.faults import Faults
from generated.ledger import Ledger
from generated.steps import OWN_ERRORS, World
from resumegate import AlreadyAnswered, Busy, Refused, UnknownTicket, gated

_EXPECTED = (*OWN_ERRORS, GraphDrained, GraphRecursionError)
_LEASE_S = 3600


class Worker:
    def __init__(self, case, folder, dsn):
        self.case, self.ledger = case, Ledger(folder / "ledger")
        self.faults = Faults(case.faults, self.ledger)
        self.world = World(self.ledger, self.faults)
        self.database = Database(folder, dsn, case.is_async, self.faults.at_store)
        self.config = config_of(self.database.thread_id)
        deploys = self.ledger.of("deploy")
        self._load(Release(**deploys[-1].release) if deploys else Release())

    def _load(self, release):
        self.release = release
        self.program = Program(self.case, release, self.world, self.database.saver)
        safe = self.program.replay_safe()
        self.app = gated(self.program.graph, replay_safe=safe, lease_s=_LEASE_S)

    def deploy(self, release):
        self.ledger.add("deploy", release=asdict(release))
        self._load(release)

    def status(self):
        """No other worker is alive, so a lease can only be a dead one's."""
        status = self.database.call(self.app, "status", self.config)
        if status.state == "running":
            self.database.expire_lease()
            return self.database.call(self.app, "status", self.config)
        return status

    def is_stalled(self):
        return self.database.thread_id in self.database.call(self.app, "stalled")

    def stock_state(self):
        return self.database.call(self.program.graph, "get_state", self.config)

    def send(self, input, answers=()):
        """A client's call. Returns its refusal, if any."""
        with self.calling(answers) as outcome:
            options = {**self.program.call_options, "control": self.faults.control}
            if self.faults.next == "dropped stream":
                self._stream_until_dropped(input, options)
            else:
                self.database.call(self.app, "invoke", input, self._config(), **options)
        return outcome.refusal

    def operate(self, method, *args, **options):
        """An operator's call, who knows nothing of the breakpoints that clients give."""
        with self.calling() as outcome:
            options["control"] = self.faults.control
            self.database.call(self.app, method, self._config(), *args, **options)
        return outcome.refusal

    def race(self, commands):
        """Sends these at the same time."""
        app, arguments = self.app, (self.config,)
        options = self.program.call_options

        async def together():
            calls = (app.ainvoke(command, *arguments, **options) for command in commands)
            return await asyncio.gather(*calls, return_exceptions=True)

        with self.calling():
            if self.case.is_async:
                results = self.database.wait(together())
            else:
                with ThreadPoolExecutor() as pool:
                    calls = [pool.submit(app.invoke, c, *arguments, **options) for c in commands]
                results = [call.exception() for call in calls]
        for command, result in zip(commands, results, strict=True):
            if isinstance(result, Exception):
                self._note(result, command.resume.values())

    def _config(self):
        if self.faults.strikes("recursion limit"):
            return {**self.config, "recursion_limit": 1 + self.case.seed % 2}
        return self.config

    def _stream_until_dropped(self, input, options):
        modes = ["values", "updates", "tasks"][: 1 + self.case.seed % 3]
        options = {**options, "stream_mode": modes, "subgraphs": True}
        stream = self.database.each(self.app, "stream", input, self.config, **options)
        with closing(stream):
            any(self.faults.strikes("dropped stream") for _ in stream)

    @contextmanager
    def calling(self, answers=()):
        """Faults may strike in here. Afterwards no node is at work, so the ledger is complete."""
        outcome = _Outcome()
        self.faults.control = RunControl()
        try:
            yield outcome
        except Exception as error:
            outcome.refusal = error if isinstance(error, Refused) else None
            self._note(error, answers)
        while self.world.at_work:
            self.database.wait(asyncio.sleep(0.001)) if self.case.is_async else time.sleep(0.001)
        self.faults.control = None

    def _note(self, error, answers):
        text = f"{type(error).__name__}: {error}"
        if isinstance(error, Refused):
            # Other refusals can come from a node, after the answer was taken.
            is_final = isinstance(error, (AlreadyAnswered, UnknownTicket, Busy))
            numbers = [answer["number"] for answer in answers if is_final]
            self.ledger.add("refused", error=text, answers=numbers)
        elif isinstance(error, _EXPECTED):
            self.ledger.add("raised", error=text)
        else:
            trace = "".join(traceback.format_exception(error, limit=-6))
            self.ledger.add("finding", kind="error", detail=text, trace=trace)


class _Outcome:
    refusal = None
