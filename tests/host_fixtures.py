"""Real hosts for tests: containers, and SSH servers at addresses of their own.

`docker_hosts` and `ssh_hosts` are lists for `measure(settings={"hosts": ...})`, `hosts_file` writes
a file for `--hosts`, and `hosts` gives a pair of each kind in turn.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from watching import wait_until

from resumebench.errors import BadInput
from resumebench.hosts.environments import interpreter
from resumebench.hosts.fleet import open_fleet, read_hosts
from resumebench.hosts.hosts_file import Container
from resumebench.hosts.remote.agent import owner
from resumebench.hosts.remote.install.provision import cache_folder
from resumebench.hosts.transports.docker_engine import OWNER_LABEL, open_engine, remove_container
from resumebench.hosts.transports.docker_images import LOCAL_BASE
from resumebench.orchestrator.programs.table import program_named

ROOT = Path(__file__).parents[1]
SECOND_CLOCK_AHEAD_S = 5

_SERVE = """
echo 'tester:*:1000:1000::/home/test er:/bin/bash' >>/etc/passwd
mkdir -p /run/sshd '/home/test er' && chown -R 1000 '/home/test er'
printf '%s' "$HOST_KEY" >/etc/host_key && chmod 600 /etc/host_key
printf '%s' "$CLIENT_KEY" >/etc/authorized_keys
echo 'echo Welcome, says the login shell' >'/home/test er/.bashrc'
exec "$@" /usr/sbin/sshd -D -f /dev/null -h /etc/host_key -o AuthorizedKeysFile=/etc/authorized_keys
"""


def new_key(path, *options):
    command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path, *options]
    subprocess.run(command, check=True)
    return Path(f"{path}.pub").read_text()


@contextlib.contextmanager
def one_at_a_time():
    """Test files run side by side, and should not all build the same image."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="session")
def docker_engine():
    """A client of the engine, once the local base image exists."""
    with contextlib.ExitStack() as scope:
        try:
            client = scope.enter_context(open_engine("the tests"))
        except BadInput:
            pytest.skip("needs a Docker engine")
        if not (shutil.which("docker") and shutil.which("apt-get")):
            pytest.skip("needs docker and apt-get, to make a base image")
        with one_at_a_time():
            subprocess.run([ROOT / "scripts/base_image.sh"], check=True)
        os.environ["RESUMEBENCH_IMAGE"] = LOCAL_BASE
        yield client


@pytest.fixture(scope="session")
def hosts_file(tmp_path_factory):
    """Writes a hosts file with the given tables, and returns its path."""

    def write(*tables):
        path = tmp_path_factory.mktemp("hosts") / "hosts.toml"
        lines = []
        for table in tables:
            lines += ["[[host]]", *(f"{key} = {json.dumps(v)}" for key, v in table.items() if v)]
        path.write_text("\n".join(lines))
        return path

    return write


@pytest.fixture(scope="session")
def docker_hosts(docker_engine, tmp_path_factory):
    """Two containers, whose image already holds LangGraph."""
    hosts = [Container("docker-1"), Container("docker-2")]
    logs = tmp_path_factory.mktemp("logs")
    with one_at_a_time(), open_fleet(hosts[:1], logs, lambda text: None) as fleet:
        interpreter(fleet.connections[0], program_named("langgraph").environment)
    return hosts


@dataclass(frozen=True)
class SshServer:
    container: object
    table: dict  # its entry in a hosts file
    host_key: str


@pytest.fixture(scope="session")
def ssh_servers(docker_engine, tmp_path_factory):
    """Two machines with sshd and python3, on a network with no way out to a package index.
    They share a home folder, and the second one's clock is seconds ahead."""
    if not shutil.which("ssh-keygen"):
        pytest.skip("needs ssh-keygen")
    folder = tmp_path_factory.mktemp("ssh") / "o'brien's \"keys\""
    folder.mkdir()
    client_key = new_key(folder / "id")
    name = f"resumebench-test-{secrets.token_hex(4)}"
    labels = {OWNER_LABEL: owner.this_process()}
    clocks = [[], ["unshare", "--time", "--fork", f"--monotonic={SECOND_CLOCK_AHEAD_S}"]]
    with contextlib.ExitStack() as scope:
        scope.callback(docker_engine.networks.create(name, internal=True, labels=labels).remove)
        servers = []
        for number, clock in enumerate(clocks):
            host_key = new_key(folder / f"host{number}")
            container = docker_engine.containers.run(
                LOCAL_BASE,
                ["sh", "-ec", _SERVE, "sh", *clock],
                environment={
                    "HOST_KEY": (folder / f"host{number}").read_text(),
                    "CLIENT_KEY": client_key,
                },
                volumes=[] if servers else ["/home"],
                volumes_from=[server.container.id for server in servers],
                cap_add=["SYS_ADMIN", "SYS_TIME"] if clock else [],
                network=name,
                labels=labels,
                init=True,
                detach=True,
            )
            scope.callback(remove_container, docker_engine, container.id)
            container.reload()
            address = container.attrs["NetworkSettings"]["Networks"][name]["IPAddress"]
            wait_until(lambda address=address: _listens(address), "sshd listens")
            with (folder / "known_hosts").open("a") as known_hosts:
                known_hosts.write(f"{address} {host_key}")
            table = {"kind": "ssh", "name": f"ssh-{number + 1}", "address": address}
            table |= {"user": "tester", "key_file": str(folder / "id")}
            table |= {"known_hosts": str(folder / "known_hosts")}
            servers.append(SshServer(container, table, host_key))
        yield servers


def _listens(address):
    with contextlib.suppress(OSError), socket.create_connection((address, 22), 2):
        return True
    return False


@pytest.fixture(scope="session")
def ssh_hosts(ssh_servers, hosts_file, postgres):
    return read_hosts(hosts_file(*(server.table for server in ssh_servers)))


@pytest.fixture(scope="session")
def local_hosts(hosts_file, postgres):
    return read_hosts(hosts_file({"kind": "local"}, {"kind": "local"}))


@pytest.fixture(scope="session", params=["local", "docker", "ssh"])
def hosts(request):
    return request.getfixturevalue(f"{request.param}_hosts")
