"""Interrupts a request that runs on the main thread, as Ctrl-C does."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_MOST_SIGNALS, _SIGNAL_S = 600, 0.05


class Abandoned(Exception):
    """The client gave the request up."""

    reply_status = "failed"


class CtrlC:
    def __init__(self) -> None:
        self._landed = threading.Event()

    @contextlib.contextmanager
    def expected(self) -> Iterator[None]:
        """Wraps the request, on the main thread."""
        signal.signal(signal.SIGINT, self._interrupt)
        try:
            yield
        except KeyboardInterrupt:
            raise Abandoned("the request was interrupted") from None

    def press(self) -> bool:
        """From another thread. Says whether it landed."""
        # Python misses a signal that comes just as its main thread begins to wait.
        self._landed.clear()
        for _ in range(_MOST_SIGNALS):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            if self._landed.wait(_SIGNAL_S):
                return True
        return False

    def _interrupt(self, *_: object) -> None:
        if not self._landed.is_set():
            self._landed.set()
            raise KeyboardInterrupt
