"""Notes whom the user's code contacts, and under --offline refuses all that is not allowed.

Python tells its audit hooks of every look-up, connection and program before it happens. What a
library does in C goes unseen, so psycopg, which many workflows use, is watched at its entrance.
"""

import contextlib
import functools
import ipaddress
import os
import socket
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from resumebench.scenarios.check.project import users_line

_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")
_EVENTS = frozenset([*_LOOK_UPS, *_SENDS, *_STARTS])


class RefusedOffline(ConnectionRefusedError):
    """An OSError, so that clients take it as they would any dead network."""


@dataclass
class Network:
    offline: bool
    hosts: Collection[str]  # allowed: NAME, NAME:PORT or a socket's path
    programs: Collection[str]  # allowed, by name
    ours: set[str] = field(default_factory=set)  # the store and the receiver, as HOST:PORT
    # By host or program: what became of it, and the user's line that asked first.
    contacts: dict[str, dict[str, Any]] = field(default_factory=dict)
    _names: dict[str, list[str]] = field(default_factory=dict)  # by address, the latest first

    def watch(self) -> None:
        """For the rest of this process, and in its forks."""
        events, heard, look_up = _EVENTS, self._heard, socket.getaddrinfo

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in events:
                heard(event, args)

        @functools.wraps(look_up)
        def remembering(host: Any, *args: Any, **kwargs: Any) -> Any:
            found = look_up(host, *args, **kwargs)
            for *_, (address, *_) in found:
                names = [_text(host), *self._names.get(str(address), ())]
                self._names[str(address)] = list(dict.fromkeys(names))
            return found

        sys.addaudithook(hook)
        socket.getaddrinfo = remembering
        with contextlib.suppress(ImportError):
            import psycopg

            for kind in (psycopg.Connection, psycopg.AsyncConnection):
                setattr(kind, "connect", self._watched(vars(kind)["connect"].__func__))  # noqa: B010
            psycopg.connect = psycopg.Connection.connect

    def admit_postgres(self, conninfo: str) -> None:
        self.ours.update(f"{host}:{port}" for host, port in _servers(conninfo, {}))

    def _watched(self, connect: Callable[..., Any]) -> Any:
        def watched(kind: Any, /, conninfo: str = "", **kwargs: Any) -> Any:
            for host, port in _servers(conninfo, kwargs):
                self._contact([*self._names.get(host, ()), host], port)
            return connect(kind, conninfo, **kwargs)

        return classmethod(watched)

    def _heard(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _STARTS:
            name = _program(event, args)
            if not _asked_by_python_itself():
                self._judge(name, "program", name in self.programs)
        elif event in _LOOK_UPS:
            name, port = _text(args[0]), args[1] if args[1:] else None
            if not _needs_no_name_server(name):
                self._contact([name], _text(port) if port else None)
        elif isinstance(address := args[1], tuple) and isinstance(address[0], str | bytes):
            host = _text(address[0])
            self._contact([*self._names.get(host, ()), host], str(address[1]))
        elif isinstance(address, str | bytes):
            self._contact([os.fsdecode(address)], None)

    def _contact(self, names: list[str], port: str | None) -> None:
        """`names` are all of one host. A look-up may not say which port it is for."""

        def among(entries: Collection[str]) -> bool:
            if port is None:
                entries = [*entries, *(entry.rpartition(":")[0] for entry in entries)]
            return any(name in entries or f"{name}:{port}" in entries for name in names)

        if not among(self.ours):
            self._judge(f"{names[0]}:{port}" if port else names[0], "host", among(self.hosts))

    def _judge(self, name: str, kind: str, allowed: bool) -> None:
        refused = self.offline and not allowed
        contact = self.contacts.setdefault(name, {"kind": kind, "refused": refused, "line": None})
        contact["line"] = contact["line"] or users_line()
        if refused:
            raise RefusedOffline(f"--offline refused {name}. --allow-{kind} {name} would allow it.")


def _text(host: Any) -> str:
    return (host.decode(errors="replace") if isinstance(host, bytes) else str(host or "")).lower()


def _needs_no_name_server(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name in ("", "localhost", socket.gethostname().lower())


def _servers(conninfo: str, given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from psycopg.conninfo import conninfo_to_dict

    keys = {**conninfo_to_dict(conninfo), **given}
    hosts = keys.get("hostaddr") or keys.get("host") or os.environ.get("PGHOST", "localhost")
    ports = str(keys.get("port") or os.environ.get("PGPORT", 5432)).split(",")
    for number, host in enumerate(str(hosts).split(",")):
        yield host if host.startswith("/") else host.lower(), ports[min(number, len(ports) - 1)]


def _program(event: str, args: tuple[Any, ...]) -> str:
    """A shell's command line can start anything, so it counts as the shell."""
    if event == "os.system":
        return "sh"
    return PurePath(os.fsdecode(args[0]) if not isinstance(args[0], int) else str(args[0])).name


def _asked_by_python_itself() -> bool:
    """These two run `uname` and `ldconfig`, and SDKs use them as they start."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "subprocess"):
        frame = frame.f_back
    return bool(frame) and frame.f_globals.get("__name__") in ("platform", "ctypes.util")
