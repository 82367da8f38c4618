"""A worker: a process that holds one subject and calls it at scheduled instants.

The first call is `open`, on the module; every later one is a method of what that returned.
"""

import os
import queue
import threading
import time
import traceback
from types import ModuleType, SimpleNamespace
from typing import Any

from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.probe import Probe
from resumebench.hosts.remote.wire import Channel, Message

_LONGEST_TEXT = 4000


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
    def __init__(self, channel: Channel, module: ModuleType) -> None:
        self._channel = channel
        self._module = module
        self._probe = Probe(channel)
        self._subject: Any = None
        self._for_main_thread: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._main_thread_busy = threading.Lock()

    def serve(self) -> None:
        """Calls run on the main thread, as in a script; those that overlap get a thread each."""
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            reply = self._perform(self._for_main_thread.get())
            self._main_thread_busy.release()
            self._channel.send(reply)

    def _listen(self) -> None:
        try:
            for message in self._channel:
                if "ack" in message:
                    self._probe.acknowledge(message)
                elif self._main_thread_busy.acquire(blocking=False):
                    self._for_main_thread.put(message)
                else:
                    threading.Thread(target=self._answer, args=[message], daemon=True).start()
        finally:
            os._exit(0)

    def _answer(self, call: Message) -> None:
        self._channel.send(self._perform(call))

    def _perform(self, call: Message) -> Message:
        reply: Message = {"event": "reply", "call": call["call"]}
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
            if lack := shortage.behind(error):
                return {"shortage": lack}
            reply["error"] = describe_error(error)
        return reply

    def _invoke(self, method: str, args: Message) -> Any:
        if method != "open":
            return getattr(self._subject, method)(**args)
        self._subject = self._module.open(SimpleNamespace(**args), self._probe)
        return [name for name in dir(self._subject) if not name.startswith("_")]


def serve(channel: Channel, module: ModuleType) -> None:
    Worker(channel, module).serve()
