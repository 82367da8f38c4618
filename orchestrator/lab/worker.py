"""The orchestrator's handle on a worker. Whatever passes through it is recorded in its trial."""

import copy
import itertools
import time
from collections.abc import Sequence
from typing import Any

from resumebench.analysis.history import Mark
from resumebench.hosts.connection import Process
from resumebench.hosts.remote.wire import Message
from resumebench.hosts.remote.worker.stepping import REST
from resumebench.orchestrator.lab.calls import Pause, Pending
from resumebench.orchestrator.lab.trial import Ledger, Trial

_NOTICE_S = 0.3
_LONGEST_WORK_S = 10  # for a program that never rests

_call_ids = itertools.count()


class Worker:
    def __init__(self, process: Process, ledger: Ledger, listens: bool = True) -> None:
        self.process = process
        self.host = process.connection.host.name
        self.methods: frozenset[str] = frozenset()  # what its subject offers
        self.pending: dict[int, Pending] = {}
        self.sent: set[int] = set()  # the calls of this trial
        self.retired = False
        self.warmed = False  # by waves that are not timed, where a kind runs those
        self._ledger = ledger
        self.assign(None)
        if listens:
            process.on_event = self.receive

    def assign(
        self, trial: Trial | None, name: str = "", node_ms: float = 0, timeout_s: float = 60
    ) -> None:
        self.trial = trial
        self.sent.clear()
        self.name = name or self.process.name  # as the history calls it
        self.role = name.rstrip("0123456789 ")
        self.node_ms = node_ms
        self.timeout_s = timeout_s
        self.traced = False  # whether the points that it passes are recorded

    def in_role(self, role: str) -> "Worker":
        """A second handle on the same process, whose calls are recorded in another role."""
        twin = copy.copy(self)
        twin.role = role
        return twin

    def start(self, run: str, **how: Any) -> Pending:
        return self.call("start", run=run, **how)

    def resume(self, run: str, question: str | None, answer: Any, **how: Any) -> Pending:
        return self.call("resume", run=run, question=question, answer=answer, **how)

    def recover(self, run: str, **how: Any) -> Pending:
        return self.call("recover", run=run, **how)

    def inspect(self, run: str, **how: Any) -> Pending:
        return self.call("inspect", run=run, **how)

    def call(
        self,
        method: str,
        *,
        at_ns: int | None = None,
        role: str | None = None,
        pauses: Sequence[Pause] = (),
        stepwise: str | None = None,
        **args: Any,
    ) -> Pending:
        """Send a call, to begin at once or at an instant of the orchestrator's clock. It stops at
        its `pauses`, and at every point that begins with `stepwise`."""
        given = {name: value for name, value in args.items() if name != "run"}
        asked = {"role": role or self.role, "run": args.get("run", ""), "args": given}
        pending = self._open(method, asked, at_ns, self.trial)
        if self.trial:
            self.sent.add(pending.id)
        script: dict[str, Any] = {"node_ms": self.node_ms, "trace": self.traced}
        if pauses or stepwise is not None:
            for pause in pauses:
                pause.call, pending.pauses[pause.point] = pending, pause
            script |= {"trace": True, "pauses": list(pending.pauses), "steps": stepwise}
            script["settling"] = [pause.point for pause in pauses if pause.settle]
            script["expected"] = [pause.point for pause in pauses if pause.expected]
        timing = {"at_ns": self.process.connection.clock.to_host(at_ns)} if at_ns else {}
        return self._send(pending, args=args, script=script, **timing)

    def rest(self, at_most_s: float) -> Pending:
        """Ends once no thread of the worker is at work. It is no part of the history."""
        return self._send(self._open(REST, {}, None, None), args={"at_most_s": at_most_s})

    def await_rest(self) -> None:
        self.rest(_LONGEST_WORK_S).ends_within(_LONGEST_WORK_S + 1)

    def let_notice(self) -> None:
        """Give its program the time to act on a signal or a hang-up, also by a timer."""
        self.await_rest()
        time.sleep(_NOTICE_S)
        self.await_rest()

    def retire(self) -> None:
        """It may die from now on, and is ended with its trial instead of being kept warm."""
        self.retired = True

    def abandon_calls(self, status: str, why: str) -> None:
        while self.pending:
            try:
                _, pending = self.pending.popitem()
            except KeyError:  # another thread took the last one
                return
            pending.end(status, time.monotonic_ns(), error=why)

    def receive(self, event: Message) -> None:
        pending = self.pending.get(event.get("call", -1))
        clock = self.process.connection.clock
        match event["event"]:
            case "reply" if self.pending.pop(event["call"], None) and pending:
                pending.answered(event)
            case "emission":
                mishap = self._take_emission(event, clock.from_host(event["at_ns"]))
                self.process.send({"ack": event["ack"], "fail": mishap})
            case "point":
                self._take_point(event, clock.from_host(event["at_ns"]), pending)
            case "tally":
                before = self.trial.tally(event["run"], event["name"]) if self.trial else 0
                self.process.send({"ack": event["ack"], "before": before})
            case "claim":
                granted = self._ledger.claim(event["name"], self.process)
                self.process.send({"ack": event["ack"], "granted": granted})
            case "let go":
                self._ledger.let_go(event["name"], event["for_good"])
                self.process.send({"ack": event["ack"]})
            case "began" if pending:
                pending.began_ns = clock.from_host(event["at_ns"])
            case "exit":
                self.abandon_calls("died", self.process.how_it_ended())

    def _open(
        self, method: str, asked: dict[str, Any], at_ns: int | None, trial: Trial | None
    ) -> Pending:
        asked |= {"id": next(_call_ids), "worker": self.name, "host": self.host, "method": method}
        pending = self.pending[asked["id"]] = Pending(self, asked, at_ns, trial)
        return pending

    def _send(self, pending: Pending, **message: Any) -> Pending:
        self.process.send({"call": pending.id, "method": pending.method, **message})
        if self.process.ended:
            self.abandon_calls("died", self.process.how_it_ended())
        return pending

    def _take_emission(self, event: Message, at_ns: int) -> str:
        fields = event["emission"]
        names = {name: str(fields[name]) for name in ("run", "branch", "step", "item")}
        if trial := self._ledger.open_runs.get(names["run"]):
            origin = {"worker": self.name, "host": self.host, "call": event["call"]}
            key = None if fields["key"] is None else str(fields["key"])
            return trial.take_emission(at_ns, **names, **origin, answer=fields["answer"], key=key)
        self._ledger.strays.append(f'{names["step"]} of run "{names["run"]}"')
        return ""

    def _take_point(self, event: Message, at_ns: int, pending: Pending | None) -> None:
        if trial := self.trial:
            since_ns = at_ns - trial.began_ns
            trial.marks.append(
                Mark(name=event["name"], worker=self.name, call=event["call"], at_ns=since_ns)
            )
        if pending:
            pending.came_to(event["name"], event.get("pid"), event.get("ack"))
        elif "ack" in event:  # its call is over, so nobody will release it
            self.process.send({"ack": event["ack"]})
