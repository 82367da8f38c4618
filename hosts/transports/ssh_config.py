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
_USUAL_KNOWN_HOSTS = "~/.ssh/known_hosts"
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
    agent_socket: Path | None
    known_hosts: tuple[Path, ...]
    revoked_keys: Path | None
    alias: str  # the name under which known_hosts lists it
    jumps: str
    proxy_command: str  # used only if there are no jumps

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
    hop = _hop(destination, _settings(destination))
    if not hop.jumps or hop.jumps == "none":
        return [hop]
    earlier, _, last = hop.jumps.rpartition(",")
    jump = dataclasses.replace(parse_destination(last), jump=earlier or None)
    # A jump host may use the hosts file's key and known_hosts, as well as its own.
    key, known = destination.key_file, destination.known_hosts
    return [
        dataclasses.replace(
            step,
            key_files=(key, *step.key_files) if key else step.key_files,
            known_hosts=(known, *step.known_hosts) if known else step.known_hosts,
        )
        for step in hops_to(jump, hops_left - 1)
    ] + [hop]


def _hop(destination: Destination, settings: dict[str, list[str]]) -> Hop:
    def first(name: str) -> str:
        return next((value for value in settings.get(name, ()) if value != "none"), "")

    address = first("hostname") or destination.address
    port = destination.port or int(first("port") or 22)
    user = destination.user or first("user") or getpass.getuser()
    tokens = {"h": address, "p": str(port), "r": user, "n": destination.address, "%": "%"}
    tokens |= {"d": str(Path.home()), "i": str(os.getuid())}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(texts: list[str]) -> tuple[Path, ...]:
        named = (Path(expand(text)).expanduser() for text in texts if text not in ("", "none"))
        return tuple(dict.fromkeys(named))

    lines = settings.get("userknownhostsfile", [_USUAL_KNOWN_HOSTS])
    lines = [*lines, *settings.get("globalknownhostsfile", ())]
    # `ssh -G` puts several paths on a line and does not quote them.
    known = [path for line in lines for path in re.split(r" (?=[/~])", line)]
    if _USUAL_KNOWN_HOSTS.replace("~", _account_home()) in known:
        known.insert(0, _USUAL_KNOWN_HOSTS)
    agent = settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", agent):
        agent = os.environ.get(agent.removeprefix("$"), "")
    key, known_hosts = destination.key_file, destination.known_hosts
    return Hop(
        address,
        port,
        user,
        key_files=(key,) if key else paths(settings.get("identityfile") or _USUAL_KEYS),
        only_key_files=bool(key) or first("identitiesonly") == "yes",
        agent_socket=next(iter(paths([agent])), None),
        known_hosts=(known_hosts,) if known_hosts else paths(known),
        revoked_keys=next(iter(paths([first("revokedhostkeys")])), None),
        alias=first("hostkeyalias").lower(),
        jumps=expand(destination.jump or first("proxyjump")),
        proxy_command=expand(first("proxycommand")),
    )


def _account_home() -> str:
    """What ~ means to ssh, which ignores $HOME."""
    return next((user.pw_dir for user in pwd.getpwall() if user.pw_uid == os.getuid()), "")


def _settings(destination: Destination) -> dict[str, list[str]]:
    config = Path.home() / ".ssh" / "config"
    if not shutil.which("ssh"):
        return _read_without_ssh(config, destination.address)
    command = ["ssh", "-G"]
    command += (
        ["-F", str(config)] if Path(_account_home()) != Path.home() and config.exists() else []
    )
    command += ["-l", destination.user] if destination.user else []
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
