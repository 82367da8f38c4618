"""A worker: a process that holds one subject and calls it at scheduled instants.

The first call is `open`, which opens the subject; every later one is a method of the subject.
At SIGTERM it does what a web server does: it takes no more calls, ends those under way, and exits.
"""

import itertools
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.faults import small_disk
from resumebench.hosts.remote.wire import Channel, Message
from resumebench.hosts.remote.worker.probe import Probe
from resumebench.hosts.remote.worker.stepping import REST

_LONGEST_TEXT = 4000

Opener = Callable[[Any, Probe], Any]


def _trace(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))[-_LONGEST_TEXT:]


def describe_error(error: BaseException) -> Message:
    return {
        "status": getattr(error, "reply_status", "failed"),
        "type": getattr(error, "reply_type", type(error).__name__),
        "message": str(error)[:_LONGEST_TEXT],
        "traceback": "" if hasattr(error, "reply_status") else _trace(error),
    }


class Worker:
    def __init__(self, channel: Channel, opener: Opener) -> None:
        self._channel = channel
        self._opener = opener
        self._probe = Probe(channel)
        self._subject: Any = None
        self._for_main_thread: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._main_thread_busy = threading.Lock()
        self._on_small_disk = False
        self._under_way: set[int] = set()
        self._draining = False

    def serve(self) -> None:
        """Calls run on the main thread, as in a script; those that overlap get a thread each."""
        messages = iter(self._channel)
        if (opening := next(messages, None)) is None:
            return
        if address := opening["args"].get("address"):
            self._on_small_disk = small_disk.holds(address)
            opening["args"]["address"] = small_disk.enter(address)
        self._drain_at_sigterm()
        messages = itertools.chain([opening], messages)
        threading.Thread(target=self._listen, args=[messages], daemon=True).start()
        while True:
            reply = self._perform(call := self._for_main_thread.get())
            self._main_thread_busy.release()
            self._reply(call, reply)

    def _listen(self, messages: Iterator[Message]) -> None:
        try:
            for message in messages:
                if "ack" in message:
                    self._probe.acknowledge(message)
                elif not self._draining:
                    self._take(message)
        finally:
            os._exit(0)

    def _take(self, call: Message) -> None:
        self._under_way.add(call["call"])
        if self._main_thread_busy.acquire(blocking=False):
            self._for_main_thread.put(call)
        else:
            threading.Thread(target=self._answer, args=[call], daemon=True).start()

    def _answer(self, call: Message) -> None:
        self._reply(call, self._perform(call))

    def _reply(self, call: Message, reply: Message) -> None:
        self._channel.send(reply)
        self._under_way.discard(call["call"])
        self._exit_if_drained()

    def _drain_at_sigterm(self) -> None:
        def drain(*_: object) -> None:
            self._draining = True
            self._exit_if_drained()

        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # the subject may have its own way
            signal.signal(signal.SIGTERM, drain)
            os.register_at_fork(
                after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL)
            )

    def _exit_if_drained(self) -> None:
        if self._draining and not self._under_way:
            os._exit(0)

    def _perform(self, call: Message) -> Message:
        reply: Message = {"event": "reply", "call": call["call"]}
        if call["method"] == REST:  # it is about another call, whose script must stay in force
            now_ns, found = time.monotonic_ns(), self._probe.stepping.rest(**call["args"])
            return {**reply, "began_ns": now_ns, "ended_ns": time.monotonic_ns(), "value": found}
        self._probe.prepare(call)
        if (early_ns := call.get("at_ns", 0) - time.monotonic_ns()) > 0:
            time.sleep(early_ns / 1e9)
        reply["began_ns"] = time.monotonic_ns()
        self._probe.begin(reply["began_ns"])
        try:
            reply["value"] = self._invoke(call["method"], call["args"])
            reply["ended_ns"] = time.monotonic_ns()
        except Exception as error:
            reply["ended_ns"] = time.monotonic_ns()
            if lack := shortage.behind(error, small_disk=self._on_small_disk):
                return {"shortage": lack}
            reply["error"] = describe_error(error)
        return reply

    def _invoke(self, method: str, args: Message) -> Any:
        if method != "open":
            return getattr(self._subject, method)(**args)
        self._subject = self._opener(SimpleNamespace(**args), self._probe)
        return [name for name in dir(self._subject) if not name.startswith("_")]


def serve(channel: Channel, opener: Opener) -> None:
    Worker(channel, opener).serve()
