"""Sends a plan of orders to a user's service. An order starts a run and answers each question."""

import pkgutil
from collections import defaultdict
from typing import Any

from resumebench.hosts.locust.orders import LONGEST_ERROR, Order, Sender
from resumebench.hosts.remote.wire import Message


class ServiceSender(Sender):
    def __init__(self, user: Any, plan: Message) -> None:
        super().__init__(user, {**plan, "services": []})
        maker, arguments = plan["customer"]
        self._customer = pkgutil.resolve_name(maker)(**arguments)
        self._answers, self._patience_s = plan["answers"], plan["patience_s"]
        # By run: what whoever goes on with it needs to know.
        self._notes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._answered: defaultdict[str, list[str]] = defaultdict(list)

    def send(self) -> Message:
        report = super().send()
        self._customer.close()
        runs = [order.run for order in self._orders]
        left = [{"notes": self._notes[run], "answered": self._answered[run]} for run in runs]
        return {**report, "left": left}

    def _stop(self) -> None:
        """Orders in flight may end, or whoever tidies up would repeat what is under way."""
        self._feeder.kill()
        self._in_flight.join(self._patience_s)
        super()._stop()

    def _place(self, order: Order) -> None:
        order.stage, turn, began_us = "sent", next(self._turns), self._now_us()
        if not (state := self._call("start", turn, order.run)):
            return
        if not state.questions:
            self._errors[f"the run did not park: it is {state.status}"] += 1
            return
        order.stage = "parked"
        self._sent_twice += order.twice
        for answer in self._answers:
            asked = (order, began_us, state.questions[0], answer)
            self._answered[order.run].append(state.questions[0])
            # Each answer goes to the next replica, and its twin to the one after that.
            turn += 1
            twin = order.twice and self._greenlets.spawn(self._answer, turn + 1, *asked)
            replies = [self._answer(turn, *asked), twin and twin.get()]
            state = next((reply for reply in replies if reply and reply.questions), None)
            if order.stage == "answered" or not state:
                return

    def _answer(self, turn: int, order: Order, began_us: int, question: str, answer: Any) -> Any:
        sent_us = self._now_us()
        state = self._call("answer", turn, order.run, question, answer)
        if state and state.status == "finished" and order.stage != "answered":
            order.stage, order.answered_us = "answered", (now_us := self._now_us())
            order.approval_us, order.service_us = now_us - sent_us, now_us - began_us
        return state

    def _call(self, method: str, turn: int, run: str, *arguments: Any) -> Any:
        try:
            return self._customer.call(method, turn, run, arguments, self._notes[run])
        except Exception as error:
            if method == "answer" and getattr(error, "reply_status", "") == "refused":
                self._refusals += 1
            else:
                self._errors[str(error).replace(run, "RUN")[:LONGEST_ERROR]] += 1
            return None
