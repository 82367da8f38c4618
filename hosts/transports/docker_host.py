"""A host that is a container, on a private network that lasts as long as the run."""

import contextlib
import itertools
import secrets
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import docker
from docker.errors import DockerException
from docker.models.images import Image
from docker.types import DriverConfig, LogConfig, Mount
from docker.utils.socket import STDOUT

from resumebench.hosts.host import Stream
from resumebench.hosts.remote.agent import owner
from resumebench.hosts.transports.docker_engine import (
    OWNER_LABEL,
    RUN_LABEL,
    explained,
    open_engine,
    remove_container,
)
from resumebench.hosts.transports.docker_images import CACHE_FOLDER, Images

_SILENCE_S = 3600  # a host is given up long before


class Network:
    """What one run's containers share."""

    def __init__(self, client: docker.DockerClient, progress: Callable[[str], None]) -> None:
        run = secrets.token_hex(4)
        self.client = client
        self.images = Images(client, progress)
        self.name = f"resumebench-{run}"
        self.labels = {RUN_LABEL: run, OWNER_LABEL: owner.this_process()}
        self.numbers = itertools.count(1)
        self.kept: set[tuple[str | None, str]] = set()  # environments put into images, by base
        self.keeping = threading.Lock()


@contextlib.contextmanager
def open_network(host: str, progress: Callable[[str], None]) -> Iterator[Network]:
    with open_engine(f'host "{host}"') as client:
        network = Network(client, progress)
        with explained(
            f'host "{host}": Docker could not make a network',
            "`resumebench clean` removes those that killed runs left.",
        ):
            client.api.create_network(network.name, driver="bridge", labels=network.labels)
        try:
            yield network
        finally:
            with contextlib.suppress(DockerException, OSError):  # `clean` will find it
                client.api.remove_network(network.name)


class _ContainerStream:
    def __init__(self, attached: Any) -> None:
        self._attached = attached  # closes the socket when it is collected
        self._socket = getattr(attached, "_sock", attached)
        # With any timeout, a read over TLS waits outside OpenSSL, where a write cannot upset it.
        self._socket.settimeout(_SILENCE_S)
        # The SDK's own reading waits on the descriptor, and misses what TLS has already decrypted.
        self._frames = self._socket.makefile("rb")
        self._stderr = b""

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def read(self) -> bytes:
        with contextlib.suppress(OSError, ValueError, struct.error):
            while True:
                stream, size = struct.unpack(">BxxxL", self._frames.read(8))
                frame: bytes = self._frames.read(size)
                if stream != STDOUT:
                    self._stderr = (self._stderr + frame)[-2000:]
                elif frame:
                    return frame
        return b""

    def last_errors(self) -> str:
        return self._stderr.decode(errors="replace")

    def cut_off(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut_off()
        self._frames.close()
        self._attached.close()
        self._socket.close()


@dataclass(eq=False)
class DockerHost:
    """One run's container. Launching it again gives a new one, as after a reboot."""

    name: str
    network: Network = field(repr=False)
    base: Image
    python: str | None = None
    user: str = "root"
    kind: str = "docker"
    private_address: str = ""
    container: str = ""

    @contextlib.contextmanager
    def launch(self, argv: Sequence[str]) -> Iterator[Stream]:
        api = self.network.client.api
        with contextlib.ExitStack() as scope:
            with explained(f'host "{self.name}": Docker could not start its container'):
                self.container = f"{self.network.name}-{next(self.network.numbers)}"
                scope.callback(self._remove, self.container)
                self._create(argv)
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                stream = _ContainerStream(api.attach_socket(self.container, streams))
                scope.callback(stream.close)
                api.start(self.container)
            # A command that ends at once takes its container with it, and the stream says why.
            with contextlib.suppress(DockerException, KeyError):
                networks = api.inspect_container(self.container)["NetworkSettings"]["Networks"]
                self.private_address = networks[self.network.name]["IPAddress"]
            yield stream

    def kill(self) -> None:
        """SIGKILL for the whole container, with no warning to anything in it."""
        with explained(f'host "{self.name}": Docker could not kill its container'):
            self.network.client.api.kill(self.container)

    def keep(self, environment: str) -> None:
        """Put an environment made in this container into the image that later ones start from."""
        network, key = self.network, (self.base.id, environment)
        with network.keeping, explained(f'host "{self.name}": Docker could not copy from it'):
            if key not in network.kept:
                archive, _ = network.client.api.get_archive(self.container, environment)
                network.images.add_environment(self.base, archive)
                network.kept.add(key)

    def _create(self, argv: Sequence[str]) -> None:
        api, labels = self.network.client.api, self.network.labels
        # Stores live in /tmp: on a volume they get the disk's own speed and durability.
        scratch = Mount("/tmp", None, labels=labels, driver_config=DriverConfig("local"))
        api.create_container(
            str(self.network.images.for_workers(self.base).id),
            entrypoint=list(argv),
            command=[],
            name=self.container,
            hostname=self.container,
            user=self.user,
            labels=labels,
            environment={"RESUMEBENCH_CACHE": CACHE_FOLDER, "LANG": "C.UTF-8"},
            # Attached, so that the end of our stream is the end of the agent's input.
            stdin_open=True,
            detach=False,
            host_config=api.create_host_config(
                init=True,
                auto_remove=True,
                network_mode=self.network.name,
                mounts=[scratch],
                shm_size="256m",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                # The stream carries the database's password.
                log_config=LogConfig(type="none"),
            ),
        )

    def _remove(self, container: str) -> None:
        with contextlib.suppress(DockerException, OSError):  # `clean` will find it
            remove_container(self.network.client, container)
