"""Which files confined code may change."""

import errno
import os
import re
from collections.abc import Iterable, Sequence

from resumebench.hosts.remote.confinement.calls import Place
from resumebench.hosts.remote.confinement.kin import Kin
from resumebench.hosts.remote.confinement.seccomp import Stopped
from resumebench.hosts.remote.confinement.verdict import ALLOWED, Verdict

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_LONGEST_PATH = 4096
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_ITS_OWN = re.compile(r"^/(?:proc/self|proc/thread-self|dev(?=/fd/))/")
_KEEPS_NOTHING = re.compile(
    r"/dev/(null|zero|full|u?random|tty|ptmx|nvidia.*|(shm|mqueue|dri)(/.*)?)|/proc/\d+/.*|/memfd:.*"
)
_JOURNAL = re.compile(r"-(journal|wal|shm)$")  # SQLite keeps these beside a database
# A runtime does without these, and its user never asked for them.
_CACHES = re.compile(r"/(__pycache__|hsperfdata_[^/]*|node_modules/\.cache)(/|$)")
# Without its bytecode, a library would be compiled again by every process.
_LIBRARY_BYTECODE = re.compile(r"/(\w+-packages|lib/python3[^/]*)/(.*/)?__pycache__(/|$)")


class Files:
    def __init__(self, kin: Kin, copy: str, allowed: Sequence[str]) -> None:
        self._kin, self._copy = kin, os.path.realpath(copy)
        self._allowed = [os.path.realpath(path) for path in allowed]

    def judge(self, stopped: Stopped) -> Verdict:
        found, flags = ALLOWED, stopped.call.open_flags
        if flags is not None and stopped.args[flags] & os.O_TMPFILE == os.O_TMPFILE:
            return ALLOWED  # it has no name, and goes when it is closed
        for place in stopped.call.places:
            place = _as_flagged(place, stopped)
            given = b""
            if place.path is not None and stopped.args[place.path]:
                given = stopped.read(stopped.args[place.path], _LONGEST_PATH).partition(b"\0")[0]
            folder = _AT_FDCWD if place.folder is None else stopped.integer(place.folder)
            if not given and folder == _AT_FDCWD:
                return Verdict(errno.ENOENT)
            path = resolve(stopped.thread, os.fsdecode(given), folder, place.follows)
            if (found := self.judge_path(path, place.exists)).error:
                break
        return found

    def judge_path(self, path: str, exists: bool | None) -> Verdict:
        """`path` has no links in it. `exists` is what the call needs of it."""
        if path.startswith(self._copy + os.sep) and exists is None and not _CACHES.search(path):
            return Verdict(None, "file", _JOURNAL.sub("", path))
        if self._kin.has_file(path) or _KEEPS_NOTHING.fullmatch(path):
            return ALLOWED
        if _among(path, self._allowed) or _LIBRARY_BYTECODE.search(path):
            return ALLOWED
        # A call that would have failed anyway is no write: `makedirs` tries every folder.
        there = os.path.lexists(path)
        if there and exists is False:
            return Verdict(errno.EEXIST)
        if not there and (exists or not os.path.lexists(path.rpartition(os.sep)[0] or os.sep)):
            return Verdict(errno.ENOENT)
        return Verdict(errno.EACCES, "file", "" if _CACHES.search(path) else path)


def resolve(thread: int, path: str, folder: int = _AT_FDCWD, follows: bool = True) -> str:
    """The file that a path means to that thread."""
    start = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    path = _ITS_OWN.sub(f"/proc/{thread}/", _STREAMS.get(path, path))
    if not path.startswith(os.sep):
        path = f"/proc/{thread}/{start}/{path}"
    parent, _, name = path.rstrip(os.sep).rpartition(os.sep)
    if follows or name in (".", "..") or path.endswith(f"/{start}/"):
        return os.path.realpath(path)
    return f"{os.path.realpath(parent or os.sep).rstrip(os.sep)}/{name}"


def _as_flagged(place: Place, stopped: Stopped) -> Place:
    call = stopped.call
    if call.link_flags is not None and stopped.args[call.link_flags] & _AT_SYMLINK_NOFOLLOW:
        return place._replace(follows=False)
    if call.open_flags is not None and stopped.args[call.open_flags] & os.O_CREAT:
        return place._replace(exists=None)
    return place


def _among(path: str, allowed: Iterable[str]) -> bool:
    base = _JOURNAL.sub("", path)
    return any(base == one or path.startswith(one.rstrip(os.sep) + os.sep) for one in allowed)
