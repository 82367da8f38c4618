"""A tool's arguments with one value changed, to send with a confirmation of the real ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from resumebench.scenarios.service.clients.protocol import Run
from resumebench.scenarios.service.placeholders import fill_json, names

_Place = tuple[str | int, ...]


class WithOtherArgument(NamedTuple):
    """An answer that is sent with the value of this number changed."""

    answer: Any
    number: int


def places_in(value: Any) -> Iterator[_Place]:
    """Those of its texts, numbers and truth values, at any depth."""
    if isinstance(value, dict | list):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((step, *rest) for rest in places_in(part))
    elif value is not None:
        yield ()


def altered(template: Any, arguments: Any, number: int, run: Run) -> Any:
    """`arguments` are `template` as it was filled in. What named the run then names another."""
    stranger = Run(f"other-{run.uuid[:8]}", {}, run.secrets).values()

    def changed(written: Any, sent: Any, place: _Place) -> Any:
        if place and isinstance(sent, dict):
            key = list(sent)[list(written).index(place[0])]  # it may have had a placeholder
            return {**sent, key: changed(written[place[0]], sent[key], place[1:])}
        if place and isinstance(step := place[0], int):
            return [*sent[:step], changed(written[step], sent[step], place[1:]), *sent[step + 1 :]]
        if isinstance(sent, bool):
            return not sent
        if not isinstance(sent, str):
            return sent + 1
        return fill_json(written, stranger) if {*names(written)} & {"run", "uuid"} else f"{sent}2"

    return changed(template, arguments, list(places_in(template))[number])
