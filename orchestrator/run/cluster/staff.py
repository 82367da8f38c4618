"""Which of a scheduler's workers run trials. They may come and go at any time."""

import queue
import threading
import time
from collections.abc import Callable

from resumebench.errors import HostLost
from resumebench.orchestrator.run.cluster.member import Member
from resumebench.orchestrator.run.cluster.messages import Job, News
from resumebench.orchestrator.run.cluster.scheduler import Scheduler, WorkerLost
from resumebench.secrets import redact

_LOOK_EVERY_S = 0.5
_WAIT_S = 60  # for a worker, while there is none
_CLOSE_S = 25


class Staff:
    """Of workers that share a core, one is enlisted, and the others wait to take its place."""

    def __init__(self, scheduler: Scheduler, job: Job, status: Callable[[str], None]) -> None:
        self._scheduler, self._job, self._status = scheduler, job, status
        self._inbox = queue.SimpleQueue[tuple[Member, News | Exception] | list[str] | HostLost]()
        self._members: dict[str, Member] = {}
        self._last_loss = self._said = ""
        self._unsaid: list[str] = []  # losses, until it is clear that the run outlives them
        self._staffed_at = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._look, daemon=True).start()

    def at_work(self) -> list[Member]:
        return [member for member in self._members.values() if member.enlisted and not member.lost]

    def idle(self) -> list[Member]:
        return [member for member in self.at_work() if not member.busy]

    def listen(self) -> tuple[Member, News] | None:
        """Waits for news, or for a change in the staff. A loss ends what a worker was asked."""
        event = self._inbox.get()  # the looks are bounded, and each is an event
        if isinstance(event, HostLost):
            raise event
        if isinstance(event, list):
            self._take_in(event)
            return None
        member, news = event
        if member.lost:
            return None
        if isinstance(news, WorkerLost):
            news = News(done=True, broken=redact(str(news)), gone=True)
        elif isinstance(news, Exception):
            raise news
        if news.broken:
            member.lost, self._last_loss = True, f"{member} was lost: {news.broken.strip()}"
            member.dismiss()
            self._unsaid.append(self._last_loss)
        member.busy &= not news.done
        return member, news

    def close(self) -> None:
        self._closed.set()
        for member in self._members.values():
            member.dismiss()
        until = time.monotonic() + _CLOSE_S
        for member in self.at_work():
            member.thread.join(max(0, until - time.monotonic()))

    def _look(self) -> None:
        try:
            while not self._closed.is_set():
                self._inbox.put(self._scheduler.workers())
                self._closed.wait(_LOOK_EVERY_S)
        except HostLost as lost:
            self._inbox.put(lost)

    def _take_in(self, present: list[str]) -> None:
        for address in self._members.keys() - set(present):
            # The thread of one that is at work will say that it is lost.
            if (member := self._members[address]).lost or not member.enlisted:
                member.lost = True
                self._members.pop(address).dismiss()
        for address in sorted(set(present) - self._members.keys()):
            self._members[address] = Member(
                self._scheduler, address, self._job, lambda *event: self._inbox.put(event)
            )
        able = [member for member in self._members.values() if not member.lost]
        if able:
            self._staffed_at = time.monotonic()
        elif self._members or time.monotonic() - self._staffed_at > _WAIT_S:
            lack = "no other worker" if self._members else f"had no worker for {_WAIT_S} s"
            scheduler = f"The Dask scheduler at {self._scheduler.address}"
            raise HostLost(f"{self._last_loss}\n{scheduler} has {lack}.".strip())
        while self._unsaid:
            self._say(self._unsaid.pop(0))
        if not able:
            self._say(f"waiting for a worker to join {self._scheduler.address}")
        elif all(member.cores for member in able):
            self._enlist(able)

    def _enlist(self, able: list[Member]) -> None:
        taken = {core for member in self.at_work() for core in member.cores}
        for member in able:
            if not (member.enlisted or member.cores & taken):
                member.enlisted = True
                taken |= member.cores
        spare = len(able) - (working := len(self.at_work()))
        why = f"; {spare} more on the same cores can take over" if spare else ""
        self._say(f"Dask workers in use: {working}{why}")

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._status(text)
