"""The system calls that can reach beyond a process, and where their arguments are."""

import platform
from typing import NamedTuple


class Place(NamedTuple):
    """Which arguments name a file that the call changes."""

    folder: int | None  # a descriptor, from which the path counts
    path: int | None
    follows: bool = False  # a link at the end of the path
    exists: bool | None = True  # what the call needs of the file, or None if it takes either


class Call(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    places: tuple[Place, ...] = ()
    open_flags: int | None = None  # which argument has them
    link_flags: int | None = None  # which argument may have AT_SYMLINK_NOFOLLOW

    @property
    def number(self) -> int | None:
        return self.aarch64 if platform.machine() == "aarch64" else self.x86_64


_FILE, _FILE_AT = (Place(None, 0, follows=True),), (Place(0, 1, follows=True),)
_ENTRY, _ENTRY_AT, _OPENED = (Place(None, 0),), (Place(0, 1),), (Place(0, None, follows=True),)


def _new(folder: int | None, path: int) -> tuple[Place]:
    return (Place(folder, path, exists=False),)


SECCOMP = Call("seccomp", 317, 277)
TGKILL = Call("tgkill", 234, 131)
WATCHED = (
    Call("openat", 257, 56, _FILE_AT, open_flags=2),
    Call("sendto", 44, 206),
    Call("sendmsg", 46, 211),
    Call("sendmmsg", 307, 269),
    Call("connect", 42, 203),
    Call("bind", 49, 200),
    Call("kill", 62, 129),
    Call("open", 2, None, _FILE, open_flags=1),
    Call("creat", 85, None, (Place(None, 0, follows=True, exists=None),)),
    Call("truncate", 76, 45, _FILE),
    Call("mkdir", 83, None, _new(None, 0)),
    Call("mkdirat", 258, 34, _new(0, 1)),
    Call("mknod", 133, None, _new(None, 0)),
    Call("mknodat", 259, 33, _new(0, 1)),
    Call("rmdir", 84, None, _ENTRY),
    Call("unlink", 87, None, _ENTRY),
    Call("unlinkat", 263, 35, _ENTRY_AT),
    Call("rename", 82, None, (*_ENTRY, Place(None, 1, exists=None))),
    Call("renameat", 264, 38, (*_ENTRY_AT, Place(2, 3, exists=None))),
    Call("renameat2", 316, 276, (*_ENTRY_AT, Place(2, 3, exists=None))),
    # A hard link would be a way to write to its source.
    Call("link", 86, None, (*_FILE, *_new(None, 1))),
    Call("linkat", 265, 37, (*_FILE_AT, *_new(2, 3))),
    Call("symlink", 88, None, _new(None, 1)),
    Call("symlinkat", 266, 36, _new(1, 2)),
    Call("chmod", 90, None, _FILE),
    Call("fchmod", 91, 52, _OPENED),
    Call("fchmodat", 268, 53, _FILE_AT),
    Call("fchmodat2", 452, 452, _FILE_AT, link_flags=3),
    Call("chown", 92, None, _FILE),
    Call("fchown", 93, 55, _OPENED),
    Call("lchown", 94, None, _ENTRY),
    Call("fchownat", 260, 54, _FILE_AT, link_flags=4),
    Call("utime", 132, None, _FILE),
    Call("utimes", 235, None, _FILE),
    Call("futimesat", 261, None, _FILE_AT),
    Call("utimensat", 280, 88, _FILE_AT, link_flags=3),
    Call("setxattr", 188, 5, _FILE),
    Call("lsetxattr", 189, 6, _ENTRY),
    Call("fsetxattr", 190, 7, _OPENED),
    Call("removexattr", 197, 14, _FILE),
    Call("lremovexattr", 198, 15, _ENTRY),
    Call("fremovexattr", 199, 16, _OPENED),
)
# A filter cannot see what these do. Programs take them for absent, and use the calls above.
ABSENT = (
    Call("io_uring_setup", 425, 425),
    Call("openat2", 437, 437),
    Call("setxattrat", 463, 463),
    Call("removexattrat", 466, 466),
)
BY_NUMBER = {call.number: call for call in WATCHED}
