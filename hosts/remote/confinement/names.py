"""The hosts that confined code may reach, and the names that it asks a name server for."""

import contextlib
import functools
import ipaddress
import re
import socket
import threading
from collections.abc import Iterable
from pathlib import Path

from resumebench.hosts.remote.confinement.kin import Address, unmapped

_HEADER_BYTES = 12
_LONGEST_LABEL = 63


class Hosts:
    """Each entry is HOST, HOST:PORT or a socket's path."""

    def __init__(self) -> None:
        self._found: dict[str, set[Address]] = {}  # every address that a name has had

    def naming(self, entries: Iterable[str], address: Address, port: int) -> str | None:
        """The host of the entry that covers this address, as far as names have been looked up."""
        for host, its_port in map(split, entries):
            known = (address_of(host), *self._found.get(host, ()))
            if its_port in (None, port) and address in known:
                return host
        return None

    def look_up(self, names: Iterable[str]) -> threading.Thread:
        """A name server may be slow, and the agent must not wait for it."""

        def look() -> None:
            for name in names:
                with contextlib.suppress(OSError, ValueError):
                    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
                    addresses = {a for *_, (text, *_) in found if (a := address_of(str(text)))}
                    self._found[name] = self._found.get(name, set()) | addresses

        (thread := threading.Thread(target=look, daemon=True)).start()
        return thread


@functools.cache
def split(entry: str) -> tuple[str, int | None]:
    host, _, port = entry.rpartition(":")
    if address_of(entry) or not (host and port.isdigit()):
        return entry, None
    return host.strip("[]"), int(port)


def join(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


@functools.cache
def address_of(host: str) -> Address | None:
    try:
        return unmapped(ipaddress.ip_address(host.partition("%")[0]))
    except ValueError:
        return None


def names_in(entries: Iterable[str], port: int | None = None) -> list[str]:
    """Those that are no addresses or paths, and that cover `port` if one is given."""
    hosts = [host for host, its in map(split, entries) if port is None or its in (None, port)]
    return [host for host in hosts if not (address_of(host) or host.startswith(("/", "@")))]


def name_servers() -> set[Address | None]:
    with contextlib.suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        if listed := re.findall(r"(?m)^nameserver\s+(\S+)", text):
            return set(map(address_of, listed))
    return {address_of("127.0.0.1")}


def asked_for(query: bytes) -> str:
    """The name in a DNS query (RFC 1035, 4.1), or "" if this is none."""
    labels, at = [], _HEADER_BYTES
    while at < len(query) and 0 < (size := query[at]) <= _LONGEST_LABEL:
        labels.append(query[at + 1 : at + 1 + size].decode("ascii", "replace"))
        at += 1 + size
    name = ".".join(labels).lower()
    return name if query[at : at + 1] == b"\0" and re.fullmatch(r"[\w.-]+", name, re.ASCII) else ""


def is_about_this_machine(name: str) -> bool:
    """Servers and mail clients ask what this machine is called, and do without an answer."""
    own = ("localhost", socket.gethostname().lower().partition(".")[0])
    return name.endswith(".arpa") or name.partition(".")[0] in own
