"""Tells when a machine has run short of disk, memory or the like. That is no fault of a subject's,
and nothing recorded meanwhile can be trusted. Each answer gives the cause and the remedy."""

import errno
import os

SPARE_BYTES = 1 << 18  # a write can fail, and be undone, before the very last block is taken
_FREE_SPACE = "Free some space there, or use another disk: TMPDIR holds stores, and --out the run."
MORE_MEMORY = "Raise the memory limit (ulimit -v, or the container's), or use fewer workers."
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EIO: "Check the disk.",
    errno.EROFS: "Use a disk that can be written to.",
    errno.EFBIG: "Raise the limit on the size of files (ulimit -f).",
    errno.EMFILE: "Raise the limit on open files (ulimit -n), or use fewer workers.",
    errno.ENFILE: "Raise the system's limit on open files, or use fewer workers.",
    errno.ENOMEM: MORE_MEMORY,
}
# Databases have codes of their own for the same things.
_SQLITE = {7: errno.ENOMEM, 10: errno.EIO, 13: errno.ENOSPC}
_POSTGRES = {"53100": errno.ENOSPC, "53200": errno.ENOMEM, "58030": errno.EIO}


def behind(error: BaseException | None, depth: int = 20, *, small_disk: bool = False) -> str | None:
    """The shortage that led to an error, however a framework has wrapped it. A database on a
    `small_disk` is full because a fault filled it; the machine's own disks are watched apart."""
    if error is None or not depth:
        return None
    said = f"{type(error).__name__}: {error}".strip(": \n")[:300]
    if isinstance(error, MemoryError) or said == "RuntimeError: can't start new thread":
        return f"out of memory ({said}). {MORE_MEMORY}"
    number = error.errno if isinstance(error, OSError) else None
    coded = _SQLITE.get((getattr(error, "sqlite_errorcode", 0) or 0) & 0xFF)
    coded = coded or _POSTGRES.get(str(getattr(error, "sqlstate", "")))
    if not (small_disk and coded in (errno.ENOSPC, errno.EIO)):
        number = number or coded
    if number in _REMEDIES:
        return f"{said}. {_REMEDIES[number]}"
    return behind(error.__cause__ or error.__context__, depth - 1, small_disk=small_disk)


def in_folder(folder: str, spare_bytes: int) -> str | None:
    """Frameworks write in the background and swallow errors, so the disk itself is asked too."""
    disk = os.statvfs(folder)
    if disk.f_flag & os.ST_RDONLY:
        return f"{folder} has become read-only. {_REMEDIES[errno.EROFS]}"
    # A file system with no fixed size counts no blocks, or no files.
    no_space = disk.f_blocks and disk.f_bavail * disk.f_frsize < spare_bytes
    if no_space or (disk.f_files and not disk.f_favail):
        return f"the disk that holds {folder} is full. {_FREE_SPACE}"
    return None
