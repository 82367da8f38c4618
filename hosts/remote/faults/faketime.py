"""Runs a process on a time of day that can be shifted from outside, by libfaketime.

The monotonic clock is left alone, and every timestamp of the instrument is read from that one.
"""

import os
import select
import time
from pathlib import Path

# The loader puts this machine's kind of library folder in place of $LIB.
_LIBRARY = "/usr/$LIB/faketime/libfaketimeMT.so.1"


def offset_file(folder: str) -> str:
    """It holds a signed number of seconds, and is read whenever a process asks for the time."""
    return f"{folder}/clock-offset"


def environment(folder: str) -> dict[str, str | None]:
    return {
        "LD_PRELOAD": _LIBRARY,
        "FAKETIME": None,
        "FAKETIME_TIMESTAMP_FILE": offset_file(folder),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        # That fix ends each timed wait at once, so threads that wait for the GIL would spin.
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }


def _sleep(seconds: float) -> None:
    select.select([], [], [], seconds)


def settle_in() -> None:
    """Mend what the library breaks in a Python process, if it is loaded."""
    if os.environ.get("LD_PRELOAD") != _LIBRARY:
        return
    # Version 0.9.10 makes EINVAL of a sleep until an instant of the monotonic clock.
    time.sleep = _sleep  # type: ignore[assignment]
    # It removes these at exit, which a killed process never comes to. They stay mapped.
    for name in ("faketime_shm", "sem.faketime_sem"):
        Path(f"/dev/shm/{name}_{os.getpid()}").unlink(missing_ok=True)
