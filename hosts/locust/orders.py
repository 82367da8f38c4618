"""Sends one plan of orders, open-loop: each goes at its instant, whatever became of the last.

An order starts a run and answers each question. Only a Locust process imports this.
"""

import gc
import itertools
import pkgutil
import time
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import gevent
from gevent.event import Event
from gevent.lock import Semaphore
from gevent.pool import Group
from gevent.queue import Queue
from locust.contrib.fasthttp import FastHttpSession

from resumebench.hosts.remote.wire import Message

LONGEST_ERROR = 200
KINDS_OF_ERROR = 20
_TICK_S = 1
_TIMES = ("late_us", "answered_us", "approval_us", "service_us", "thought_us")
_COLUMNS = ("stage", *_TIMES, "answered", "notes")


@dataclass
class Order:
    run: str
    due_us: int  # this and the other instants count from the plan's start
    twice: bool
    stage: str = "unsent"  # then "sent", "parked" and "answered"
    late_us: int | None = None  # the generator's own delay in noticing that it was due
    queued: bool = False  # it had to wait for one of the orders in flight to end
    answered_us: int | None = None
    approval_us: int | None = None  # the approval's request alone, as the client saw it
    service_us: int = 0  # spent inside the program, as far as it says
    thought_us: int = 0  # by the approver, between a question and its answer
    # For whoever goes on with the run:
    answered: list[str] = field(default_factory=list)  # questions
    notes: dict[str, Any] = field(default_factory=dict)


class _Refused(Exception):
    reply_status = "refused"


class _WorkersClient:
    """Of the HTTP service that scenarios/cost/service.py puts around a program in workers."""

    def __init__(self, user: Any, plan: Message) -> None:
        limit_s = plan["end_us"] / 1e6 + 60  # the plan's end comes first
        self._sessions = [
            FastHttpSession(
                f"http://{address}:{port}",
                user.environment.events.request,
                user,
                concurrency=2 * plan["in_flight"],
                max_retries=0,
                connection_timeout=limit_s,
                network_timeout=limit_s,
            )
            for address, port in plan["services"]
        ]

    def call(self, method: str, turn: int, run: str, arguments: Any, notes: Any) -> Any:
        """Like a load balancer, pass over a worker that does not listen. Nothing that may have
        arrived is sent again."""
        for step in range(count := len(self._sessions)):
            session = self._sessions[(turn + step) % count]
            response = session.post(f"/orders/{run}/{method}", name=method, json=list(arguments))
            if not isinstance(getattr(response, "error", None), ConnectionRefusedError):
                break
        if response.status_code == 200:
            return SimpleNamespace(**response.json())
        if not response.status_code:
            raise ConnectionError(f"no reply ({type(response.error).__name__})")
        raise (_Refused if response.status_code == 409 else RuntimeError)(response.json()["error"])

    def close(self) -> None:
        for session in self._sessions:
            session.client.close()


