"""The client of a service inside a Locust process, where threads are greenlets."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from geventhttpclient.connectionpool import ConnectionPool, SSLConnectionPool
from geventhttpclient.response import HTTPConnectionClosed, HTTPParseError, HTTPSocketPoolResponse

from resumebench.scenarios.service.clients import open_client
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.web import WebClient, check_host
from resumebench.scenarios.subjects.interface import State

_MOST_CONNECTIONS = 10_000
_CHUNK_BYTES = 65536
_IDEMPOTENT = ("GET", "HEAD", "PUT", "DELETE")
# A path that httpx would send as it is: it needs no quoting, and no part begins with a dot.
_PLAIN_PATH = re.compile(r"(/(?![./])[\w%.:@=+,~-]*)+(\?[\w%.:=&+,~-]+)?", re.ASCII)
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode

Origin = tuple[str, str, int | None]


class LoadClient:
    def __init__(
        self, service: dict[str, Any], folder: str, allow_hosts: list[str], urls: list[str]
    ) -> None:
        found, self._urls = Service.model_validate(service), urls
        transport = _Balanced(urls, found.wait_s)
        direct = partial(_Direct, transport, allow_hosts) if found.requests else None
        self._client = open_client(
            found, Path(folder), allow_hosts, transport=transport, client_type=direct
        )

    def call(
        self, method: str, turn: int, run: str, arguments: Sequence[Any], notes: dict[str, Any]
    ) -> State:
        url = self._urls[turn % len(self._urls)]
        state: State = getattr(self._client, method)(url, run, *arguments, dict(notes))
        notes.update(state.detail["notes"])
        return state

    def close(self) -> None:
        self._client.close()


class _Direct(WebClient):
    """For the [requests] of a service file. httpx takes more than half of a generator's time, so a
    plain request with a plain reply goes past it. All others go through it, and none goes twice."""

    def __init__(self, balanced: "_Balanced", allow_hosts: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        check_host(base := self.base_url, allow_hosts)
        self._send = partial(balanced.send, _origin(base))
        self._prefix = base.raw_path.decode().rstrip("/")
        self._has_plain_base = not (base.userinfo or base.query)
        self._usual = {b"Host": base.netloc, **_by_name(self.headers.raw)}

    def request(self, method: str, url: Any, **parts: Any) -> httpx.Response:
        if (
            parts["data"]
            or self.cookies
            or not (self._has_plain_base and _PLAIN_PATH.fullmatch(url))
        ):
            return super().request(method, url, **parts)
        body, headers = parts["content"] or b"", self._usual | _by_name(parts["headers"].items())
        if parts["json"] is not None:
            body = _as_json(parts["json"]).encode()
            headers.setdefault(b"Content-Type", b"application/json")
        try:
            outcome = self._send(method, self._prefix + url, body, headers)
            if _is_plain(outcome):
                content = b"".join(_Body(outcome))
                return _Reply(outcome, content, partial(self.build_request, method, url, **parts))
        except httpx.TransportError as error:
            outcome = error
        return super().request(method, url, **parts, extensions={"outcome": outcome})


def _is_plain(reply: Any) -> bool:
    is_short = (reply.content_length or _CHUNK_BYTES) < _CHUNK_BYTES or reply.message_complete
    needs_httpx = "set-cookie" in reply or "content-encoding" in reply
    return is_short and 200 <= reply.status_code < 300 and not needs_httpx


class _Reply(httpx.Response):
    """Its request is built only if a message has to show it."""

    def __init__(self, reply: Any, content: bytes, build: Callable[[], httpx.Request]) -> None:
        super().__init__(
            reply.status_code, headers=_fields(reply), stream=httpx.ByteStream(content)
        )
        self._content, self._build = content, build

    @property
    def request(self) -> httpx.Request:
        return self._build()

    @request.setter
    def request(self, request: httpx.Request) -> None:
        self._build = lambda: request


class _Balanced(httpx.BaseTransport):
    """Sends on the connections of Locust's client, and reads with its parser, which are much faster
    than httpx's. Like a load balancer, it passes over a replica that does not listen."""

    def __init__(self, urls: Sequence[str], timeout_s: float) -> None:
        self._replicas = [_origin(httpx.URL(url)) for url in urls]
        self._timeout_s = timeout_s
        self._pools: dict[Origin, Any] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        reply = request.extensions.pop("outcome", None)  # if it has been sent already
        if isinstance(reply, Exception):
            raise reply
        if reply is None:
            path, headers = request.url.raw_path.decode(), _by_name(request.headers.raw)
            reply = self.send(_origin(request.url), request.method, path, request.content, headers)
        return httpx.Response(reply.status_code, headers=_fields(reply), stream=_Body(reply))

    def send(
        self, origin: Origin, method: str, path: str, body: bytes, headers: dict[bytes, bytes]
    ) -> Any:
        headers.pop(b"Transfer-Encoding", None)  # the whole body is at hand
        if body or method not in ("GET", "HEAD", "DELETE"):
            headers[b"Content-Length"] = b"%d" % len(body)
        lines = [f"{method} {path} HTTP/1.1".encode(), *map(b": ".join, headers.items())]
        if len((head := b"\r\n".join(lines)).splitlines()) != len(lines):
            raise httpx.LocalProtocolError("a header has a line break")
        message, origins = b"%b\r\n\r\n%b" % (head, body), [origin]
        if origin in self._replicas:
            first = self._replicas.index(origin)
            origins = self._replicas[first:] + self._replicas[:first]
        for origin in origins:
            try:
                return _exchange(self._pool(origin), method, message, method in _IDEMPOTENT)
            except ConnectionRefusedError:
                continue
            except (OSError, HTTPParseError) as error:
                raise httpx.TransportError(type(error).__name__) from None
        raise httpx.ConnectError("no replica listens")

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _pool(self, origin: Origin) -> Any:
        if origin not in self._pools:
            scheme, host, port = origin
            pool, usual = (SSLConnectionPool, 443) if scheme == "https" else (ConnectionPool, 80)
            self._pools[origin] = pool(
                *(host, port or usual) * 2,  # where to connect, and whom to ask for
                size=_MOST_CONNECTIONS,
                connection_timeout=self._timeout_s,
                network_timeout=self._timeout_s,
            )
        return self._pools[origin]


def _exchange(pool: Any, method: str, message: bytes, may_repeat: bool) -> Any:
    """The reply, as far as its headers. It gives the connection back to the pool."""
    connection = pool.get_socket()
    try:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # it may have replied
            connection.sendall(message)
    except BaseException:
        pool.release_socket(connection)
        raise
    try:
        return HTTPSocketPoolResponse(connection, pool, method=method)
    except HTTPConnectionClosed:
        if not may_repeat:
            raise
    return _exchange(pool, method, message, False)


class _Body(httpx.SyncByteStream):
    def __init__(self, reply: Any) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := self._reply.read(_CHUNK_BYTES):
                yield bytes(chunk)
        except (OSError, HTTPParseError) as error:
            raise httpx.ReadError(type(error).__name__) from None

    def close(self) -> None:
        self._reply.release()


def _by_name(headers: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """With one spelling for each name, so that a later header replaces an earlier one."""
    return {name.title(): value for name, value in headers}


def _fields(reply: Any) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.items()]


def _origin(url: httpx.URL) -> Origin:
    return url.scheme, url.host, url.port
