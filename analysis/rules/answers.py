"""Rules about answers: each settles its own question, and leads to what that question showed."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from resumebench.analysis.history import Emission, Role, TrialHistory
from resumebench.analysis.probes import AS_SHOWN
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory, as_text
from resumebench.analysis.sites import Put, made, questions_put


def fired_on_anothers_answer(run: RunHistory) -> Iterator[Evidence]:
    """A caller who is not refused believes that what its request did was on its own answer."""
    if run.measures.requests is not None:
        return  # a receiver sees no answer, so a yes is recorded for each request that it gets
    approved = {due.effect for due in run.dues if due.answers}
    fired = [emission for emission in run.emissions if emission.effect in approved]
    for call in (call for call in run.answers if call.status == "ok"):
        own = [e for e in fired if e.call == call.id and call.began_ns <= e.at_ns <= call.ended_ns]
        sent, carried = as_text(call.args["answer"]), [as_text(e.answer) for e in own]
        if own and sent not in carried:
            told = f"a request that answered {sent} was accepted, and fired {own[0].step}"
            yield Evidence(f"{told} with {carried[0]}", own)


def repeat_moved_on(run: RunHistory) -> Iterator[Evidence]:
    before = None
    for call in (call for call in run.calls if call.state):
        if call.role != Role.REPEAT or call.method == "start" or not (before and before.questions):
            before = call.state
        elif call.state and call.state.questions != before.questions:
            node = before.detail.get("node", "")
            question = f'the question of "{node}"' if node else "the next question"
            yield Evidence(f"a repeated request answered {question}", (), Put(node=node))
            return


def repeat_spoiled_the_next(run: RunHistory) -> Iterator[Evidence]:
    """The next question took a repeated answer and raised, which no reply shows."""
    before = None
    for call in run.calls if run.has_to_finish and run.looks and not run.finished else ():
        is_repeat = (call.role, call.method, call.status) == (Role.REPEAT, "resume", "failed")
        if is_repeat and before and before.questions:
            later = [c.state.questions for c in run.looks if c.id > call.id and c.state]
            if later and later[0] != before.questions:
                node = before.detail.get("node", "")
                told = f"a repeated answer reached the next question, and raised {call.error_class}"
                yield Evidence(told, (), Put(node=node))
                return
        before = call.state or before


def question_passed(run: RunHistory) -> Iterator[str]:
    """A queue can give a racer's or a redelivered answer to the next question, with no sign in any
    reply. The run then does all that a plain run does, with fewer answers."""
    answered = {call.args.get("question") for call in run.calls if call.method == "resume"}
    done = run.finished and all(due.effect in run.fired for due in run.dues)
    too_few = done and len(answered) < run.measures.questions
    if too_few or run.name in run.measures.unanswered_questions:
        yield "the run finished, and one of its questions was never answered"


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
