"""Rules for a check's plain run, in which nothing but the program itself can be at fault."""

from collections import Counter
from collections.abc import Iterator

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.probes import Family
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory
from resumebench.analysis.sites import made, swallowed


def _is_plain(run: RunHistory) -> bool:
    return run.measures.probe == Family.CONTROL


def fired_unasked(run: RunHistory) -> Iterator[Evidence]:
    asked = any(call.state and call.state.questions for call in run.calls)
    fired = [e for e in run.emissions if e.step not in run.measures.always]
    if _is_plain(run) and fired and not asked and not swallowed(run.trial, run.name):
        yield Evidence(f"{fired[0].step} fired, and the run never asked anything", fired)


def question_swallowed(run: RunHistory) -> Iterator[Evidence]:
    if _is_plain(run) and (put := swallowed(run.trial, run.name)):
        yield Evidence(f'the question of "{put.node}" was swallowed, so nobody was asked', (), put)


def question_dropped(run: RunHistory) -> Iterator[Evidence]:
    """One answer may rightly settle several questions, but then it leads to one call."""
    if not (_is_plain(run) and run.finished and has_unanswered_questions(run.trial)):
        return
    answered = {call.args.get("question") for call in run.answers}
    calls = {call.id for call in run.answers}
    fired = [e for e in run.emissions if e.call in calls and e.step not in run.measures.always]
    counts = Counter(emission.step for emission in fired if emission.applied)
    if more := [e for e in fired if counts[e.step] > len(answered)]:
        yield Evidence(f"{more[0].step} also fired for a question that nobody answered", more[-1:])


def question_vanished(run: RunHistory) -> Iterator[Evidence]:
    """Either of two approvers may settle it, but two amounts that are shown need two answers."""
    if not (_is_plain(run) and run.finished and has_unanswered_questions(run.trial)):
        return
    states = [call.state for call in run.calls if call.state and call.state.questions]
    for name, shown in states[-1].detail.get("fields", {}).items():
        sent = {value for e in run.emissions for value in made(e).fields.get(name, ())}
        if sent < {*shown} and sent:
            told = f'the run finished while a question about another "{name}" was still open'
            yield Evidence(told)
            return


def has_unanswered_questions(trial: TrialHistory) -> bool:
    asked = {question for call in trial.calls if call.state for question in call.state.questions}
    return len(asked) > len({call.args.get("question") for call in trial.calls_to("resume")})


def asked_again(run: RunHistory) -> Iterator[str]:
    for call in run.answers[:1] if _is_plain(run) and not run.finished else ():
        again = (c for c in run.answers if c.state and c.args["question"] in c.state.questions)
        if call.status == "ok" and any(again):
            yield "a yes was acknowledged, and the run asks the same question again"
