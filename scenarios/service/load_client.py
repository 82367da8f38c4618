"""The client of a service inside a Locust process, where threads are greenlets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
from geventhttpclient import HTTPClient
from geventhttpclient.response import HTTPParseError

from resumebench.scenarios.service.clients import open_client
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.subjects.interface import State

_MOST_CONNECTIONS = 10_000
_CHUNK_BYTES = 65536

Origin = tuple[str, str, int | None]


class LoadClient:
    def __init__(
        self, service: dict[str, Any], folder: str, allow_hosts: list[str], urls: list[str]
    ) -> None:
        found, self._urls = Service.model_validate(service), urls
        transport = _Balanced(urls, found.wait_s)
        self._client = open_client(found, Path(folder), allow_hosts, transport=transport)

    def call(
        self, method: str, turn: int, run: str, arguments: Sequence[Any], notes: dict[str, Any]
    ) -> State:
        url = self._urls[turn % len(self._urls)]
        state: State = getattr(self._client, method)(url, run, *arguments, dict(notes))
        notes.update(state.detail["notes"])
        return state

    def close(self) -> None:
        self._client.close()


class _Balanced(httpx.BaseTransport):
    """Sends with Locust's own client, which is much faster than httpx's. Like a load balancer, it
    passes over a replica that does not listen."""

    def __init__(self, urls: Sequence[str], timeout_s: float) -> None:
        self._replicas = [_origin(httpx.URL(url)) for url in urls]
        self._timeout_s = timeout_s
        self._pools: dict[Origin, Any] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        origins = [origin := _origin(request.url)]
        if origin in self._replicas:
            first = self._replicas.index(origin)
            origins = self._replicas[first:] + self._replicas[:first]
        path = request.url.raw_path.decode()
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers.raw}
        for origin in origins:
            try:
                reply = self._pool(origin).request(request.method, path, request.content, headers)
            except ConnectionRefusedError:
                continue
            except (OSError, HTTPParseError) as error:
                raise httpx.TransportError(type(error).__name__) from None
            fields = [(name, value.encode("latin-1")) for name, value in reply.items()]
            return httpx.Response(reply.status_code, headers=fields, stream=_Body(reply))
        raise httpx.ConnectError("no replica listens")

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _pool(self, origin: Origin) -> Any:
        if origin not in self._pools:
            scheme, host, port = origin
            self._pools[origin] = HTTPClient(
                host,
                port,
                ssl=scheme == "https",
                concurrency=_MOST_CONNECTIONS,
                connection_timeout=self._timeout_s,
                network_timeout=self._timeout_s,
            )
        return self._pools[origin]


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


def _origin(url: httpx.URL) -> Origin:
    return url.scheme, url.host, url.port
