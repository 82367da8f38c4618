"""Libraries that a workflow loads as it goes, such as its model's, which can take seconds.

A worker lists them in a file after a plain run, and the template imports them before its next
fork. The user's own modules are never among them: each worker imports those itself, as a real
process would, with its own threads, connections and random ids.
"""

import contextlib
import importlib
import os
import sys
import threading
import traceback
from pathlib import Path

from resumebench.scenarios.check.project import is_users


class LateImports:
    def __init__(self, own_package: str) -> None:
        self._left_out = {own_package, "resumebench", "__main__"}  # the first may be installed
        self._file = Path(__file__).with_name(f"late-imports-{os.getpid()}")

    def begin(self) -> None:
        self._known, self._environment = set(sys.modules), dict(os.environ)
        self._before_a_thread: set[str] | None = None
        start = threading.Thread.start

        def starting(thread: threading.Thread) -> None:
            self._note_thread()
            start(thread)

        setattr(threading.Thread, "start", starting)  # noqa: B010

    def _note_thread(self) -> None:
        """A fork loses the thread that a library starts as it loads, as lancedb does. So only
        the modules that were whole before that are listed."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        loading = tuple(
            f"{frame.f_globals.get('__name__')}."
            for frame in frames
            if frame.f_code.co_name == "<module>" and not is_users(frame.f_code.co_filename)
            if frame.f_globals.get("__name__") != "__main__"  # the worker itself
        )
        if loading and self._before_a_thread is None:
            self._before_a_thread = {
                n for n in list(sys.modules) if not f"{n}.".startswith(loading)
            }

    def tell(self) -> None:
        if dict(os.environ) != self._environment:
            return  # the workflow may have set what they read as they load
        names = [
            name
            for name, module in list(sys.modules.items())
            if name not in self._known and name.partition(".")[0] not in self._left_out
            if self._before_a_thread is None or name in self._before_a_thread
            if not is_users(getattr(module, "__dict__", {}).get("__file__") or "a namespace")
        ]
        (draft := self._file.with_suffix(f".{os.getpid()}")).write_text("\n".join(names))
        draft.replace(self._file)

    def load(self) -> None:
        if self._file.exists():
            names = self._file.read_text().split()
            self._file.unlink()
            for name in names:
                with contextlib.suppress(BaseException):
                    importlib.import_module(name)
