"""Tells the user what their code reached for in a plain run, other than its effects."""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

from resumebench.secrets import redact

_MOST_LISTED = 12
_SLOW_IMPORT_S = 3


class Contact(BaseModel):
    name: str
    kind: Literal["host", "file", "process"]
    refused: bool
    line: str | None


class Saver(BaseModel):
    name: str
    in_memory: bool


class Seen(BaseModel):
    saver: Saver | None = None  # the graph's own
    import_s: float = 0
    contacts: list[Contact] = []
    requests: list[str] = []  # to the receiver, and no effect
    unvaried: list[int] = []  # turns of the model's script

    def notes(self) -> Iterator[str]:
        if real := self._listed("host", refused=False):
            yield f"A plain run contacted {real}, for real."
        if written := self._listed("file", refused=False):
            yield (
                f"A plain run wrote to {written}, in a copy of the project that was dropped. If "
                "that must happen only once, name the function that does it with --effect."
            )
        for kind, option in (("host", "--allow-host"), ("file", "--allow-write")):
            if refused := self._listed(kind, refused=True):
                yield f"The run was refused {refused}. {option} makes an exception."
        if self.requests:
            yield f"The receiver also got {_listing(self.requests)}, which no --effect names."
        for turn in self.unvaried:
            yield (
                f"The model is asked for turn {turn + 1} again, and its script has one reply for "
                "it. A real model may answer otherwise: give that turn a list of replies."
            )

    def notes_on_set_up(self, keep_saver: bool) -> Iterator[str]:
        if self.saver and not keep_saver:
            lost = "loses every waiting run at a restart"
            yield (
                f"The graph's own {self.saver.name} was replaced by the check's saver. "
                + (f"Yours {lost}." if self.saver.in_memory else "--keep-saver tests yours.")
            )
        if self.import_s > _SLOW_IMPORT_S:
            yield (
                f"Importing the workflow is slow ({self.import_s:.0f} s), and each process of the "
                "check does it. Move slow work into the node that needs it."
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
    return redact(", ".join(listed[:_MOST_LISTED])) + more
