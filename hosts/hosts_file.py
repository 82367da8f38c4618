"""Reads a hosts file: `[[host]]` tables, checked but not yet contacted."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resumebench.errors import BadInput
from resumebench.hosts.host import LOOPBACK, Host
from resumebench.hosts.transports.local import LocalHost
from resumebench.hosts.transports.ssh_config import Destination, parse_destination
from resumebench.spelling import choose
from resumebench.toml_file import read_toml

MOST_HOSTS = 64
_LONGEST_NAME = 64
_KEYS = {
    "local": ("python",),
    "docker": ("image", "python"),
    "ssh": (
        "address",
        "port",
        "user",
        "key_file",
        "known_hosts",
        "python",
        "jump",
        "private_address",
    ),
}
_EXAMPLE = 'Each host is a line [[host]] and then its keys, such as kind = "docker".'


@dataclass(frozen=True)
class Container:
    """A host that does not exist yet: each run makes its own from this."""

    name: str
    image: str | None = None
    python: str | None = None
    kind: str = "docker"


Listed = Host | Container


def read_hosts(path: Path | None, python: str | None = None) -> list[Listed]:
    """The hosts of a hosts file; without one, this machine. `python` is for local hosts."""
    with _blaming("--python"):
        python = python and _local_python(python, Path())
    if path is None:
        return [LocalHost(python=python)]
    checked = []
    for number, table in enumerate(_tables(path), 1):
        with _blaming(f"{path}, host {number}"):
            checked.append(_checked(table))
    hosts: list[Listed] = []
    for number, (keys, name) in enumerate(zip(checked, _names(checked), strict=True), 1):
        with _blaming(f"{path}, host {number}"):
            if any(host.name == name for host in hosts):
                raise ValueError(f'the name "{name}" is taken by an earlier host.')
            hosts.append(_host(name, keys, path.absolute().parent, python))
    if python and not any(host.kind == "local" for host in hosts):
        raise BadInput(
            f"--python is for local hosts, and {path} lists none. Give each host its own `python`."
        )
    return hosts


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{place}: {error}") from None


def _tables(path: Path) -> list[dict[str, Any]]:
    tables: list[Any] = []
    for key, value in read_toml(path).items():
        if key.lower() != "host":
            raise BadInput(f'{path}: "{key[:80]}" belongs to no [[host]]. {_EXAMPLE}')
        if tables:
            raise BadInput(f"{path}: write [[host]] the same way each time.")
        tables = value if isinstance(value, list) else [value]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise BadInput(f"{path}: lists no hosts. {_EXAMPLE}")
    if len(tables) > MOST_HOSTS:
        raise BadInput(f"{path}: lists {len(tables):,} hosts; the limit is {MOST_HOSTS}.")
    return tables


def _checked(table: dict[str, Any]) -> dict[str, str]:
    typed = next((value for key, value in table.items() if key.lower() == "kind"), None)
    if not isinstance(typed, str):
        raise ValueError(f'"kind" must be one of: {", ".join(_KEYS)}.')
    kind = choose("kind", typed, _KEYS)
    keys: dict[str, str] = {}
    for spelled, value in table.items():
        key = choose(f"{kind} host key", spelled, ["kind", "name", *_KEYS[kind]])
        if key in keys:
            raise ValueError(f'key "{key}" is given twice.')
        if key == "port":
            value = str(value).strip()
            if not (value.isascii() and value.isdigit() and 0 < int(value[:6]) < 65536):
                raise ValueError('"port" must be a whole number from 1 to 65535.')
        if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
            raise ValueError(f'"{key}" must be one line of text, in quotes.')
        keys[key] = value.strip()
    if len(keys.get("name", "")) > _LONGEST_NAME:
        raise ValueError(f'"name" is longer than the limit of {_LONGEST_NAME} characters.')
    if kind == "ssh" and "address" not in keys:
        raise ValueError('an SSH host needs "address": a machine, or a name from ~/.ssh/config.')
    return {**keys, "kind": kind}


def _names(checked: list[dict[str, str]]) -> list[str]:
    """A host without a name is called by its address or its kind, numbered if that is shared."""
    stems = [keys.get("name") or keys.get("address") or keys["kind"] for keys in checked]
    shared, seen = Counter(stems), Counter[str]()
    names = []
    for keys, stem in zip(checked, stems, strict=True):
        seen[stem] += 1
        names.append(stem if "name" in keys or shared[stem] == 1 else f"{stem}-{seen[stem]}")
    return names


def _host(name: str, keys: dict[str, str], folder: Path, python: str | None) -> Listed:
    if keys["kind"] == "docker":
        return Container(name, keys.get("image"), keys.get("python"))
    if keys["kind"] == "local":
        if not python and "python" in keys:
            python = _local_python(keys["python"], folder)
        return LocalHost(name, python)
    from resumebench.hosts.transports.ssh import SshHost

    typed = parse_destination(keys["address"])
    destination = Destination(
        typed.address,
        int(keys["port"]) if "port" in keys else typed.port,
        keys.get("user", typed.user),
        _file("key_file", keys, folder),
        _file("known_hosts", keys, folder),
        keys.get("jump"),
    )
    # A remote command starts in the home folder, and quoting keeps the shell from expanding ~.
    remote = keys.get("python")
    remote = f".{remote[1:]}" if remote and remote.startswith("~/") else remote
    return SshHost(name, destination, remote, keys.get("private_address", LOOPBACK))


def _beside(folder: Path, typed: str) -> Path:
    """A relative path is looked for beside the hosts file first."""
    path = Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises for an unknown user)
    return (folder / path if os.path.exists(folder / path) else path).absolute()  # noqa: PTH110


def _file(key: str, keys: dict[str, str], folder: Path) -> Path | None:
    if key not in keys:
        return None
    path = _beside(folder, keys[key])
    if not os.access(path, os.R_OK) or path.is_dir():
        raise ValueError(f'"{key}" names {keys[key]}, which is not a file that can be read.')
    return path


def _local_python(typed: str, folder: Path) -> str:
    # Links are not followed: a virtual environment is known by the path to its interpreter.
    if found := shutil.which(_beside(folder, typed) if "/" in typed else typed):
        return str(Path(found).absolute())
    raise ValueError(f"{typed} is not a program. Name an interpreter, such as .venv/bin/python.")
