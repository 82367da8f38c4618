"""What a check's history says of each call of an effect, and of each call of `interrupt()`."""

from collections.abc import Iterator
from typing import NamedTuple

from resumebench.analysis.history import Call, Emission, Record, TrialHistory


class Site(NamedTuple):
    """An effect, and the node that calls it."""

    step: str
    node: str


class Word(NamedTuple):
    """Two digests. Other ways to write the same amount or name share the loose one."""

    exact: str
    loose: str


class _Caller(Record):
    node: str = ""
    source: str = ""  # FILE:LINE
    code: str = ""  # that line
    call: str = ""  # the whole expression
    tool: str = ""  # the name of the tool that it runs in
    agent: bool = False  # that tool is one of LangChain's create_agent
    words: str | None = None  # of the arguments, or of the question

    def split_words(self) -> list[Word]:
        return [Word(*word.split("/")) for word in (self.words or "").split()]


class Made(_Caller):
    """The `answer` of an emission."""

    arguments: str = ""  # one digest of them all
    once: bool = False  # inside resumegate's `once`
    awaited: bool = False
    retried: bool = False  # by a decorator on the effect itself
    marker: bool = False
    http: bool = False  # a request to the receiver


class Put(_Caller):
    """An entry of `detail["put"]` in the reply to a request."""

    place: str  # the task, and the question's number in it
    answered: bool  # or else the call stopped the node


def made(emission: Emission) -> Made:
    return Made.model_validate(emission.answer)


def site_of(emission: Emission) -> Site:
    return Site(emission.step, emission.answer["node"])


def questions_put(trial: TrialHistory, run: str) -> Iterator[tuple[Call, Put]]:
    for call in trial.calls:
        if call.run == run and call.state:
            yield from ((call, Put(**put)) for put in call.state.detail.get("put", ()))
