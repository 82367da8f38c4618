"""Stops a run at the first thing that confined code was refused, and tells the user of it."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from resumebench.errors import BadInput
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.remote.wire import Message
from resumebench.secrets import redact

_CLEAN = "Your code runs in a clean environment"
_IN_PROCESS = (
    "Name the function that does it with --effect MODULE:FUNCTION, or with --stub if it need not "
    "be counted."
)
_IN_A_CHILD = (
    "It happened in a process that your code started, where no effect is replaced. Name the "
    "function that starts that process with --effect MODULE:FUNCTION."
)
_IN_A_SERVICE = {
    "host": "Point it at {receiver} under `env`, and if it is an effect, name it under `effect`.",
    "file": "Point it at {folder} under `env`.",
}


class Refusals:
    def __init__(self, fleet: Fleet) -> None:
        self.tolerated = False  # while `init` runs, since it finds effects by them
        self.withheld: set[str] = set()  # variables of the shell that the code does not get
        self._fleet = fleet
        self._first = ""
        fleet.on_refusal = self._hear

    @contextlib.contextmanager
    def stopping(self) -> Iterator[None]:
        """A refusal is the cause of whatever else went wrong, so it is raised in its place."""
        try:
            yield
        except Exception as error:
            if not self._first:
                self._explain(error)
                raise
        if self._first:
            raise BadInput(self._first) from None

    def _explain(self, error: Exception) -> None:
        named = sorted(self.withheld.intersection(re.findall(r"\b[A-Z]\w{3,}", str(error))))
        if isinstance(error, BadInput) and named and _CLEAN not in str(error):
            passing = f"Pass it with --env {named[0]}, or under `env` for a service."
            error.args = (f"{error}\n{_CLEAN}, without your shell's {named[0]}. {passing}",)

    def _hear(self, contact: Message) -> None:
        if not (self.tolerated or self._first):
            self._first = account_of(contact)
            self._fleet.stop(self._first)  # the code may be retrying, or waiting for good


def account_of(contact: Message) -> str:
    name, kind = contact["name"], contact["kind"]
    replica = re.match(r"replica \d+", contact["by"])
    line = contact["line"]
    who = f"{_shown(*line)}: your code" if line else "Your code, or a library that it uses,"
    tried = {"host": f"contact {name}", "file": f"write to {name}"}.get(kind, name)
    if replica:
        tried, naming = f"{tried}, in {replica[0]}", _IN_A_SERVICE.get(kind, "")
    elif contact["by"].startswith("locustfile"):
        naming = "A locustfile is to send its requests to paths, such as /orders, and not to URLs."
        naming *= kind == "host"
    else:
        naming = _IN_A_CHILD if contact["in_a_child"] else _IN_PROCESS
    allowing = "Only --unconfined would allow it."
    if option := {"host": "--allow-host", "file": "--allow-write"}.get(kind):
        allowing = f"If it may happen for real, many times, pass {option} {shlex.quote(name)}."
    told = f"{who} tried to {tried}. That was refused, and the check stopped."
    return redact("\n".join(filter(None, [told, naming, allowing])))


def _shown(file: str, line: int) -> str:
    path, here = Path(file), Path.cwd().resolve()
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{line}"
