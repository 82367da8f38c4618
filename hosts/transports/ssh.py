"""A host that is reached by SSH. It needs sshd and python3, and nothing else."""

import contextlib
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import paramiko

from resumebench.errors import BadInput
from resumebench.hosts.host import LOOPBACK, Stream
from resumebench.hosts.transports.ssh_config import Destination, Hop, hops_to
from resumebench.hosts.transports.ssh_login import HANDSHAKE_S, LoginFailed, log_in

_CONNECT_S = 10
_EXIT_WAIT_S = 5


class _SshStream:
    def __init__(self, channel: paramiko.Channel, outermost: paramiko.Transport) -> None:
        self._channel = channel
        self._outermost = outermost
        self._stderr = b""

    def write(self, data: bytes) -> None:
        self._channel.sendall(data)

    def read(self) -> bytes:
        chunk = self._channel.recv(1 << 16)
        # Unread, standard error would fill the window that it shares with the output.
        while self._channel.recv_stderr_ready():
            self._stderr = (self._stderr + self._channel.recv_stderr(1 << 16))[-2000:]
        return chunk

    def last_errors(self) -> str:
        return self._stderr.decode(errors="replace")

    def cut_off(self) -> None:
        self._outermost.close()

    def finish(self) -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._channel.shutdown_write()
            self._channel.status_event.wait(_EXIT_WAIT_S)


@dataclass(frozen=True)
class SshHost:
    name: str
    destination: Destination
    python: str | None = None
    private_address: str = LOOPBACK
    kind: str = "ssh"

    @contextlib.contextmanager
    def launch(self, argv: Sequence[str]) -> Iterator[Stream]:
        with contextlib.ExitStack() as scope:
            try:
                transports: list[paramiko.Transport] = []
                for hop in hops_to(self.destination):
                    carrier = _dial(hop, transports[-1] if transports else None, scope)
                    transports.append(scope.enter_context(log_in(hop, carrier)))
                channel = _execute(transports[-1], argv)
            except (LoginFailed, ValueError) as error:
                raise BadInput(f'host "{self.name}": {error}') from None
            except (paramiko.SSHException, OSError, EOFError) as error:
                raise BadInput(
                    f'host "{self.name}": sshd would not start a command ({error}). '
                    "Check that this user may run commands there."
                ) from None
            session = _SshStream(channel, transports[0])
            scope.callback(session.finish)
            yield session


def _execute(transport: paramiko.Transport, argv: Sequence[str]) -> paramiko.Channel:
    channel = transport.open_session(timeout=HANDSHAKE_S)
    limit = threading.Timer(HANDSHAKE_S, transport.close)  # exec_command has none of its own
    limit.start()
    try:
        channel.exec_command(shlex.join(argv))
    finally:
        limit.cancel()
    return channel


def _dial(hop: Hop, jump: paramiko.Transport | None, scope: contextlib.ExitStack) -> Any:
    target = (hop.address, hop.port)
    try:
        if jump:
            return jump.open_channel("direct-tcpip", target, (LOOPBACK, 0), timeout=_CONNECT_S)
        if hop.proxy_command:
            return scope.enter_context(_through_command(hop.proxy_command))
        direct = scope.enter_context(socket.create_connection(target, _CONNECT_S))
    except (OSError, paramiko.SSHException) as error:
        reason = getattr(error, "strerror", None) or getattr(error, "text", None) or error
        raise LoginFailed(
            f"cannot reach {hop}{' from its jump host' if jump else ''} ({reason}). "
            "Check `address` and `port`, and that sshd runs there."
        ) from None
    direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return direct


@contextlib.contextmanager
def _through_command(command: str) -> Iterator[socket.socket]:
    near, far = socket.socketpair()
    with near:
        with far:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=far.fileno(),
                stdout=far.fileno(),
                start_new_session=True,
            )
        try:
            yield near
        finally:
            process.kill()
            process.wait()
