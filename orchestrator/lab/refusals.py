"""Stops a run at the first thing that confined code was refused, and tells the user of it."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from resumebench.errors import BadInput
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.remote.wire import Message
from resumebench.secrets import redact

_AS_AN_EFFECT = "name the function that does it with --effect MODULE:FUNCTION"


class Refusals:
    def __init__(self, fleet: Fleet) -> None:
        self.tolerated = False  # while `init` runs, since it finds effects by them
        self._fleet = fleet
        self._first = ""
        fleet.on_refusal = self._hear

    @contextlib.contextmanager
    def stopping(self) -> Iterator[None]:
        """A refusal is the cause of whatever else went wrong, so it is raised in its place."""
        try:
            yield
        except Exception:
            if not self._first:
                raise
        if self._first:
            raise BadInput(self._first) from None

    def _hear(self, contact: Message) -> None:
        if not (self.tolerated or self._first):
            self._first = account_of(contact)
            self._fleet.stop(self._first)  # the code may be retrying, or waiting for good


def account_of(contact: Message) -> str:
    name, where = contact["name"], ""
    if contact["line"]:
        file, number = contact["line"]
        where = (
            f"{os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file}:{number}"
        )
    is_service = contact["by"].startswith("replica")
    who = f"{where}: your code" if where else "Your code"
    who += f", in {re.sub(r' [0-9]+$', '', contact['by'])}," if is_service else ""
    if contact["kind"] == "host":
        tried = f"contact {name}"
        as_a_route = "point it at {receiver} under `env`, and name its request under `effect`"
        remedy = (
            f"If that is an effect, {as_a_route if is_service else _AS_AN_EFFECT}. "
            + ("" if is_service else "If it only reads, --stub replaces it. ")
            + f"If it may happen for real, many times, pass --allow-host {shlex.quote(name)}."
        )
    elif contact["kind"] == "file":
        tried = f"write to {name}"
        in_its_folder = "Point it at {folder} under `env`"
        remedy = (
            f"{in_its_folder if is_service else f'If that is an effect, {_AS_AN_EFFECT}'}. "
            f"If it may happen for real, many times, pass --allow-write {shlex.quote(name)}."
        )
    else:
        tried = name
        remedy = "" if is_service else f"If that is an effect, {_AS_AN_EFFECT}. "
        remedy += "Only --unconfined would allow it."
    return redact(f"{who} tried to {tried}. That was refused, and the check stopped.\n{remedy}")
