"""What belongs to the run itself: its agents' processes, sockets and folders, and its stores."""

import contextlib
import ipaddress
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

MARK = "RESUMEBENCH_ENCLOSURE"  # in the environment of a user's code; it names a folder of the run
_LISTENING = "0A"
_EXITING = 4  # among a process's flags
_DEEPEST = 100


class Kin:
    def __init__(self, home: str) -> None:
        self.hosts: set[str] = set()  # HOST:PORT or a socket's path
        self._agents = {os.getpid()}
        self._prefixes: tuple[str, ...] = ()  # an agent's other folders are named after its home
        self._held: dict[object, dict[str, str]] = {}  # descriptors, with their sockets
        self.admit(files=[home])

    def admit(
        self, agents: Sequence[int] = (), files: Sequence[str] = (), hosts: Sequence[str] = ()
    ) -> None:
        """`files` are how paths begin."""
        self._agents.update(agents)
        self._prefixes = tuple({*self._prefixes, *map(os.path.realpath, files)})
        self.hosts.update(hosts)

    def has_file(self, path: str) -> bool:
        return path.startswith(self._prefixes)

    def has_process(self, pid: int) -> bool:
        """One whose parent has ended is known by its environment."""
        with contextlib.suppress(OSError):
            ancestor = pid
            for _ in range(_DEEPEST):
                if (ancestor := parent_of(ancestor)) in self._agents:
                    return True
                if ancestor <= 1:
                    break
            variables = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes())
            return variables.partition(f"{MARK}=")[2].startswith(self._prefixes)
        return False

    def listens(self, thread: int, protocol: str, address: Address, port: int) -> bool | None:
        """Whether it is the run that listens there. None if nobody does, or soon will not."""
        return self._holds(thread, _listeners, protocol, address, port)

    def listens_by_name(self, thread: int, name: str) -> bool | None:
        """The same for an abstract Unix socket."""
        return self._holds(thread, _abstract_sockets, name)

    def has_listened(self, protocol: str, address: Address, port: int) -> bool:
        return (protocol, address, port) in self._held

    def _holds(
        self, thread: int, inodes: Callable[..., Iterator[str]], *key: object
    ) -> bool | None:
        known = self._held.get(key, {})
        if any(_target(descriptor) == held for descriptor, held in known.items()):
            return True
        if not (wanted := {f"socket:[{inode}]" for inode in inodes(*key)}):
            return None
        ending = False
        for pid in self._processes(thread):
            with contextlib.suppress(OSError):
                descriptors = [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]
                if found := {d: t for d in descriptors if (t := _target(d)) in wanted}:
                    self._held[key] = found
                    return True
            ending = ending or stage_of(pid) == "ending"
        # A process that is killed hides its sockets some time before it closes them.
        if ending or wanted <= {*known.values()} or not any(inodes(*key)):
            return None
        return False

    def _processes(self, first: int) -> Iterator[int]:
        yield first
        yield from filter(self.has_process, processes())


def processes() -> list[int]:
    """The latest first."""
    return sorted((int(e.name) for e in os.scandir("/proc") if e.name.isdigit()), reverse=True)


def status_of(thread: int, field: str) -> str:
    text = Path(f"/proc/{thread}/status").read_text(errors="replace")
    return text.partition(f"\n{field}:\t")[2].partition("\n")[0]


def stage_of(pid: int) -> Literal["running", "ending", "ended"]:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
        state, flags, threads = fields[0], int(fields[6]), int(fields[17])
    except (OSError, IndexError):
        return "ended"
    if state in "ZX" and threads <= 1:
        return "ended"
    return "ending" if flags & _EXITING else "running"


def parent_of(thread: int) -> int:
    return int(status_of(thread, "PPid") or 0)


def unmapped(address: Address) -> Address:
    return getattr(address, "ipv4_mapped", None) or address


def _target(descriptor: str) -> str:
    try:
        return str(Path(descriptor).readlink())
    except OSError:
        return ""


def _listeners(protocol: str, address: Address, port: int) -> Iterator[str]:
    """The inodes of the sockets that would get what is sent there."""
    for table in (protocol, f"{protocol}6")[address.version == 6 :]:
        with contextlib.suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            next(lines)
            for fields in map(str.split, lines):
                if protocol == "tcp" and fields[3] != _LISTENING:
                    break  # listeners come first, and the rest can be long
                words, _, number = fields[1].partition(":")
                if int(number, 16) == port:
                    raw = bytes.fromhex(words)  # each word of four bytes is reversed
                    packed = b"".join(raw[at : at + 4][::-1] for at in range(0, len(raw), 4))
                    bound = unmapped(ipaddress.ip_address(packed))
                    if bound == address or (bound.is_unspecified and address.is_loopback):
                        yield fields[9]


def _abstract_sockets(name: str) -> Iterator[str]:
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    yield from (fields[6] for line in lines if (fields := line.split(None, 7))[7:] == [name])
