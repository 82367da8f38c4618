"""A file system in memory that can be made full. It needs no root, and outlives no process.

It is mounted in a mount namespace of its own, so nothing else on the machine sees it. A process of
the same user reaches it through /proc/PID/root, or by entering the namespace.
"""

import ctypes
import os
import pwd
import re
import sys
from pathlib import Path

from resumebench.hosts.remote.wire import Channel

TABLESPACE = "resumebench_small_disk"

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_REMOUNT, _RECURSIVE, _PRIVATE = 0x20, 0x4000, 0x40000
_PR_SET_DUMPABLE = 4
_ROOMY = "size=50%"  # of memory, which is tmpfs's default. Only what is used is taken.
_FROM_OUTSIDE = re.compile(r"/proc/(\d+)/root(/.+)")
_TRIES = 1000


def _call(function: str, *args: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args) == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(folder: str, flags: int, options: str = "") -> None:
    _call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(flags), options.encode())


def holds(address: str) -> bool:
    """Whether a store is on such a disk."""
    return TABLESPACE in address or bool(_FROM_OUTSIDE.fullmatch(address))


def enter(address: str) -> str:
    """A store's address for this process, which must have only one thread as yet.
    SQLite resolves the links in a path, and so cannot go through /proc."""
    if not (found := _FROM_OUTSIDE.fullmatch(address)):
        return address
    here = Path.cwd()
    for kind in ("user", "mnt"):
        theirs = Path(f"/proc/{found[1]}/ns/{kind}")
        if not theirs.samefile(f"/proc/self/ns/{kind}"):
            with theirs.open() as namespace:
                _call("setns", namespace.fileno(), 0)
    os.chdir(here)
    return found[2]


def _become(user: str) -> None:
    account = pwd.getpwnam(user)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    _call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)  # or its entries in /proc would stay root's


def _make(folder: str) -> None:
    user, group = os.getuid(), os.getgid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", _NEW_MOUNTS | _NEW_USERS)
        Path("/proc/self/setgroups").write_bytes(b"deny")
        Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
        Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
    _mount("/", _RECURSIVE | _PRIVATE)  # or the mount would spread to the machine's namespace
    _mount(folder, 0, f"{_ROOMY},mode=700")


def _fill(folder: str) -> bool:
    """Shrink it to what it holds, which takes no memory. A writer may get in between."""
    for _ in range(_TRIES):
        disk = os.statvfs(folder)
        try:
            _mount(folder, _REMOUNT, f"nr_blocks={max(1, disk.f_blocks - disk.f_bfree)}")
        except OSError:
            continue
        if not os.statvfs(folder).f_bfree:
            return True
    return False


def main() -> None:
    """Arguments: the folder to mount on, the user or "", and the channel."""
    folder, user, channel = sys.argv[-3:]
    agent = Channel(int(channel))
    try:
        if sys.platform != "linux":
            raise OSError("this is not Linux")
        if user:
            _become(user)
        _make(folder)
    except OSError as error:
        agent.send({"event": "ready", "error": str(error)})
        return
    agent.send({"event": "ready", "path": f"/proc/{os.getpid()}/root{folder}"})
    for order in agent:
        if not order["full"]:
            _mount(folder, _REMOUNT, _ROOMY)
        agent.send({"event": "resized", "full": order["full"] and _fill(folder)})
