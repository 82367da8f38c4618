"""A Locust process that runs a user's locustfile against the replicas of a service.

    LOCUSTFILE URL... CHANNEL

The first message starts its users, and the second stops them and asks for a report.
"""

import warnings

with warnings.catch_warnings(record=True):  # Locust's own would bury the user's error
    import locust  # first, so that it patches what the others import

import itertools
import logging
import sys
import time
from collections import Counter
from typing import Any

import gevent
from locust.argument_parser import get_parser
from locust.env import Environment
from locust.util.load_locustfile import load_locustfile

from resumebench.hosts.locust.orders import KINDS_OF_ERROR, LONGEST_ERROR
from resumebench.hosts.remote.wire import Channel, Message

_AT_ONCE = 1000  # users started a second


def _shape(plan: Message) -> Any:
    class Planned(locust.LoadTestShape):
        def tick(self) -> tuple[int, float]:
            users, share = plan["users"], self.get_run_time() / plan["duration_s"]
            return users[min(len(users) - 1, int(share * len(users)))], _AT_ONCE

    return Planned()


def _deal(user_classes: list[Any], urls: list[str]) -> None:
    """Locust knows only one host. Each new user gets the next replica as its own."""
    turns = itertools.cycle(urls)

    def dealing(begin: Any) -> Any:
        def __init__(self: Any, *arguments: Any, **options: Any) -> None:
            if "host" not in vars(self):  # or a subclass has taken its turn
                self.host = next(turns)
            begin(self, *arguments, **options)

        return __init__

    for user_class in user_classes:
        user_class.__init__ = dealing(user_class.__init__)


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    path, *urls, descriptor = sys.argv[1:]
    orchestrator = Channel(int(descriptor))
    found, shapes = load_locustfile(path)
    if not (user_classes := list(dict.fromkeys(found.values()))):
        sys.exit("It has no subclass of Locust's User.")
    _deal(user_classes, urls)
    # The defaults of options that the file adds. A locust.conf could ask for a web page or workers.
    options = get_parser(default_config_files=[]).parse_args(["--host", urls[0]])
    environment = Environment(
        user_classes=user_classes, events=locust.events, host=urls[0], parsed_options=options
    )
    runner = environment.create_local_runner()
    environment.events.init.fire(environment=environment, runner=runner, web_ui=None)
    orchestrator.send({"event": "ready"})
    messages = iter(orchestrator)
    plan = next(messages)
    gevent.sleep(max(0, plan["start_ns"] - time.monotonic_ns()) / 1e9)
    environment.shape_class = shapes[0] if shapes else _shape(plan)
    environment.shape_class.runner = runner
    runner.start_shape()
    next(messages)
    runner.quit()
    errors: Counter[str] = Counter()
    for failure in runner.stats.errors.values():
        errors[failure.to_name()[:LONGEST_ERROR]] += failure.occurrences
    for raised in runner.exceptions.values():
        errors[f"a task raised: {raised['msg']}"[:LONGEST_ERROR]] += raised["count"]
    report = {
        "requests": runner.stats.num_requests,
        "errors": dict(errors.most_common(KINDS_OF_ERROR)),
    }
    orchestrator.send({"event": "report", **report})
