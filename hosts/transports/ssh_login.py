"""Logs in to one SSH server: the host key is checked first, and nothing is ever prompted for."""

import base64
import contextlib
import logging
import shlex
import socket
import subprocess
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import paramiko
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from resumebench.hosts.transports.known_hosts import KnownKeys, listed_name, look_up
from resumebench.hosts.transports.ssh_config import Hop

HANDSHAKE_S = 15
_CONFIRM_S = 60  # an ssh-agent may ask its user before it signs

# Its failures reach the user as our messages, not as its tracebacks.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class LoginFailed(Exception):
    """The login cannot go on. The message says what to do."""


@contextlib.contextmanager
def log_in(hop: Hop, carrier: Any) -> Iterator[paramiko.Transport]:
    known = look_up(hop.alias or listed_name(hop.address, hop.port), hop.known_hosts)
    # As in OpenSSH, a key listed without a port serves for ports that have none of their own.
    without_port = look_up(hop.address.lower(), () if known.keys or hop.alias else hop.known_hosts)
    with paramiko.Transport(carrier) as transport:
        transport.banner_timeout = transport.auth_timeout = HANDSHAKE_S
        # A server has keys of several types, and shows the one that we rank first.
        types = {*known.keys.values(), *without_port.keys.values()}
        options = transport.get_security_options()
        options.key_types = sorted(
            options.key_types, key=lambda t: ("ssh-rsa" if t.startswith("rsa-") else t) not in types
        )
        try:
            transport.start_client(timeout=HANDSHAKE_S + 1)
            key = transport.get_remote_server_key()
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise LoginFailed(
                f"{hop} did not answer as an SSH server ({str(error) or 'it hung up'}). "
                "Check `address` and `port`, and that sshd runs there."
            ) from None
        _check_host_key(hop, key, known, without_port)
        _authenticate(hop, transport)
        yield transport


def _check_host_key(
    hop: Hop, key: paramiko.PKey, known: KnownKeys, without_port: KnownKeys
) -> None:
    shown, file = key.get_base64(), shlex.quote(str(next(iter(hop.known_hosts), "FILE")))
    if shown in known.revoked | without_port.revoked:
        raise LoginFailed(
            f"the host key of {hop} is revoked in known_hosts. Give the host a new one."
        )
    if hop.revoked_keys and _revokes(hop.revoked_keys, key):
        raise LoginFailed(
            f"the host key of {hop} is revoked in {hop.revoked_keys}. Give the host a new one."
        )
    if shown in known.keys or shown in without_port.keys:
        return
    if known.keys:
        name = shlex.quote(hop.alias or listed_name(hop.address, hop.port))
        raise LoginFailed(
            f"the host key of {hop} has changed: it is now {key.fingerprint}, which known_hosts "
            "does not list for it. Someone may be intercepting the connection. If you know why it "
            f"changed, remove the old one (ssh-keygen -R {name} -f {file}) and add the new one."
        )
    raise LoginFailed(
        f"the host key of {hop} is unknown: known_hosts does not list it. If {key.fingerprint} "
        f"is right, add it: ssh-keyscan -p {hop.port} {shlex.quote(hop.address)} >> {file}"
    )


def _revokes(file: Path, key: paramiko.PKey) -> bool:
    """The file lists keys, or is in ssh-keygen's own format. As in ssh, no key is trusted while
    the file cannot be read."""
    try:
        if (content := file.read_bytes()).startswith(b"SSHKRL"):
            query = ["ssh-keygen", "-Qf", str(file), "/dev/stdin"]
            line = f"{key.get_name()} {key.get_base64()}".encode()
            done = subprocess.run(query, input=line, capture_output=True, timeout=HANDSHAKE_S)
            if done.returncode > 1:
                raise ValueError(done.stderr.decode(errors="replace").strip())
            return bool(done.returncode)
        lines = filter(None, map(str.strip, content.decode().splitlines()))
        listed = [PublicBlob.from_string(line) for line in lines if line[0] != "#"]
        return any(entry.key_blob == key.asbytes() for entry in listed)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise LoginFailed(
            f"RevokedHostKeys names {file}, which cannot be read ({error})."
        ) from None


def _authenticate(hop: Hop, transport: paramiko.Transport) -> None:
    notes: list[str] = []
    tried = 0
    with contextlib.closing(_keys(hop, notes)) as keys:
        for key in keys:
            tried += 1
            with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
                transport.auth_publickey(hop.user, key)
            if transport.is_authenticated():
                return
    what = f'refused the login as "{hop.user}"' if tried else "needs a key to log in, and none fits"
    raise LoginFailed(
        " ".join([f"{hop} {what}.", *notes])
        + " Check `user` and `key_file`, and that the public key is in that user's authorized_keys."
    )


def _keys(hop: Hop, notes: list[str]) -> Generator[paramiko.PKey, None, None]:
    for path in hop.key_files:
        try:
            yield paramiko.PKey.from_path(path)
        except FileNotFoundError:
            continue
        except (TypeError, paramiko.PasswordRequiredException):
            notes.append(f"{path} has a passphrase: load it with ssh-add.")
        except (ValueError, OSError, paramiko.SSHException, UnknownKeyType):
            notes.append(f"{path} is not a private key of type Ed25519, ECDSA or RSA.")
    if not hop.agent_socket:
        return
    with contextlib.suppress(paramiko.SSHException, OSError), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_CONFIRM_S)
        link.connect(str(hop.agent_socket))
        agent: Any = AgentSSH()  # paramiko.Agent knows no socket but SSH_AUTH_SOCK
        agent._connect(link)
        public = b"".join(map(_public_half, hop.key_files))
        # Named keys first, because a server hangs up after a few wrong ones.
        yield from (key for key in agent.get_keys() if key.asbytes() in public)
        if not hop.only_key_files:
            yield from (key for key in agent.get_keys() if key.asbytes() not in public)


def _public_half(path: Path) -> bytes:
    """Bytes that hold the public key: even a locked file of OpenSSH's has it in the clear."""
    found = b""
    for file in (path, Path(f"{path}.pub")):
        with contextlib.suppress(OSError, ValueError, IndexError):
            text = file.read_text()
            found += base64.b64decode(
                text.split("-----")[2] if "-----" in text else text.split()[1]
            )
    return found
