"""A MongoDB connection string, and the same for another database or through a tunnel."""

import ipaddress
import re
import warnings
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import unquote_plus

from pymongo.errors import PyMongoError
from pymongo.uri_parser import parse_host, parse_uri

from resumebench.errors import BadInput
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.secrets import redact, remember, remember_parts

_PARTS = re.compile(r"(mongodb(?:\+srv)?://(?:[^@/]*@)?)([^@/?]+)(?:/([^@?]*))?(?:\?([^@]*))?")
_HOW = (
    "Write it as mongodb://USER:PASSWORD@HOST:PORT/?OPTIONS, with @ : / in a password as "
    "%40 %3A %2F."
)


@dataclass(frozen=True, repr=False)
class Url:
    login: str  # with the scheme
    hosts: str
    options: tuple[str, ...]

    @classmethod
    def parse(cls, dsn: str) -> Self:
        """Raises BadInput. Its password is hidden in all output from then on."""
        if not (parts := _PARTS.fullmatch(dsn := dsn.strip())):
            raise BadInput(f"--dsn is not a MongoDB connection string. {_HOW}")
        login, hosts, database, query = parts.groups("")
        password = login.partition("://")[2].partition(":")[2].removesuffix("@")
        for secret in (password, unquote_plus(password)):
            remember(secret)
        remember_parts(dsn)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")  # of an option that it would drop
                parsed = parse_uri(dsn)
        except (PyMongoError, ValueError, Warning, OSError) as error:
            # Without a login, what the parser quotes may be a password that was mistyped.
            said = f": {redact(str(error)).rstrip('.')}" if password else ""
            raise BadInput(f"--dsn is not a MongoDB connection string{said}. {_HOW}") from None
        options = tuple(filter(None, re.split("[&;]" if "&" not in query else "&", query)))
        # The database in a URL is also where its user is looked up, and ours take its place.
        if parsed["username"] and "authSource" not in parsed["options"]:
            mechanism = parsed["options"].get("authMechanism", "SCRAM")
            if mechanism.startswith(("SCRAM", "DEFAULT")):
                options += (f"authSource={database or 'admin'}",)
        return cls(login, hosts, options)

    def text(self, database: str = "") -> str:
        return f"{self.login}{self.hosts}/{database}?{'&'.join(self.options)}".removesuffix("?")

    def on_this_machine(self) -> Endpoint | None:
        """To another host, a loopback address would mean another server."""
        if self.hosts.endswith(".sock"):
            raise BadInput("other hosts cannot use a socket file. Give --dsn the server's address.")
        servers = [parse_host(host) for host in self.hosts.split(",")]
        if not any(_is_loopback(host) for host, _ in servers):
            return None
        (host, port), *others = servers
        if others:
            raise BadInput("--dsn: other hosts cannot reach these servers. Name only the primary.")
        return Endpoint(LOOPBACK if host == "localhost" else host, port or 0)

    def through(self, tunnel: Endpoint) -> Self:
        """The members of a replica set would otherwise be sought under their own addresses."""
        kept = [o for o in self.options if not o.lower().startswith("directconnection=")]
        return replace(
            self, hosts="{}:{}".format(*tunnel), options=(*kept, "directConnection=true")
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
