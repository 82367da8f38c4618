"""One client for any service: start a run, answer it, read it, and have it go on."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import httpx

from resumebench.scenarios.service.clients.ag_ui import AgUi
from resumebench.scenarios.service.clients.agent_server import AgentServer
from resumebench.scenarios.service.clients.client import Client, merged
from resumebench.scenarios.service.clients.protocol import MISSING, Api, uuid_of
from resumebench.scenarios.service.clients.python_file import PythonFile, defines
from resumebench.scenarios.service.clients.templates import Templates
from resumebench.scenarios.service.curl import remember_secrets
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_text
from resumebench.scenarios.service.web import Record, Web

__all__ = ["MISSING", "Client", "merged", "open_client", "takes_messages", "uuid_of"]


def open_client(
    service: Service,
    folder: Path,
    allow_hosts: Collection[str] = (),
    environ: Mapping[str, str] = os.environ,
    record: Record | None = None,
    transport: httpx.BaseTransport | None = None,
    client_type: Callable[..., httpx.Client] | None = None,
) -> Client:
    """`record` is given each request but the polls, once it is over."""
    remember_secrets(service, service.variables(environ))
    secrets = service.secrets(environ)
    headers = {name: fill_text(text, secrets) for name, text in service.headers.items()}
    web = Web(allow_hosts, service.wait_s, headers, record, transport, client_type)
    return Client(_api(service, folder), web, secrets, service.wait_s, service.settle_s)


def takes_messages(service: Service, folder: Path) -> bool:
    if service.requests:
        return service.requests.message is not None
    if service.client:
        return defines(folder / service.client, "message")
    if service.protocol == "langgraph":
        return "messages" in service.input
    return service.protocol == "ag-ui" and bool(service.extra.get("messages"))


def _api(service: Service, folder: Path) -> Api:
    if service.requests:
        return Templates(service.requests)
    if service.client:
        return PythonFile(folder / service.client)
    # Their libraries are installed only for a service that needs them.
    if service.protocol == "mcp":
        from resumebench.scenarios.service.clients.mcp import Mcp

        return Mcp(service)
    if service.protocol == "a2a":
        from resumebench.scenarios.service.clients.a2a import A2a

        return A2a(service)
    return AgentServer(service) if service.protocol == "langgraph" else AgUi(service)
