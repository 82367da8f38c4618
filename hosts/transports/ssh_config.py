"""Works out where an SSH name leads, as the user's own `ssh` would."""

import dataclasses
import getpass
import os
import pwd
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_RESOLVE_S = 20
_MOST_HOPS = 8
_USUAL_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s]+)@)?"
    r"(?:(?P<name>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>[0-9]{1,5}))?|(?P<bare>\w*:\w*:[\w:.%]*))"
)


@dataclass(frozen=True)
class Destination:
    """What the hosts file says. It goes before what ~/.ssh/config says."""

    address: str
    port: int | None = None
    user: str | None = None
    key_file: Path | None = None
    known_hosts: Path | None = None
    jump: str | None = None


@dataclass(frozen=True)
class Hop:
    address: str
    port: int
    user: str
    key_files: tuple[Path, ...]
    only_key_files: bool  # whether ssh-agent's other keys are left untried
    known_hosts: tuple[Path, ...]
    alias: str | None  # the name under which known_hosts lists it
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.address} port {self.port}"


def parse_destination(text: str) -> Destination:
    """[USER@]ADDRESS[:PORT]. Raises ValueError, with a message for the user."""
    found = _DESTINATION.fullmatch(text.strip())
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise ValueError(f'"{text[:80]}" is not an address. Write [USER@]MACHINE[:PORT].')
    port = int(found["port"]) if found["port"] else None
    return Destination((found["name"] or found["bare"]).strip("[]"), port, found["user"])


def hops_to(destination: Destination, hops_left: int = _MOST_HOPS) -> list[Hop]:
    """The jump hosts, if there are any, and then the destination. Raises ValueError."""
    if not hops_left:
        raise ValueError("its jump hosts lead round in a circle. Check ProxyJump in ~/.ssh/config.")
    settings = _settings(destination)
    jumps = destination.jump or _first(settings, "proxyjump")
    if not jumps or jumps == "none":
        return [_hop(destination, settings, _first(settings, "proxycommand"))]
    earlier, _, last = jumps.rpartition(",")
    jump = dataclasses.replace(parse_destination(last), jump=earlier or None)
    *before, through = hops_to(jump, hops_left - 1)
    hop = _hop(destination, settings, None)
    # A jump host may use the hosts file's key and known_hosts, as well as its own.
    key, known = destination.key_file, destination.known_hosts
    return [
        dataclasses.replace(
            step,
            key_files=(key, *step.key_files) if key else step.key_files,
            known_hosts=(known, *step.known_hosts) if known else step.known_hosts,
        )
        for step in [*before, through]
    ] + [hop]


def _first(settings: dict[str, list[str]], name: str) -> str | None:
    return next((value for value in settings.get(name, ()) if value != "none"), None)


def _hop(destination: Destination, settings: dict[str, list[str]], command: str | None) -> Hop:
    address = _first(settings, "hostname") or destination.address
    port = destination.port or int(_first(settings, "port") or 22)
    user = destination.user or _first(settings, "user") or getpass.getuser()
    tokens = {"h": address, "p": str(port), "r": user, "n": destination.address, "%": "%"}

    def expand(text: str) -> str:
        meanings = {**tokens, "d": str(Path.home())}
        return re.sub("%(.)", lambda token: meanings.get(token[1], token[0]), text)

    def paths(texts: list[str]) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(Path(expand(text)).expanduser() for text in texts))

    listed = [*settings.get("userknownhostsfile", ()), *settings.get("globalknownhostsfile", ())]
    # `ssh -G` puts several paths on a line and does not quote them.
    known = [path for line in listed for path in re.split(r" (?=[/~])", line)]
    key, known_hosts = destination.key_file, destination.known_hosts
    return Hop(
        address,
        port,
        user,
        key_files=(key,) if key else paths(settings.get("identityfile") or _USUAL_KEYS),
        only_key_files=bool(key) or _first(settings, "identitiesonly") == "yes",
        known_hosts=(known_hosts,) if known_hosts else paths(["~/.ssh/known_hosts", *known]),
        alias=_first(settings, "hostkeyalias"),
        proxy_command=command and expand(command),
    )


def _settings(destination: Destination) -> dict[str, list[str]]:
    config = Path.home() / ".ssh" / "config"
    if not shutil.which("ssh"):
        return _read_without_ssh(config, destination.address)
    command = ["ssh", "-G"]
    if not any(Path(u.pw_dir) == Path.home() for u in pwd.getpwall() if u.pw_uid == os.getuid()):
        command += ["-F", str(config)] if config.exists() else []  # ssh itself ignores $HOME
    command += ["-p", str(destination.port)] if destination.port else []
    try:
        shown = subprocess.run(
            [*command, "--", destination.address],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_RESOLVE_S,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"`ssh -G {destination.address}` did not finish.") from None
    if shown.returncode:
        raise ValueError(f"ssh cannot read its configuration: {shown.stderr.strip()[-400:]}")
    settings = defaultdict(list)
    for line in shown.stdout.splitlines():
        name, _, value = line.partition(" ")
        settings[name].append(value)
    return settings


def _read_without_ssh(config: Path, address: str) -> dict[str, list[str]]:
    """paramiko's reading, which lacks Include."""
    from paramiko import SSHConfig, SSHException

    try:
        found = SSHConfig.from_path(config).lookup(address) if config.exists() else {}
    except (SSHException, OSError) as error:
        raise ValueError(f"{config}: {error}") from None
    return {name: v if isinstance(v, list) else [v] for name, v in found.items() if v}
