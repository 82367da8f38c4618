"""The Docker engine, the labels on what a run makes there, and the removal of what is left."""

import contextlib
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException, NotFound

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote.agent import owner

RUN_LABEL = "resumebench.run"
OWNER_LABEL = "resumebench.owner"
_REPLY_S = 120


@contextlib.contextmanager
def open_engine(needed_by: str) -> Iterator[docker.DockerClient]:
    try:
        client = docker.from_env(timeout=_REPLY_S, max_pool_size=32)
    except (DockerException, OSError) as error:
        raise BadInput(
            f"{needed_by}: no Docker engine answers. Start Docker, check that `docker ps` works "
            f"for this user, or set DOCKER_HOST. ({_root_cause(error)})"
        ) from None
    with contextlib.closing(client):
        yield client


def _root_cause(error: BaseException) -> BaseException:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


@contextlib.contextmanager
def explained(what: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        said = error.explanation if isinstance(error, APIError) else _root_cause(error)
        raise InstrumentError(f"{what}: {str(said).rstrip('.')}. {remedy}".strip()) from None


def remove_abandoned(client: docker.DockerClient) -> Iterator[str]:
    """Remove the containers and networks of runs that have ended, and name each."""
    ours: dict[str, str | list[str] | bool] = {"label": OWNER_LABEL}
    with explained("Docker could not remove what a run left"):
        for container in client.api.containers(all=True, filters=ours):
            if owner.has_ended(container["Labels"][OWNER_LABEL]):
                remove_container(client, container["Id"])
                yield f"container {container['Names'][0].lstrip('/')}"
        for network in client.api.networks(filters=ours):
            if owner.has_ended(network["Labels"][OWNER_LABEL]):
                with contextlib.suppress(NotFound):
                    client.api.remove_network(network["Id"])
                    yield f"network {network['Name']}"


def remove_container(client: docker.DockerClient, container: str) -> None:
    with contextlib.suppress(NotFound):
        try:
            client.api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code != 409:  # the engine is already removing it
                raise
            client.api.wait(container, timeout=_REPLY_S, condition="removed")
