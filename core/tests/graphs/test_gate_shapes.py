"""Every shape of workflow, through answers, duplicates, errors, forks and removal of the gate."""

import pytest
from gate_rig import CONFIG, tickets
from gate_workflows import TWO_QUESTION_SHAPES

from resumegate import AlreadyAnswered, InDoubt, once

ANSWERS = {"q1": "yes", "q2": "no"}
PAID = ["q1=yes", "q2=no"]


@pytest.fixture(params=TWO_QUESTION_SHAPES)
def shape(request):
    return TWO_QUESTION_SHAPES[request.param]


def pay_into(site):
    return lambda question, answer: site.emit(f"{question}={answer}")


def answer_all(client):
    asked = client.start()
    for question, answer in ANSWERS.items():
        asked |= tickets(client.answer(asked[question], answer))
    return asked


@pytest.mark.parametrize("kind", ["sqlite", "pg-async"])
def test_each_ticket_answers_its_own_question_once(make_site, kind, shape):
    site = make_site(kind)
    with site.open(shape(pay_into(site))) as client:
        asked = client.start()
        for question, answer in ANSWERS.items():
            status = client.status(CONFIG)
            assert status.state == "parked"
            assert {q.value: q.ticket for q in status.questions}[question] == asked[question]
            assert asked[question] in [i.id for i in client.get_state(CONFIG).interrupts]
            assert tickets(client.invoke(None, CONFIG))[question] == asked[question]
            ticket = asked[question]
            asked |= tickets(client.answer(ticket, answer))
            with pytest.raises(AlreadyAnswered):
                client.answer(ticket, answer)
        assert client.state() == "finished"
    assert site.effects() == PAID


def test_an_error_after_any_effect_is_held_and_then_retried(sqlite, shape):
    def pay(question, answer):
        once(question, lambda key: sqlite.emit(f"{question}={answer}"))
        if sqlite.first_time(question):
            raise ConnectionError

    with sqlite.open(shape(pay)) as client:
        client.start()
        while (status := client.status(CONFIG)).state != "finished":
            try:
                if status.state == "parked":
                    question = min(status.questions, key=lambda q: q.value)
                    client.answer(question.ticket, ANSWERS[question.value])
                else:
                    with pytest.raises(InDoubt):
                        client.invoke(None, CONFIG)
                    client.retry(CONFIG)
            except ConnectionError:
                assert client.state() == "in_doubt"
    assert sqlite.effects() == PAID


def test_a_fork_answers_the_last_question_anew(make_site, shape):
    site = make_site("sqlite-async")
    with site.open(shape(pay_into(site))) as client:
        asked = answer_all(client)
        for answer in ("maybe", "never"):
            client.fork(CONFIG, {asked["q2"]: answer})
            for question in client.status(CONFIG).questions:
                assert question.value == "q1"  # A parallel question is asked again, not replayed.
                client.answer(question.ticket, "again")
            with pytest.raises(AlreadyAnswered):
                client.fork(CONFIG, {asked["q2"]: answer})
            assert client.state() == "finished"
    assert [e for e in site.effects() if e.startswith("q2")] == ["q2=no", "q2=maybe", "q2=never"]


@pytest.mark.parametrize("gated_first", [False, True])
def test_the_gate_can_be_added_and_removed_between_questions(sqlite, shape, gated_first):
    flow = shape(pay_into(sqlite))
    with sqlite.open(flow, gate=gated_first) as client:
        first = client.start()["q1"]
        client.answer(first, "yes")
    with sqlite.open(flow, gate=not gated_first) as client:
        waiting = {i.value: i.id for i in client.get_state(CONFIG).interrupts}
        if not gated_first:
            assert waiting["q2"] != first
        client.answer(waiting["q2"], "no")
        assert not client.get_state(CONFIG).next
    # Ungated, LangGraph 1.2.9 runs a subgraph's finished branch again.
    assert sorted(set(sqlite.effects()) if gated_first else sqlite.effects()) == PAID
