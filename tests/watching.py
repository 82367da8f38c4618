"""Watches processes from outside, as a user with `ps` would."""

import contextlib
import time
from pathlib import Path


def wait_until(happened, what, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := happened()):
        assert time.monotonic() < deadline_s, f"not within {timeout_s} s: {what}"
        time.sleep(0.05)
    return result


def descendants(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, path.read_text().split())
    return [member for child in children for member in (child, *descendants(child))]


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode()
    except OSError:
        return ""


def alive(pid):
    """A zombie has no command line, and counts as gone."""
    return bool(command_line(pid))