class Sender:
    def __init__(self, user: Any, plan: Message) -> None:
        self._start_ns, self._end_us = plan["start_ns"], plan["end_us"]
        self._answers, self._linger_s = plan["answers"], plan.get("linger_s", 0)
        self._orders = [Order(*order) for order in plan["orders"]]
        self._think_s, self._tell = plan["think_s"], user.tell
        self._places = Semaphore(plan["in_flight"])
        self._begun, self._greenlets, self._ended = Group(), Group(), Event()
        self._noticed = self._over = 0  # orders
        self._took_us: list[int] = []  # of those answered since the last tick
        self._errors: Counter[str] = Counter()
        self._refusals = self._sent_twice = 0
        self._turns = itertools.count()
        maker, arguments = plan.get("client", ("", ()))
        self._client = (
            pkgutil.resolve_name(maker)(*arguments) if maker else _WorkersClient(user, plan)
        )

    def send(self) -> Message:
        """Returns once every order is over or the time is up, with what became of each."""
        gc.freeze()  # or a collection would go through all of Locust, and make orders late
        self._sleep_until(0)
        began_s, cpu_s = time.monotonic(), time.process_time()
        due = Queue()
        self._greenlets.spawn(self._keep_time, due)
        self._greenlets.spawn(self._tick)
        feeder = self._greenlets.spawn(self._feed, due)
        feeder.join(max(0, self._end_us - self._now_us()) / 1e6)
        cpu_share = (time.process_time() - cpu_s) / (time.monotonic() - began_s)
        report = {
            "orders": {name: [getattr(order, name) for order in self._orders] for name in _COLUMNS},
            "queued": sum(order.queued for order in self._orders),
            "sent_twice": self._sent_twice,
            "refusals": self._refusals,
            "errors": dict(self._errors.most_common(KINDS_OF_ERROR)),
            "cpu_share": cpu_share,
        }
        if self._linger_s:  # or whoever tidies up would repeat what is under way
            feeder.kill()
            self._ended.set()
            self._begun.join(self._linger_s)
        # All at once, so that no order moves on from the stage just reported.
        gevent.killall([*self._greenlets, *self._begun])
        self._client.close()
        gc.unfreeze()
        return report

    def _keep_time(self, due: Any) -> None:
        for order in self._orders:
            self._sleep_until(order.due_us)
            order.late_us = max(0, self._now_us() - order.due_us)
            order.queued = due.qsize() >= self._places.counter
            self._noticed += 1
            due.put(order)
        due.put(StopIteration)

    def _tick(self) -> None:
        since_us, noticed = 0, 0
        while True:
            gevent.sleep(_TICK_S)
            took_us, self._took_us, now_us = self._took_us, [], self._now_us()
            per_s = 1e6 / (now_us - since_us)
            tick = {
                "due_per_s": (self._noticed - noticed) * per_s,
                "answered_per_s": len(took_us) * per_s,
                "took_us": took_us,
                "open": self._noticed - self._over,
                "errors": self._errors.total(),
            }
            since_us, noticed = now_us, self._noticed
            self._tell("tick", tick)

    def _feed(self, due: Any) -> None:
        for order in due:
            self._places.acquire()
            self._begun.spawn(self._in_its_place, order)
        self._begun.join()

    def _in_its_place(self, order: Order) -> None:
        try:
            self._place(order)
        finally:
            self._over += 1
            self._places.release()

    def _think(self, order: Order) -> bool:
        """Whether the load is still on afterwards. Meanwhile the order is not in flight."""
        self._places.release()
        began_us = self._now_us()
        self._ended.wait(self._think_s)
        # A generator that wakes late has kept the answer waiting, which is no thinking.
        order.thought_us += min(self._now_us() - began_us, int(self._think_s * 1e6))
        self._places.acquire()
        return not self._ended.is_set()

    def _place(self, order: Order) -> None:
        order.stage, turn = "sent", next(self._turns)
        if not (state := self._call(order, "start", turn)):
            return
        if not state.questions:
            self._errors[f"the run did not park: it is {state.status}"] += 1
            return
        order.stage = "parked"
        self._sent_twice += order.twice
        for answer in self._answers:
            if self._think_s and not self._think(order):
                return
            order.answered.append(question := state.questions[0])
            # Each answer goes to the next worker, and its twin to the one after that.
            turn += 1
            twin = order.twice and self._greenlets.spawn(
                self._call, order, "answer", turn + 1, question, answer
            )
            replies = [self._call(order, "answer", turn, question, answer), twin and twin.get()]
            state = next((reply for reply in replies if reply and reply.questions), None)
            if order.stage == "answered" or not state:
                return

    def _call(self, order: Order, method: str, turn: int, *arguments: Any) -> Any:
        sent_us = self._now_us()
        try:
            state = self._client.call(method, turn, order.run, arguments, order.notes)
        except Exception as error:
            if method == "answer" and getattr(error, "reply_status", "") == "refused":
                self._refusals += 1
            else:
                self._errors[str(error).replace(order.run, "RUN")[:LONGEST_ERROR]] += 1
            return None
        if order.stage != "answered":
            took_us = (now_us := self._now_us()) - sent_us
            order.service_us += getattr(state, "service_us", took_us)
            if method == "answer" and state.status == "finished":
                order.stage, order.answered_us, order.approval_us = "answered", now_us, took_us
                self._took_us.append(now_us - order.due_us - order.thought_us)
        return state

    def _now_us(self) -> int:
        return int(time.monotonic_ns() - self._start_ns) // 1000

    def _sleep_until(self, instant_us: int) -> None:
        # gevent's timers count from the loop's last look at the clock, and may fire early.
        while (early_us := instant_us - self._now_us()) > 0:
            gevent.sleep(early_us / 1e6)
