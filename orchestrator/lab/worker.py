"""The orchestrator's handle on a worker. Whatever passes through it is recorded in its trial."""

import copy
import itertools
import time
from typing import Any

from resumebench.analysis.history import Mark
from resumebench.hosts.connection import Process
from resumebench.hosts.remote.wire import Message
from resumebench.hosts.remote.worker.stepping import REST
from resumebench.orchestrator.lab.calls import Hold, Pending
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
        self._holds: list[Hold] = []
        self._steps: str | None = None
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
        twin.role, twin._holds = role, []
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
        self, method: str, *, at_ns: int | None = None, role: str | None = None, **args: Any
    ) -> Pending:
        """Send a call, to begin at once or at an instant of the orchestrator's clock."""
        asked: dict[str, Any] = {
            "id": next(_call_ids),
            "worker": self.name,
            "host": self.host,
            "method": method,
            "role": role or self.role,
            "run": args.get("run", ""),
            "args": {name: value for name, value in args.items() if name != "run"},
        }
        pending = self.pending[asked["id"]] = Pending(self, asked, at_ns)
        if self.trial:
            self.sent.add(pending.id)
        holds, self._holds = self._holds, []
        for hold in holds:
            hold.call, pending.holds[hold.point] = pending, hold
        script: dict[str, Any] = {"node_ms": self.node_ms, "trace": self.traced}
        if holds:
            script["holds"] = list(pending.holds)
            script["settling"] = [hold.point for hold in holds if hold.settle]
            script["expected"] = [hold.point for hold in holds if hold.expected]
        if self._steps is not None:
            script["steps"], pending.stepwise, self._steps = self._steps, True, None
        message = {"call": pending.id, "method": method, "args": args, "script": script}
        if at_ns:
            message["at_ns"] = self.process.connection.clock.to_host(at_ns)
        self.process.send(message)
        if self.process.ended:
            self.abandon_calls("died", self.process.how_it_ended())
        return pending

    def hold(self, point: str, *, settle: bool = False, expected: bool = False) -> Hold:
        """Have the next call stop at `point`. A second passing is named "POINT #2". With `settle`,
        the point counts as reached once the worker's other threads have done all they can. The
        call waits for a point that is `expected`, even if its reply has come."""
        self.traced = True
        self._holds.append(hold := Hold(point, settle, expected))
        return hold

    def hold_every(self, beginning: str = "") -> None:
        """Have the next call stop at every point that begins so. Each joins its `holds`."""
        self.traced, self._steps = True, beginning

    def rest(self, at_most_s: float) -> Pending:
        """Ends once no thread of the worker is at work. It is no part of the history."""
        asked = {"id": next(_call_ids), "worker": self.name, "host": self.host, "method": REST}
        pending = Pending(self, asked, None, recorded=False)
        self.pending[pending.id] = pending
        self.process.send({"call": pending.id, "method": REST, "args": {"at_most_s": at_most_s}})
        if self.process.ended:
            self.abandon_calls("died", self.process.how_it_ended())
        return pending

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
                self._take_emission(event, clock.from_host(event["at_ns"]))
                self.process.send({"ack": event["ack"]})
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

    def _take_emission(self, event: Message, at_ns: int) -> None:
        fields = event["emission"]
        names = {name: str(fields[name]) for name in ("run", "branch", "step", "item")}
        if trial := self._ledger.open_runs.get(names["run"]):
            origin = {"worker": self.name, "host": self.host, "call": event["call"]}
            key = None if fields["key"] is None else str(fields["key"])
            trial.take_emission(at_ns, **names, **origin, answer=fields["answer"], key=key)
        else:
            self._ledger.strays.append(f'{names["step"]} of run "{names["run"]}"')

    def _take_point(self, event: Message, at_ns: int, pending: Pending | None) -> None:
        if trial := self.trial:
            since_ns = at_ns - trial.began_ns
            trial.marks.append(
                Mark(name=event["name"], worker=self.name, call=event["call"], at_ns=since_ns)
            )
        if pending and pending.stepwise and "ack" in event:
            pending.take_step(event["name"], event["pid"], event["ack"])
        elif pending and (hold := pending.holds.get(event["name"])):
            hold.pid, hold.ack = event["pid"], event["ack"]
            if hold.waived:
                hold.release()
        elif "ack" in event:  # its call is over, so nobody will release it
            self.process.send({"ack": event["ack"]})
        if pending:
            pending.points.add(event["name"])
            pending.notify()
