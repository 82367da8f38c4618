"""Judges whether what an answer led to is what its question showed."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from resumebench.analysis.history import Emission, TrialHistory
from resumebench.analysis.kinds.check.calls import Put, made, questions_put


class Change(NamedTuple):
    """A call of `interrupt()` was given the answer to something else than it now asks."""

    shown: Put
    resumed: Put
    reached: list[Emission]  # the later calls that have some of what is new in their arguments


def changes(trial: TrialHistory) -> Iterator[Change]:
    for run in trial.runs:
        shown: dict[str, Put] = {}
        for call, put in questions_put(trial, run):
            if not put.answered:
                shown[put.place] = put
            elif (before := shown.get(put.place)) and before.words != put.words:
                later = [e for e in trial.emissions if e.run == run and (e.call or 0) >= call.id]
                yield Change(before, put, [e for e in later if _reaches(before, put, e)])


def notes(trial: TrialHistory) -> Iterator[str]:
    found = list(changes(trial))
    reported = {change.resumed.source for change in found if change.reached}
    for put in (change.resumed for change in found if change.resumed.source not in reported):
        yield (
            f'The question at {put.source or put.node} is not the same when node "{put.node}" is '
            "resumed. No word that differs was found in the arguments of an effect."
        )


def _reaches(shown: Put, resumed: Put, emission: Emission) -> bool:
    old, now = shown.split_words(), resumed.split_words()
    edits = SequenceMatcher(None, old, now, autojunk=False).get_opcodes()
    new = {word for edit, _, _, begin, end in edits if edit != "equal" for word in now[begin:end]}
    loose = {word.loose for word in new}
    return any(
        word in new or (word.loose in loose and word not in old)
        for word in made(emission).split_words()
    )
