"""A host's log file: whatever its processes print, without secrets and of bounded size."""

import contextlib
import threading
from pathlib import Path

from resumebench.secrets import redact

_LARGEST_BYTES = 20_000_000


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = 0
        self._lock = threading.Lock()

    def write(self, source: str, text: str) -> None:
        with self._lock:
            if self._written > _LARGEST_BYTES or not text:
                return
            lines = "".join(f"{source}: {line}\n" for line in redact(text).splitlines())
            self._written += len(lines)
            if self._written > _LARGEST_BYTES:
                lines += "The log is full; later output is dropped.\n"
            # The history lies on the same disk, and its next line will report the failure.
            with contextlib.suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(lines)
