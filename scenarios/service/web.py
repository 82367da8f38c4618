"""HTTP as every client uses it: only to allowed hosts, bounded in size and time, never retried."""

import functools
import ipaddress
import ssl
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, cast

import httpx
from httpx_sse import EventSource

from resumebench.errors import BadInput
from resumebench.scenarios.service.curl import as_curl, shown_reply, shown_url
from resumebench.scenarios.subjects.interface import Refusal
from resumebench.secrets import redact

LARGEST_REPLY_BYTES = 8_000_000
_MOST_REDIRECTS = 5
# Servers close an idle connection after 2 s or more, and a request that crossed that would be lost.
_IDLE_S = 1

# Takes a request as a curl command, and the status of its reply if it had one.
Record = Callable[[str, int | None], None]


class ServiceError(Exception):
    """The service failed a request, or could not be reached."""


class Unsettled(ServiceError):
    """A request was accepted, and the run neither asked nor finished in time."""


class Unreadable(BadInput):
    """A reply cannot be read the way that the service file says."""


class HostRefused(BadInput):
    """A request would have gone to another machine."""


class Refused(Refusal):
    """A reply with a 4xx status, or one that its protocol calls a refusal of that `sort`."""

    def __init__(self, response: httpx.Response, sort: str = "") -> None:
        super().__init__(shown_reply(response))
        self.response = response
        self.reply_type = sort or f"HTTP {response.status_code}"


def check_host(url: httpx.URL | str, allow_hosts: Collection[str]) -> None:
    """No name is looked up, since it could give another address when the request is sent."""
    url = httpx.URL(url)
    host, port = url.host, url.port or (443 if url.scheme == "https" else 80)
    if not (
        _is_here(host)
        or {host, f"{host}:{port}"} & {name.lower().strip("[]") for name in allow_hosts}
    ):
        raise HostRefused(
            f"{shown_url(url)} is not on this machine's loopback, so nothing was sent "
            f"there. If it is a test system of yours, add --allow-host {host}."
        )


@functools.lru_cache
def _is_here(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Web:
    """An httpx client for each replica, on which a 4xx or a 5xx raises."""

    def __init__(
        self,
        allow_hosts: Collection[str] = (),
        timeout_s: float = 20,
        headers: Mapping[str, str] | None = None,
        record: Record | None = None,
        transport: httpx.BaseTransport | None = None,
        client_type: Callable[..., httpx.Client] | None = None,
    ) -> None:
        self.local = threading.local()  # `polling` is set while requests are not to be recorded
        self._allow_hosts = allow_hosts
        self._timeout_s = timeout_s
        self._headers = {"Accept-Encoding": "identity", **(headers or {})}
        self._record = record
        self._transport, self._client_type = transport, client_type or WebClient
        self._clients: dict[str, httpx.Client] = {}
        self._lock = threading.Lock()

    def at(self, url: str) -> httpx.Client:
        with self._lock:
            if url not in self._clients:
                limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_S)
                inner = self._transport or httpx.HTTPTransport(verify=trust(), limits=limits)
                self._clients[url] = self._client_type(
                    base_url=url,
                    headers=as_headers(self._headers),
                    transport=_Bounded(inner, self._allow_hosts, self._timeout_s, self._note),
                    timeout=self._timeout_s,
                    follow_redirects=True,
                    max_redirects=_MOST_REDIRECTS,
                    trust_env=False,  # a proxy is another machine
                    event_hooks={"response": [_raise_for_status]},
                )
            return self._clients[url]

    def close(self) -> None:
        with self._lock:
            while self._clients:
                self._clients.popitem()[1].close()

    def _note(self, request: httpx.Request, status: int | None) -> None:
        polling = getattr(self.local, "polling", False) or "poll" in request.extensions
        if self._record and not polling:
            self._record(as_curl(request), status)


class WebClient(httpx.Client):
    """Leaves out work that a load generator could not spare."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._jar, self._base = _Jar(), str(self.base_url).rstrip("/")

    @property
    def cookies(self) -> httpx.Cookies:
        return self._jar

    @cookies.setter
    def cookies(self, cookies: Any) -> None:
        self._jar = _Jar(cookies)

    def build_request(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Request:
        if isinstance(url, str) and url.startswith("/"):
            url = self._base + url  # httpx would parse it three times
        return super().build_request(method, url, **options)


class _Jar(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


class _Bounded(httpx.BaseTransport):
    """Every request passes here, also one that a redirect or a user's client makes."""

    def __init__(
        self,
        inner: httpx.BaseTransport,
        allow_hosts: Collection[str],
        timeout_s: float,
        note: Callable[[httpx.Request, int | None], None],
    ) -> None:
        self._inner, self._allow_hosts, self._timeout_s = inner, allow_hosts, timeout_s
        self._note = note

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        check_host(request.url, self._allow_hosts)
        request.read()  # so that it can be shown after it has been sent
        until_s, status = time.monotonic() + self._timeout_s, None
        try:
            response = self._inner.handle_request(request)
            status = response.status_code
            try:
                body = b"".join(self._limited(request, response, until_s))
            finally:
                response.close()
        except httpx.TimeoutException:
            said = f"had no whole reply after {self._timeout_s:g} s (`wait_s`)"
            raise ServiceError(f"{_line(request)} {said}.") from None
        except httpx.RequestError as error:
            said = redact(f"{type(error).__name__}: {error}")
            raise ServiceError(f"{_line(request)} had no reply: {said}") from None
        finally:
            self._note(request, status)
        response.headers.pop("content-encoding", None)  # the body is unpacked already
        return httpx.Response(response.status_code, headers=response.headers, content=body)

    def close(self) -> None:
        self._inner.close()

    @staticmethod
    def _limited(
        request: httpx.Request, response: httpx.Response, until_s: float
    ) -> Iterator[bytes]:
        size = 0
        packed = "content-encoding" in response.headers
        for chunk in response.iter_bytes() if packed else cast(Iterable[bytes], response.stream):
            if (size := size + len(chunk)) > LARGEST_REPLY_BYTES:
                raise Unreadable(
                    f"the reply to {_line(request)} is larger than the limit of "
                    f"{LARGEST_REPLY_BYTES:,} bytes."
                )
            if time.monotonic() > until_s:
                raise httpx.ReadTimeout("")
            yield chunk


def as_headers(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    """A line break in a value would begin a header of its own."""
    for name, value in headers.items():
        if any(character < " " and character != "\t" for character in value):
            raise Unreadable(f'the value of the header "{name}" has a control character.')
    return {name.encode(): value.strip().encode() for name, value in headers.items()}


def documents(response: httpx.Response) -> list[Any]:
    """The reply as JSON: its body, or the data of each of its server-sent events that is JSON."""
    if response.headers.get("content-type", "").startswith("text/event-stream"):
        found = []
        for event in EventSource(response).iter_sse():
            try:
                found.append(event.json())
            except (ValueError, RecursionError):
                continue  # such as "[DONE]"
        return found
    try:
        return [response.json()] if response.content else []
    except (ValueError, RecursionError):
        raise Unreadable(
            f"the reply is neither JSON nor server-sent events. {shown_reply(response)}"
        ) from None


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_client_error:
        raise Refused(response)
    if response.is_server_error:
        raise ServiceError(shown_reply(response))


def _line(request: httpx.Request) -> str:
    return f"{request.method} {shown_url(request.url)}"


@functools.cache
def trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()
