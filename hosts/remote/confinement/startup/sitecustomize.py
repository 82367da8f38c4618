"""Every Python process of the user's runs this as it starts, whichever version it is."""

import contextlib
import faulthandler
import os
import signal
import sys

_ENCLOSURE = os.environ.get("RESUMEBENCH_ENCLOSURE", "")


def _tell_stacks() -> None:
    with contextlib.suppress(OSError):
        file = os.open(f"{_ENCLOSURE}/stacks", os.O_WRONLY | os.O_APPEND)
        faulthandler.register(signal.SIGURG, file, all_threads=False)


def _prefer_the_copy() -> None:
    """An editable install, or PYTHONPATH, names folders of the real project."""
    for number, entry in enumerate(sys.path):
        if (entry + os.sep).startswith(os.environ.get("RESUMEBENCH_PROJECT", "") + os.sep):
            copy = f"{_ENCLOSURE}/copy{entry}"
            if os.path.lexists(copy) and os.path.realpath(copy) == copy:
                sys.path[number] = copy


def _give_way() -> None:
    """To the module of this name that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != __file__.rpartition(os.sep)[0]]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    if _ENCLOSURE:
        _tell_stacks()
        _prefer_the_copy()
    _give_way()
