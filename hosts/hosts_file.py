"""Reads a hosts file: `[[host]]` tables, checked but not yet contacted."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from resumebench.errors import BadInput
from resumebench.hosts.host import LOOPBACK, Host
from resumebench.hosts.transports.local import LocalHost
from resumebench.hosts.transports.ssh_config import Destination, parse_destination
from resumebench.spelling import canonical, choose
from resumebench.toml_file import read_toml

MOST_HOSTS = 64
_EXAMPLE = 'Each host is a line [[host]] and then its keys, such as kind = "docker".'


@dataclass(frozen=True)
class Container:
    """A host that does not exist yet: each run makes its own from this."""

    name: str
    image: str | None = None
    python: str | None = None
    kind: str = "docker"


Listed = Host | Container
Line = Annotated[str, Field(pattern=r"^[\PC\u200d]+$", description="one line of text, in quotes")]


class _Table(BaseModel):
    """One [[host]] table. A field's description finishes the sentence "KEY must be"."""

    model_config = ConfigDict(str_strip_whitespace=True)

    kind: str
    name: Line = Field("", max_length=64, description="one line of at most 64 characters")
    python: Line = ""

    def usual_name(self) -> str:
        return self.kind.lower()

    def host(self, name: str, folder: Path, python: str | None) -> Listed:
        return LocalHost(name, python or _local_python(self.python, folder))


class _DockerTable(_Table):
    image: Line = ""

    def host(self, name: str, folder: Path, python: str | None) -> Listed:
        return Container(name, self.image or None, self.python or None)


class _SshTable(_Table):
    address: Line = Field(description="a machine, or a name from ~/.ssh/config")
    port: Annotated[int, BeforeValidator(str)] = Field(
        0, ge=1, le=65535, description="a whole number from 1 to 65535"
    )
    user: Line = ""
    key_file: Line = ""
    known_hosts: Line = ""
    jump: Line = ""
    private_address: Line = LOOPBACK

    def usual_name(self) -> str:
        return self.address

    def host(self, name: str, folder: Path, python: str | None) -> Listed:
        from resumebench.hosts.transports.ssh import SshHost

        typed = parse_destination(self.address)
        destination = Destination(
            typed.address,
            self.port or typed.port,
            self.user or typed.user,
            _file("key_file", self.key_file, folder),
            _file("known_hosts", self.known_hosts, folder),
            self.jump or None,
        )
        # A remote command starts in the home folder, and quoting keeps the shell from expanding ~.
        remote = f".{self.python[1:]}" if self.python.startswith("~/") else self.python
        return SshHost(name, destination, remote or None, self.private_address)


KINDS: dict[str, type[_Table]] = {"local": _Table, "docker": _DockerTable, "ssh": _SshTable}


def read_hosts(path: Path | None, python: str | None = None) -> list[Listed]:
    """The hosts of a hosts file; without one, this machine. `python` is for local hosts."""
    with _located_at("--python"):
        python = _local_python(python, Path())
    if path is None:
        return [LocalHost(python=python)]
    tables = []
    for number, keys in enumerate(_tables(path), 1):
        with _located_at(f"{path}, host {number}"):
            tables.append(_validated(keys))
    hosts: list[Listed] = []
    for number, (table, name) in enumerate(zip(tables, _names(tables), strict=True), 1):
        with _located_at(f"{path}, host {number}"):
            if any(host.name == name for host in hosts):
                raise ValueError(f'the name "{name}" is taken by an earlier host.')
            hosts.append(table.host(name, path.absolute().parent, python))
    if python and not any(host.kind == "local" for host in hosts):
        raise BadInput(
            f"--python is for local hosts, and {path} lists none. Give each host its own `python`."
        )
    return hosts


@contextlib.contextmanager
def _located_at(place: str) -> Iterator[None]:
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


def _validated(typed: dict[str, Any]) -> _Table:
    if not isinstance(kind := typed.get(canonical("kind", typed) or ""), str):
        raise ValueError(f'"kind" must be one of: {", ".join(KINDS)}.')
    model = KINDS[kind := choose("kind", kind, KINDS)]
    keys = [choose(f"{kind} host key", key, model.model_fields) for key in typed]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f'key "{twice[0]}" is given twice.')
    try:
        return model(**dict(zip(keys, typed.values(), strict=True)))
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        problem = f'"{key}" must be' if key in keys else f'this host needs "{key}":'
        raise ValueError(f"{problem} {model.model_fields[key].description}.") from None


def _names(tables: list[_Table]) -> Iterator[str]:
    """A host without a name is called by its address or its kind, numbered if that is shared."""
    stems = [table.name or table.usual_name() for table in tables]
    for place, (table, stem) in enumerate(zip(tables, stems, strict=True), 1):
        alone = table.name or stems.count(stem) == 1
        yield stem if alone else f"{stem}-{stems[:place].count(stem)}"


def _beside(folder: Path, typed: str) -> Path:
    """A relative path is looked for beside the hosts file first."""
    path = Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises for an unknown user)
    return (folder / path if os.path.exists(folder / path) else path).absolute()  # noqa: PTH110


def _file(key: str, typed: str, folder: Path) -> Path | None:
    if not typed:
        return None
    path = _beside(folder, typed)
    if not os.access(path, os.R_OK) or path.is_dir():
        raise ValueError(f'"{key}" names {typed}, which is not a file that can be read.')
    return path


def _local_python(typed: str | None, folder: Path) -> str | None:
    if not typed:
        return None
    # Links are not followed: a virtual environment is known by the path to its interpreter.
    if found := shutil.which(_beside(folder, typed) if "/" in typed else typed):
        return str(Path(found).absolute())
    raise ValueError(f"{typed} is not a program. Name an interpreter, such as .venv/bin/python.")
