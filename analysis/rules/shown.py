"""Rules about what a question showed: that is what its answer leads to."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from resumebench.analysis.history import Emission, TrialHistory
from resumebench.analysis.probes import AS_SHOWN
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory
from resumebench.analysis.sites import Put, made, questions_put


def question_changed(run: RunHistory) -> Iterator[Evidence]:
    return _got_what_changed(run, same_line=True)


def other_question_took_it(run: RunHistory) -> Iterator[Evidence]:
    return _got_what_changed(run, same_line=False)


def paid_another_amount(run: RunHistory) -> Iterator[str]:
    """For a subject whose replies give the amount that is shown."""
    shown = [c.state.detail["shown"] for c in run.calls if c.state and "shown" in c.state.detail]
    for emission in run.emissions if shown else ():
        if emission.step == "pay" and emission.answer != shown[-1]:
            yield f"{shown[-1]} was shown, and {emission.answer} was paid"


def _got_what_changed(run: RunHistory, same_line: bool) -> Iterator[Evidence]:
    if run.measures.probe == str(AS_SHOWN):  # any other probe would find the same again
        for shown, resumed, reached in changes(run.trial, run.name):
            if reached and (shown.source == resumed.source) == same_line:
                steps = ", ".join(dict.fromkeys(emission.step for emission in reached))
                yield Evidence(f"{steps} got what no question showed", reached, shown)


def changes(trial: TrialHistory, run: str) -> Iterator[tuple[Put, Put, list[Emission]]]:
    """Each `interrupt()` that was given the answer to something else than it now asks: as it was
    shown, as it was resumed, and the later calls with some of what is new in their arguments."""
    shown: dict[str, Put] = {}
    for call, put in questions_put(trial, run):
        if not put.answered:
            shown[put.place] = put
        elif (before := shown.get(put.place)) and before.words != put.words:
            later = [e for e in trial.emissions if e.run == run and (e.call or 0) >= call.id]
            yield before, put, [e for e in later if _reaches(before, put, e)]


def _reaches(shown: Put, resumed: Put, emission: Emission) -> bool:
    old, now = shown.split_words(), resumed.split_words()
    edits = SequenceMatcher(None, old, now, autojunk=False).get_opcodes()
    new = {word for edit, _, _, begin, end in edits if edit != "equal" for word in now[begin:end]}
    loose = {word.loose for word in new}
    return any(
        word in new or (word.loose in loose and word not in old)
        for word in made(emission).split_words()
    )
