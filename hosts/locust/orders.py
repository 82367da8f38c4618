"""Sends one plan of orders, open-loop: each goes at its instant, whatever became of the last.

An order parks a run and then approves it. Only a Locust process imports this.
"""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gevent
from gevent.pool import Group, Pool
from gevent.queue import Queue
from locust.contrib.fasthttp import FastHttpSession

from resumebench.hosts.remote.wire import Message

LONGEST_ERROR = 200
_KINDS_OF_ERROR = 20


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
    service_us: int = 0  # spent inside the subject, parking and resuming


class Sender:
    def __init__(self, user: Any, plan: Message) -> None:
        self._start_ns, self._end_us = plan["start_ns"], plan["end_us"]
        self._orders = [Order(*order) for order in plan["orders"]]
        self._in_flight = Pool(plan["in_flight"])
        self._greenlets = Group()
        self._errors: Counter[str] = Counter()
        self._refusals = self._sent_twice = 0
        self._turns = itertools.count()
        patience_s = self._end_us / 1e6 + 60  # the plan's end comes first
        self._sessions = [
            FastHttpSession(
                f"http://{address}:{port}",
                user.environment.events.request,
                user,
                concurrency=2 * plan["in_flight"],
                max_retries=0,
                connection_timeout=patience_s,
                network_timeout=patience_s,
            )
            for address, port in plan["services"]
        ]

    def send(self) -> Message:
        """Returns once every order is over or the time is up, with what became of each."""
        self._sleep_until(0)
        began_s, cpu_s = time.monotonic(), time.process_time()
        due = Queue()
        self._greenlets.spawn(self._keep_time, due)
        self._feeder = self._greenlets.spawn(self._feed, due)
        self._feeder.join(max(0, self._end_us - self._now_us()) / 1e6)
        cpu_share = (time.process_time() - cpu_s) / (time.monotonic() - began_s)
        columns = ("stage", "late_us", "answered_us", "approval_us", "service_us")
        report = {
            "orders": {name: [getattr(order, name) for order in self._orders] for name in columns},
            "queued": sum(order.queued for order in self._orders),
            "sent_twice": self._sent_twice,
            "refusals": self._refusals,
            "errors": dict(self._errors.most_common(_KINDS_OF_ERROR)),
            "cpu_share": cpu_share,
        }
        self._stop()
        return report

    def _stop(self) -> None:
        # All at once, so that no order moves on from the stage just reported.
        gevent.killall([*self._greenlets, *self._in_flight])
        for session in self._sessions:
            session.client.close()

    def _keep_time(self, due: Any) -> None:
        for order in self._orders:
            self._sleep_until(order.due_us)
            order.late_us = max(0, self._now_us() - order.due_us)
            order.queued = due.qsize() >= self._in_flight.free_count()
            due.put(order)
        due.put(StopIteration)

    def _feed(self, due: Any) -> None:
        for order in due:
            self._in_flight.spawn(self._place, order)
        self._in_flight.join()

    def _place(self, order: Order) -> None:
        order.stage, turn = "sent", next(self._turns)
        parked = self._post(turn, f"/orders/{order.run}", "park", {})
        if not parked:
            return
        if not parked["questions"]:
            self._errors[f"the run did not park: it is {parked['status']}"] += 1
            return
        order.stage, order.service_us = "parked", parked["service_us"]
        answer = {"question": parked["questions"][0], "answer": True}
        # The approval goes to another worker than the one that parked, and its twin to a third.
        turns = [turn + 1, turn + 2] if order.twice else [turn + 1]
        self._sent_twice += order.twice
        gevent.joinall([self._greenlets.spawn(self._approve, order, n, answer) for n in turns])

    def _approve(self, order: Order, turn: int, answer: Message) -> None:
        sent_us = self._now_us()
        reply = self._post(turn, f"/orders/{order.run}/answer", "approve", answer)
        if reply and order.stage != "answered":
            order.stage, order.answered_us = "answered", self._now_us()
            order.approval_us = order.answered_us - sent_us
            order.service_us += reply["service_us"]

    def _post(self, turn: int, path: str, name: str, body: Message) -> Message | None:
        """Like a load balancer, pass over a worker that does not listen. Nothing that may have
        arrived is sent again."""
        for session in self._from(turn):
            response = session.post(path, name=name, json=body)
            if not isinstance(getattr(response, "error", None), ConnectionRefusedError):
                break
        if response.status_code == 200:
            reply: Message = response.json()
            return reply
        if response.status_code == 409:
            self._refusals += 1
        elif response.status_code:
            self._errors[response.json()["error"][:LONGEST_ERROR]] += 1
        else:
            self._errors[f"no reply ({type(response.error).__name__})"] += 1
        return None

    def _from(self, turn: int) -> Iterator[Any]:
        count = len(self._sessions)
        return (self._sessions[(turn + step) % count] for step in range(count))

    def _now_us(self) -> int:
        return int(time.monotonic_ns() - self._start_ns) // 1000

    def _sleep_until(self, instant_us: int) -> None:
        # gevent's timers count from the loop's last look at the clock, and may fire early.
        while (early_us := instant_us - self._now_us()) > 0:
            gevent.sleep(early_us / 1e6)
