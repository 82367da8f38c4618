"""`ask`: a question that takes answers of one type, and may expire."""

from __future__ import annotations

from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from resumegate.engine.errors import Expired, InvalidAnswer, Unsupported
from resumegate.engine.questions import check_answer, expiry_ms, schema_of
from resumegate.engine.store.records import EXPIRED
from resumegate.engine.values import adapter_for
from resumegate.langgraph.running.attempt import current_attempt


def ask(question: Any, *, answer_type: Any = bool, expires_s: float | None = None) -> Any:
    """`interrupt`, for a question that takes only `True` or `False`, or another `answer_type`.

    Any other answer is refused, and the question stays open. After `expires_s` it takes no answer,
    and once a sweep has resumed the run this raises `Expired`.
    """
    expiry, takes = expiry_ms(expires_s), schema_of(answer_type)
    if (attempt := current_attempt()) is None:
        raise RuntimeError(
            "ask() was called outside a gated run, so nothing could check its answer. "
            "Call it from a node of a graph that gated() returned"
        )
    del attempt.answers[attempt.questions_reached :]  # It takes an answer from the log alone.
    try:
        answer = interrupt(question)
    except GraphInterrupt as stop:
        attempt.note_question(stop.args[0][0], (expiry, takes))
        raise
    if (logged := attempt.answered) is None:
        raise Unsupported("ask() was handed an answer that is not in the gate's log")
    if logged.place == EXPIRED:
        raise Expired(f"thread {attempt.run.thread_id!r}: nobody answered {logged.ticket} in time")
    # The question may have been stored by other code, and a model may have validators.
    check_answer(logged.ticket, takes, answer)
    try:
        return answer if answer_type is bool else adapter_for(answer_type).validate_python(answer)
    except ValueError as error:
        raise InvalidAnswer(f"the question {logged.ticket} cannot take this answer") from error
