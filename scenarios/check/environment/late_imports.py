"""Libraries that a workflow loads as it goes, such as its model's, which can take seconds.

A worker lists them in a file after a plain run, and the template imports them before its next
fork. The user's own modules are never among them: each worker imports those itself, as a real
process would, with its own threads, connections and random ids.
"""

import contextlib
import importlib
import os
import sys
from pathlib import Path

from resumebench.scenarios.check.project import is_users


class LateImports:
    def __init__(self, own_package: str) -> None:
        self._left_out = {own_package, "resumebench", "__main__"}  # the first may be installed
        self._file = Path(__file__).with_name(f"late-imports-{os.getpid()}")

    def begin(self) -> None:
        self._known, self._environment = set(sys.modules), dict(os.environ)

    def tell(self) -> None:
        if dict(os.environ) != self._environment:
            return  # the workflow may have set what they read as they load
        names = [
            name
            for name, module in list(sys.modules.items())
            if name not in self._known and name.partition(".")[0] not in self._left_out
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
