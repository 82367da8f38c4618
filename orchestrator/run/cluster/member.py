"""One Dask worker as a run sees it, with the thread that talks to it."""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Callable

from resumebench.errors import BadInput
from resumebench.orchestrator.run.cluster.messages import Job, News, Request
from resumebench.orchestrator.run.cluster.relay import SILENCE_S
from resumebench.orchestrator.run.cluster.scheduler import Scheduler, WorkerLost

_INSTALL = 'Install the same "resumebench[cluster]" on every worker, and restart them.'


class Member:
    def __init__(
        self,
        scheduler: Scheduler,
        address: str,
        job: Job,
        tell: Callable[["Member", News | Exception], None],
    ) -> None:
        self.address = address
        self.cores: set[tuple[str, int]] = set()  # by kernel and number, once it has said
        self.enlisted = self.busy = self.lost = False
        self._scheduler, self._job, self._tell = scheduler, job, tell
        self._requests = queue.SimpleQueue[bytes]()
        self._called, self._dismissed = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def __str__(self) -> str:
        return f"Dask worker {self.address}"

    def ask(self, request: Request) -> None:
        self.busy = True
        self._requests.put(request.model_dump_json().encode())
        self._called.set()

    def dismiss(self) -> None:
        self._dismissed.set()
        self._called.set()
        self._requests.put(b"")

    def _work(self) -> None:
        try:
            self._greet()
            self._called.wait()
            if not self._dismissed.is_set():
                self._relay()
        except Exception as error:
            self._tell(self, error)

    def _greet(self) -> None:
        try:
            found = self._scheduler.call(self.address, "describe")
        except ImportError as error:
            lacks = str(error) == "No module named 'resumebench'"
            has = "does not have resumebench" if lacks else f"has another resumebench ({error})"
            raise BadInput(f"{self} {has}. {_INSTALL}") from None
        theirs, ours = (
            f"{t['resumebench']} with code {t['code']}" for t in (found, self._job.tool)
        )
        if theirs != ours:
            raise BadInput(f"{self} has resumebench {theirs}, and here it is {ours}. {_INSTALL}")
        self.cores = {(found["kernel"], core) for core in found["cores"]}
        self._tell(self, News())

    def _relay(self) -> None:
        run, job = secrets.token_hex(8), self._job.model_dump_json().encode()
        until = time.monotonic() + SILENCE_S + 10  # by when the node of a killed run has ended
        while not self._scheduler.call(self.address, "start", run, job):
            if self._dismissed.wait(1) or time.monotonic() > until:
                raise BadInput(f"{self} is busy with another run. Wait until that has ended.")
        ended, working = "", False
        while not (ended or self._dismissed.is_set()):
            request = b""
            with contextlib.suppress(queue.Empty):
                request = self._requests.get(timeout=0 if working else SILENCE_S / 6)
            working |= bool(request)
            if request or not self._dismissed.is_set():
                lines, ended = self._scheduler.call(self.address, "exchange", run, request)
                for news in map(News.model_validate_json, lines.splitlines()):
                    working &= not news.done
                    self._tell(self, news)
        if ended:
            raise WorkerLost(ended)
        self._scheduler.call(self.address, "stop", run)
