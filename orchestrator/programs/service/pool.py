"""The deployments of one service in a lab. Each serves one trial at a time."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.programs.service.deployment import Deployment, Shared

_MOST_REPLICAS = 16  # in all, which also bounds the connections to Postgres
_LEAST_TRIAL_S = 0.5
_MARGIN = 3


class Pool:
    """While trials queue up, or are about to, it opens more deployments, one for each core."""

    def __init__(self, shared: Shared, deploy: Callable[[bool], Deployment], grows: bool) -> None:
        """`deploy` is told whether it makes the first, whose failure is the user's to hear of."""
        self.shared, self._deploy = shared, deploy
        self._count, self._opening = 1, 1  # the count has those that are opening in it
        self._most = _MOST_REPLICAS // shared.service.replicas if grows else 1
        self._opening_s: float | None = None
        self._idle: deque[Deployment] = deque()
        self._queue: deque[Future[Deployment]] = deque()
        self._closed = False
        self._lock = threading.Lock()

    def open_first(self) -> None:
        with self._lock:
            self._deal()
        first = self._deploy(True)
        with self._lock:
            self._opening, self._opening_s = self._opening - 1, first.start_s
            self._most = min(self._most, first.room_for_more())
            self._idle.append(first)
            self._deal()

    def take(self) -> Deployment:
        """The wait is bounded by the trials ahead of it, each of which is."""
        turn = Future[Deployment]()
        with self._lock:
            self._queue.append(turn)
            if len(self._queue) > 1:
                self.shared.trials_to_come = 0  # they have come
            self._deal()
        return turn.result()

    def give_back(self, deployment: Deployment) -> None:
        with self._lock:
            self._idle.append(deployment)
            self._deal()

    def close(self) -> None:
        with self._lock:
            self._closed, self._most = True, 0
            self._deal()

    def _deal(self) -> None:
        while self._queue and self._closed:
            self._queue.popleft().set_exception(InstrumentError("the run has ended"))
        while self._queue and self._idle:
            self._queue.popleft().set_result(self._idle.pop())
        while self._count < self._most and self._opening < self.shared.cores and self._gains():
            self._count, self._opening = self._count + 1, self._opening + 1
            threading.Thread(target=self._open, daemon=True).start()

    def _gains(self) -> bool:
        """Whether trials will still be queueing when another deployment is ready. It also takes
        the processor from replicas that are being restarted, so that must be by some margin."""
        trials = max(len(self._queue), self.shared.trials_to_come)
        if self._opening_s is None:  # neither its time nor its memory is known yet
            return trials > 0 and self._count == 1
        trial_s = self.shared.service.recover_s + _LEAST_TRIAL_S
        return trials * trial_s / self._count > _MARGIN * self._opening_s

    def _open(self) -> None:
        opened = []
        try:
            opened.append(self._deploy(False))
        except (BadInput, InstrumentError):
            pass  # as when it needs a lock or a port that its file does not name
        finally:
            with self._lock:
                self._opening -= 1
                self._idle.extendleft(opened)  # so that the plain runs all meet the same one
                if not opened:
                    self._count, self._most = self._count - 1, 0
                self._deal()
