"""Whom confined code may reach."""

import errno
import functools
import ipaddress
import os
import re
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from resumebench.hosts.remote.confinement import names
from resumebench.hosts.remote.confinement.files import resolve
from resumebench.hosts.remote.confinement.kin import Address, Kin, unmapped
from resumebench.hosts.remote.confinement.seccomp import Stopped
from resumebench.hosts.remote.confinement.verdict import ALLOWED, Verdict

NAME_SERVICE = 53

_AF_NETLINK = 16
_LONGEST_ADDRESS, _LONGEST_QUERY, _MOST_MESSAGES = 128, 512, 1024
_MESSAGE = struct.Struct("=QI4xQQ32x")  # an mmsghdr, which begins with a msghdr
# The C library tries these by itself. Without the first sort it asks a name server, in plain view.
_DOES_WITHOUT = re.compile(
    r"/nscd/|/systemd/(resolve|journal)/|/avahi-daemon/|^/dev/log$|/dbus/system_bus_socket$"
)
_KNOWS_USERS = re.compile(r"/systemd/userdb/|/sss/pipes/nss$|/nslcd/socket$|/winbindd/pipe$")


class Aim(NamedTuple):
    """Where a call sends to, and how what it sends begins."""

    address: bytes  # a sockaddr, or nothing on a connected socket
    data: bytes = b""

    @property
    def family(self) -> int:
        return int.from_bytes(self.address[:2], "little")

    @property
    def path(self) -> str:
        """Of a Unix socket. An abstract one's begins with @."""
        if self.address[2:3] == b"\0":
            return os.fsdecode(self.address[2:].replace(b"\0", b"@"))
        return os.fsdecode(self.address[2:].partition(b"\0")[0])

    @property
    def endpoint(self) -> tuple[Address, int]:
        raw = self.address[8:24] if self.family == socket.AF_INET6 else self.address[4:8]
        address = unmapped(ipaddress.ip_address(raw))
        if address.is_unspecified:  # the kernel takes it for loopback
            address = ipaddress.ip_address("::1" if address.version == 6 else "127.0.0.1")
        return address, int.from_bytes(self.address[2:4], "big")


def aims(stopped: Stopped) -> Iterator[Aim]:
    args, name = stopped.args, stopped.call.name

    def read(address: int, size: int, most: int) -> bytes:
        return stopped.read(address, min(size & 0xFFFFFFFF, most)) if address else b""

    if name in ("connect", "bind"):
        yield Aim(read(args[1], args[2], _LONGEST_ADDRESS))
    elif name == "sendto":
        yield Aim(read(args[4], args[5], _LONGEST_ADDRESS), read(args[1], args[2], _LONGEST_QUERY))
    else:
        for number in range(min(stopped.integer(2), _MOST_MESSAGES) if name == "sendmmsg" else 1):
            header = stopped.read(args[1] + number * _MESSAGE.size, _MESSAGE.size)
            address, size, pieces, count = _MESSAGE.unpack(header.ljust(_MESSAGE.size))
            start, length = struct.unpack("=QQ", stopped.read(pieces, 16)) if count else (0, 0)
            yield Aim(read(address, size, _LONGEST_ADDRESS), read(start, length, _LONGEST_QUERY))


def protocol_of(stopped: Stopped) -> str:
    """Of the call's socket, such as TCP or UDPv6."""
    descriptor = f"/proc/{stopped.thread}/fd/{stopped.integer(0)}"
    return os.getxattr(descriptor, "system.sockprotoname").rstrip(b"\0").decode()


