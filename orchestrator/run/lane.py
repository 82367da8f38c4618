"""The process of one lane. It opens a lab of its own, and runs the trials that it is sent."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.host import Host
from resumebench.orchestrator.kinds.kind import TrialResult, run_trial
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.plan.preflight import preflight
from resumebench.orchestrator.run.setting import Setting, setting_of

BEAT_S = 5


class Brief(NamedTuple):
    """The first request."""

    kind: str
    seed: int
    cells: Mapping[int, Mapping[str, Any]]  # the keys of each, by its index
    host: Host
    machine: str
    logs: Path


class Reply(NamedTuple):
    result: TrialResult | None = None
    setting: Setting | None = None  # at the end, and as soon as there is a new stray


# After the brief come trials, each as its cell and repetition, and then None.
Request = Brief | tuple[int, int] | None


def _serve(receive: Callable[[], Any], send: Callable[[object], None]) -> None:
    brief: Brief = receive()
    kind = kind_named(brief.kind)
    cells = {index: kind.cell(**keys) for index, keys in brief.cells.items()}
    with open_lab([brief.host], brief.logs, None) as lab:
        preflight(list(cells.values()), lab)  # to warm up: what fails here fails in its trial too
        send(Reply())
        told = 0
        for index, rep in iter(receive, None):
            result = run_trial(
                lab, kind.protocol, cells[index], index, rep, brief.seed, True, brief.machine
            )
            before, told = told, len(lab.ledger.strays)
            send(Reply(result, setting_of(lab) if told > before else None))
        setting = setting_of(lab)
    send(Reply(setting=setting))


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            pipe.send(message)

    def beat() -> None:
        with contextlib.suppress(OSError):
            while True:
                time.sleep(BEAT_S)
                send(None)
        os.kill(os.getpid(), signal.SIGTERM)  # nobody is left to take the trial

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=beat, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
        try:
            _serve(pipe.recv, send)
        except (BadInput, InstrumentError) as error:
            send(error)
