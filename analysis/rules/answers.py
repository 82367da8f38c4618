"""Rules about answers: each settles its own question, and no other."""

from collections.abc import Iterator

from resumebench.analysis.history import Role
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory, as_text
from resumebench.analysis.sites import Put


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


def question_passed(run: RunHistory) -> Iterator[str]:
    """A queue can give a racer's or a redelivered answer to the next question, with no sign in any
    reply. The run then does all that a plain run does, with fewer answers."""
    answered = {call.args.get("question") for call in run.calls if call.method == "resume"}
    done = run.finished and all(due.effect in run.fired for due in run.dues)
    too_few = done and len(answered) < run.measures.questions
    if too_few or run.name in run.measures.unanswered_questions:
        yield "the run finished, and one of its questions was never answered"
