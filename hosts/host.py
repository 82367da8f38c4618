"""The seam between the orchestrator and a place where workers run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

LOOPBACK = "127.0.0.1"


class Endpoint(NamedTuple):
    address: str
    port: int


class Stream(Protocol):
    """A started command's standard input and output."""

    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise OSError."""

    def read(self) -> bytes:
        """Block until there is output. Empty once the command has ended or the scope is left."""

    def last_errors(self) -> str:
        """The last of the command's standard error."""

    def cut_off(self) -> None:
        """Give up on a command that has fallen silent, so that no write waits for it."""


class Host(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def python(self) -> str | None:
        """The interpreter that subjects must run in here, if the user named one."""

    @property
    def private_address(self) -> str:
        """Where a service here should listen: on the run's private network, or else loopback."""

    def launch(self, argv: Sequence[str]) -> AbstractContextManager[Stream]:
        """Start a command. Leaving the scope ends its input, and waits a bounded time for it."""
