"""A user's locustfile, whose users keep the service busy during a load."""

import contextlib
import queue
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resumebench.errors import BadInput
from resumebench.hosts.backends.addresses import reach_of
from resumebench.hosts.connection import Process
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.kinds.load.cell import LoadCell
from resumebench.orchestrator.kinds.load.generators import START_S, Generators
from resumebench.orchestrator.lab import Lab, Missed
from resumebench.orchestrator.programs.enclosing import QUIET, enclose
from resumebench.secrets import redact

_LEVELS = 200


class Background:
    def __init__(self, cell: LoadCell, process: Process) -> None:
        self._cell, self._process = cell, process
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        process.on_event = self._events.put
        self._await("ready", START_S)

    def start(self, start_ns: int) -> None:
        """The number of users follows the load's shape."""
        cell = self._cell
        levels = cell.curve().level_at((np.arange(_LEVELS) + 0.5) / _LEVELS)
        users = np.ceil((cell.users * levels).round(6)).astype(int).tolist()
        start_ns = self._process.connection.clock.to_host(start_ns)
        self._process.send({"start_ns": start_ns, "duration_s": cell.duration_s, "users": users})

    def stop(self) -> dict[str, Any]:
        """What it sent, as fields of a `Load`."""
        self._process.send({})
        report = self._await("report", self._cell.timeout_s)
        errors = {redact(text): count for text, count in report["errors"].items()}
        idle = f"{self._cell.locustfile} finished no request during the load"
        if not report["requests"]:  # with no error, the service may only have been too slow
            raise BadInput(f"{idle}: {next(iter(errors))}") if errors else Missed(idle)
        return {"background_requests": report["requests"], "background_errors": errors}

    def _await(self, wanted: str, timeout_s: float) -> Message:
        process, deadline_s = self._process, time.monotonic() + timeout_s
        with contextlib.suppress(queue.Empty):
            while (left_s := deadline_s - time.monotonic()) > 0:
                if (event := self._events.get(timeout=left_s))["event"] == wanted:
                    return event
                if event["event"] == "exit":
                    process.connection.raise_if_lost()
                    said = "\n  ".join([f"{process.how_it_ended()}:", *list(process.lines)[-6:]])
                    raise BadInput(redact(f"{self._cell.locustfile} {said}"))
        raise process.failure(f'did not send "{wanted}" in time')


@contextlib.contextmanager
def background(
    cell: LoadCell, lab: Lab, generators: Generators, urls: Sequence[str]
) -> Iterator[Background | None]:
    """It is the user's code, and so is confined as the service is."""
    if not cell.locustfile:
        yield None
        return
    file, place, described = (
        Path(cell.locustfile).resolve(),
        generators.places[0],
        cell.program.description,
    )
    assert described
    enclosure = lab.once(
        ("locustfile", file, cell.program),
        lambda: enclose(lab, place, described, file.parent, [file]),
    )
    replicas = [host for url in urls for host in reach_of(url)["hosts"]]
    process = place.spawn_module(
        "locustfile",
        "resumebench.hosts.locust.background",
        enclosure.copy_of(file),
        *urls,
        python=generators.pythons[place],
        env=QUIET,
        cwd=enclosure.copy_of(file.parent),
        enclosure=replace(enclosure, hosts=[*enclosure.hosts, *replicas]),
        channel=True,
    )
    try:
        yield Background(cell, process)
    except BadInput as error:
        raise BadInput(enclosure.as_the_users(str(error))) from None
    finally:
        process.discard()
