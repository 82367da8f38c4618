"""Tells the user what their code reached for in a plain run, other than its effects."""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

_MOST_LISTED = 12


class Contact(BaseModel):
    name: str
    kind: Literal["host", "program"]
    refused: bool
    line: str | None


class Seen(BaseModel):
    contacts: list[Contact] = []
    requests: list[str] = []  # to the receiver, and no effect
    unvaried: list[int] = []  # turns of the model's script

    def notes(self) -> Iterator[str]:
        for kind, did in (("host", "contacted"), ("program", "started")):
            if real := self._listed(kind, refused=False):
                yield f"A plain run {did} {real}, for real."
            if refused := self._listed(kind, refused=True):
                yield f"--offline refused {refused}. --allow-{kind} makes an exception."
        if self.requests:
            yield f"The receiver also got {_listing(self.requests)}, which no --effect names."
        for turn in self.unvaried:
            yield (
                f"The model is asked for turn {turn + 1} again, and its script has one reply for "
                "it. A real model may answer otherwise: give that turn a list of replies."
            )

    def _listed(self, kind: str, refused: bool) -> str:
        return _listing(
            contact.name + (f" (at {contact.line})" if contact.line else "")
            for contact in self.contacts
            if (contact.kind, contact.refused) == (kind, refused)
        )


def _listing(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_LISTED} more" if listed[_MOST_LISTED:] else ""
    return ", ".join(listed[:_MOST_LISTED]) + more