class Network:
    def __init__(self, kin: Kin, allowed: Sequence[str]) -> None:
        self._kin, self._allowed, self._hosts = kin, allowed, names.Hosts()
        self._asking: set[tuple[int, int]] = set()  # threads, with their sockets to a name server

    def judge(self, stopped: Stopped, aim: Aim) -> Verdict:
        connecting = stopped.call.name == "connect"
        if not aim.address:
            asking = (stopped.thread, stopped.integer(0)) in self._asking
            is_query = asking and protocol_of(stopped).startswith("UDP")
            return self.judge_query(aim.data) if is_query else ALLOWED
        if aim.family == _AF_NETLINK or (connecting and aim.family == socket.AF_UNSPEC):
            return ALLOWED
        if aim.family == socket.AF_UNIX:
            return self._judge_path(stopped.thread, aim.path)
        if aim.family not in (socket.AF_INET, socket.AF_INET6):
            return Verdict(errno.EACCES, name=f"an address of family {aim.family}")
        self._asking.discard((stopped.thread, stopped.integer(0)))
        address, port = aim.endpoint
        protocol = "udp" if protocol_of(stopped).startswith("UDP") else "tcp"
        if port == NAME_SERVICE and address in names.name_servers():
            if not connecting:
                return self.judge_query(aim.data)
            if self._names_to_ask_for():
                self._asking.add((stopped.thread, stopped.integer(0)))
                return ALLOWED
        return self._judge_endpoint(stopped.thread, protocol, address, port)

    def judge_query(self, query: bytes) -> Verdict:
        """A resolver may add a domain of its own to a name."""
        name = names.asked_for(query)
        if any(f"{name}.".startswith(f"{one}.") for one in self._names_to_ask_for()):
            return ALLOWED
        return Verdict(errno.ECONNREFUSED, name="" if names.is_about_this_machine(name) else name)

    def look_up_for(self, aim: Aim) -> threading.Thread | None:
        """Learn the addresses of the allowed names, if one of them may be this one."""
        if aim.family not in (socket.AF_INET, socket.AF_INET6):
            return None
        found = names.names_in(self._entries(), aim.endpoint[1])
        return self._hosts.look_up(found) if found else None

    def _entries(self) -> list[str]:
        return [*self._allowed, *self._kin.hosts]

    def _names_to_ask_for(self) -> set[str]:
        return set(names.names_in(self._entries())) - {"localhost"}

    def _judge_endpoint(self, thread: int, protocol: str, address: Address, port: int) -> Verdict:
        if self._hosts.naming(self._kin.hosts, address, port):
            return ALLOWED
        if ours := self._kin.listens(thread, protocol, address, port):
            return ALLOWED
        if host := self._hosts.naming(self._allowed, address, port):
            return Verdict(None, name=names.join(host, port))
        # A server of the run may be down or not up yet. The kernel chose its port, or we know it.
        if ours is None and address.is_loopback:
            if port in _chosen_ports() or self._kin.has_listened(protocol, address, port):
                return Verdict(errno.ECONNREFUSED)
            twin = ipaddress.ip_address("127.0.0.1" if address.version == 6 else "::1")
            if self._kin.listens(thread, protocol, twin, port):  # "localhost" is both
                return Verdict(errno.ECONNREFUSED)
        return Verdict(errno.ECONNREFUSED, name=names.join(address, port))

    def _judge_path(self, thread: int, path: str) -> Verdict:
        if path.startswith("@"):
            ours = self._kin.listens_by_name(thread, path)
            if ours or path in self._entries():
                return ALLOWED
            return Verdict(errno.ECONNREFUSED, name="" if ours is None else path)
        real = resolve(thread, path)

        def among(entries: Sequence[str]) -> bool:
            paths = {os.path.realpath(entry) for entry in entries if entry.startswith(os.sep)}
            return not paths.isdisjoint((real, real.rpartition(os.sep)[0]))

        if self._kin.has_file(real) or among([*self._kin.hosts]) or _KNOWS_USERS.search(real):
            return ALLOWED
        if among(self._allowed):
            return Verdict(None, name=real)
        if _DOES_WITHOUT.search(real) or not os.path.lexists(real):
            return Verdict(errno.ENOENT)
        return Verdict(errno.ECONNREFUSED, name=real)


@functools.cache
def _chosen_ports() -> range:
    first, last = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    return range(int(first), int(last) + 1)
