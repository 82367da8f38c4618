"""A Locust process. Importing Locust turns threads into greenlets, so nothing else may.

    local  CHANNEL                  leads, and generates all of the load
    master ADDRESS WORKERS CHANNEL  leads that many Locust workers
    worker NUMBER ADDRESS PORT      generates its share

The leader takes plans from the orchestrator and returns the reports. Between master and workers
both travel as Locust's own messages. Each generator runs one user, which sends whole plans.
"""

import locust  # isort: skip  # first, so that it patches what the others import

import logging
import sys
import time
import traceback
from typing import Any

import gevent
from gevent.queue import Queue
from locust import runners
from locust.env import Environment

from resumebench.hosts.locust.orders import Sender
from resumebench.hosts.remote.wire import Channel, Message

_ASSEMBLY_S = 120
# A generator that is overloaded should say so in its report, not be dropped after three seconds.
_MISSED_HEARTBEATS = 120


def _environment(number: int, plans: Any) -> Any:
    class Planned(locust.User):
        def on_start(self) -> None:
            self.tell("hello", {})

        def tell(self, what: str, message: Message) -> None:
            self.environment.runner.send_message(what, {"number": number, **message})

        @locust.task
        def send_plan(self) -> None:
            try:
                report = Sender(self, plans.get()).send()
            except Exception:
                report = {"failure": traceback.format_exc()}
            self.tell("report", report)

    return Environment(user_classes=[Planned])


def _lead(runner: Any, generators: int, orchestrator: Channel) -> None:
    nodes: dict[int, str] = {}

    def greeted(msg: Any, **_: Any) -> None:
        nodes[msg.data["number"]] = msg.node_id
        if len(nodes) == generators:
            orchestrator.send({"event": "assembled", "version": locust.__version__})

    runner.register_message("hello", greeted)
    for passed_on in ("tick", "report"):
        runner.register_message(
            passed_on, lambda msg, **_: orchestrator.send({"event": msg.type, **msg.data})
        )
    runner.start(generators, spawn_rate=generators)
    for message in orchestrator:
        runner.send_message("plan", message["plan"], nodes[message["number"]])


def _await_workers(master: Any, count: int) -> None:
    deadline_s = time.monotonic() + _ASSEMBLY_S
    while len(master.clients.ready) < count:
        if time.monotonic() > deadline_s:
            sys.exit(f"only {len(master.clients.ready)} of {count} Locust workers came")
        gevent.sleep(0.05)


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    runners.HEARTBEAT_LIVENESS = _MISSED_HEARTBEATS
    role, *arguments = sys.argv[1:]
    plans = Queue()
    environment = _environment(int(arguments[0]) if role == "worker" else 0, plans)
    if role == "master":
        address, workers, descriptor = arguments
        master = environment.create_master_runner(address, 0)
        orchestrator = Channel(int(descriptor))
        orchestrator.send({"event": "ready", "port": master.server.port})
        _await_workers(master, int(workers))
        _lead(master, int(workers), orchestrator)
    elif role == "worker":
        worker = environment.create_worker_runner(arguments[1], int(arguments[2]))
        worker.register_message("plan", lambda msg, **_: plans.put(msg.data))
        worker.greenlet.join()
    else:
        local = environment.create_local_runner()
        local.register_message("plan", lambda msg, **_: plans.put(msg.data))
        _lead(local, 1, Channel(int(arguments[0])))
