"""Finds the line at which a thread of a confined Python process stands.

Each such process writes a thread's stack to a file at SIGURG (see startup/sitecustomize.py). That
needs no lock of Python's, so it works inside C libraries too. Other programs ignore the signal.
"""

import contextlib
import json
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from resumebench.hosts.remote.confinement import seccomp
from resumebench.hosts.remote.confinement.kin import Kin, parent_of, status_of

Line = tuple[str, int]

_FRAME = re.compile(r'File "(.*)", line (\d+) in ')
_LIBRARY = re.compile(r"^<|-packages/|/lib/python3[^/]*/|/resume(bench|gate)/")
_DUMP_S = 1
_BIT = 1 << signal.SIGURG - 1


class Stacks:
    def __init__(self, kin: Kin, file: Path, project: str) -> None:
        self._kin, self._file, self._project = kin, file, project

    def line_of(self, thread: int, contact: str, let_go: Callable[[], None]) -> Line | None:
        """The thread takes the signal as `let_go` ends its call, before it does anything else.
        For a program that is not Python, it is the line that waits for that program."""
        try:
            if self._dumps(thread):
                # What lies beneath an event loop only started that loop.
                inner, _, outer = self._stack(thread, let_go).partition(" in _run_once\n")
                outer = re.sub(r".* in <module>", "", outer)
                return self._users(inner) or self._looked_up(contact) or self._users(outer)
            for parent in self._ancestors(thread):
                threads = [int(task.name) for task in Path(f"/proc/{parent}/task").iterdir()]
                for stack in map(self._stack, filter(self._dumps, threads)):
                    waits = "/subprocess.py" in stack or len(threads) == 1
                    if waits and (line := self._users(stack)):
                        return line
        except (OSError, ValueError):  # it has ended
            pass
        finally:
            let_go()  # a second answer is dropped
        return None

    def _looked_up(self, contact: str) -> Line | None:
        """A worker notes the line that awaits a look-up, which may be on no thread's stack."""
        with contextlib.suppress(OSError, ValueError):
            notes = self._file.with_name("look-ups").read_text().splitlines()
            for name, port, file, line in map(json.loads, reversed(notes)):
                if f"{contact}.".startswith(f"{name}.") or contact.endswith(f":{port}"):
                    return file, line
        return None

    def _ancestors(self, thread: int) -> Iterator[int]:
        while self._kin.has_process(thread := parent_of(thread)):
            yield thread

    def _stack(self, thread: int, let_go: Callable[[], None] = lambda: None) -> str:
        with self._file.open("rb") as file:
            start, until_s = file.seek(0, os.SEEK_END), time.monotonic() + _DUMP_S
            seccomp.signal_thread(int(status_of(thread, "Tgid")), thread, signal.SIGURG)
            let_go()
            # The signal is first pending, and then blocked while its handler runs.
            with contextlib.suppress(OSError, ValueError):  # it may end of the refusal
                while time.monotonic() < until_s and (
                    _has(thread, "SigPnd", "SigBlk") or self._file.stat().st_size == start
                ):
                    time.sleep(0.001)
            return file.read().decode("unicode_escape", "replace")

    def _dumps(self, thread: int) -> bool:
        opened = (os.path.realpath(entry) for entry in os.scandir(f"/proc/{thread}/fd"))
        ready = _has(thread, "SigCgt") and not _has(thread, "SigBlk")
        return ready and str(self._file) in opened

    def _users(self, stack: str) -> Line | None:
        for file, line in _FRAME.findall(stack):
            inside = file.startswith(self._project) and "-packages/" not in file
            if inside or not _LIBRARY.search(file):
                return file, int(line)
        return None


def _has(thread: int, *masks: str) -> bool:
    return any(int(status_of(thread, mask), 16) & _BIT for mask in masks)
