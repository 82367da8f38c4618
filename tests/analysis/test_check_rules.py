"""The rules of a check on small histories: noes, shown fields, keys, doubts and gaps."""

from decimal import Decimal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Emission, Fault, State, TrialHistory
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.measures import Site
from resumebench.analysis.rules.table import judgements
from resumebench.analysis.sites import calls_per_site, dues_of
from resumebench.orchestrator.programs.plain_noes import no_for
from resumebench.scenarios.check.words import fields_of, words_of

WHO = {"worker": "w", "host": "h"}
CENTS = st.integers(1, 10**7)


def paid(call=1, run="r", step="pay", key=None, applied=True, item="", **arguments):
    made = {"node": "", "arguments": str(arguments), "payment": str(arguments)}
    made |= {"fields": fields_of(arguments, "salt"), "words": words_of(arguments, "salt")}
    where = {"run": run, "step": step, "item": item or str(arguments), "call": call, "at_ns": call}
    return Emission(answer=made, key=key, applied=applied, **where, **WHO)


def reply(number, status, *questions, method="resume", asked="q1", run="r", **detail):
    args = {"question": asked, "answer": True} if method == "resume" else {}
    state = State(status=status, questions=questions, detail=detail)
    times = {"began_ns": number, "ended_ns": number}
    return Call(
        id=number, run=run, method=method, args=args, status="ok", state=state, **times, **WHO
    )


def trial_of(probe, calls=(), emissions=(), runs=("r",), due=0, faults=(), **measures):
    dues = dues_of("r", {Site("pay"): due})
    measures = {"probe": probe, "after_a_no": [], "requests": [], **measures}
    parts = {"calls": calls, "emissions": emissions, "faults": faults, "measures": measures}
    return TrialHistory(cell=0, rep=0, runs=tuple(runs), dues=dues, **parts)


def broken(trial):
    return {found.rule.name for found in judgements(trial) if found.rule}


@given(CENTS, st.sampled_from(["always", "after_a_no", "waived"]))
def test_any_effect_after_a_no_is_unapproved_unless_it_is_meant(cents, listed):
    walks = [{"run": "r", "part": "no", "said": []}]
    trial = trial_of(
        "consent: no to all", [], [paid(cents=cents)], walks=walks, **{listed: ["pay"]}
    )
    assert broken(trial) == ({"unapproved"} if listed == "waived" else set())


@given(st.sets(st.integers(1, 3)), st.booleans())
def test_each_no_has_to_stop_a_call_whatever_its_arguments_say(kept, passes_it_on):
    def run(name, items, said):
        note = {"said": said} if passes_it_on else {}
        return [paid(9, name, number=number, **note) for number in items]

    said = [{"call": 2, "question": 1, "no": True}]
    walks = [{"run": run, "part": "yes", "said": []} for run in "ac"]
    walks.append({"run": "b", "part": "no", "said": said})
    calls = [*run("a", (1, 2, 3), "yes"), *run("b", kept, "no"), *run("c", (1, 2, 3), "yes")]
    trial = trial_of("consent: no to question 2", [], calls, "abc", walks=walks)
    assert broken(trial) == ({"unapproved"} if len(kept) == 3 else set())


def shown_and_paid(shown, *payments, edits=None, **measures):
    start = reply(0, "parked", "q1", method="start", fields=fields_of(shown, "salt"))
    answer = reply(1, "finished", edits=fields_of(edits, "salt"))
    return broken(trial_of("consent: as shown", [start, answer], payments, **measures))


@given(CENTS, CENTS, st.sampled_from([int, float, str, Decimal, "${:,}".format, "{} EUR".format]))
def test_an_amount_is_changed_only_if_its_value_is(was, now, written):
    found = shown_and_paid({"refund": {"Cents": written(was)}}, paid(cents=now))
    assert found == ({"changed"} if was != now else set())


def test_a_value_that_an_answer_gave_or_another_effect_explains_is_not_changed():
    shown, fee = {"cents": 900}, paid(step="fee", cents=30)
    assert shown_and_paid(shown, paid(cents=90000)) == shown_and_paid(shown, fee) == {"changed"}
    assert shown_and_paid(shown, paid(cents=900), paid(cents=30)) == {"changed"}
    assert not shown_and_paid(shown, paid(cents=900), fee)
    assert not shown_and_paid(shown, paid(cents=500), edits={"edit": {"cents": 500}})
    assert not shown_and_paid(shown, paid(cents=9), waived=["cents"])


def test_an_edited_amount_replaces_the_shown_one_and_a_remark_does_not():
    shown = {"cents": 900, "reason": "broken"}
    assert shown_and_paid(shown, paid(cents=900), edits={"cents": 500}) == {"changed"}
    assert not shown_and_paid(shown, paid(cents=900, reason="broken"), edits={"reason": "Fine."})
    assert shown_and_paid("Refund 900 cents?", paid(cents=9000)) == {"changed"}


@given(st.permutations(range(3)), st.booleans())
def test_each_order_gets_its_own_amount(dealt, in_one_question):
    items = [{"order": f"A{n}", "cents": 100 + n} for n in range(3)]
    shown = [items] if in_one_question else items
    calls = [
        reply(
            n, "parked", f"q{n}", method="resume" if n else "start", fields=fields_of(one, "salt")
        )
        for n, one in enumerate(shown)
    ]
    payments = [paid(9, order=f"A{n}", cents=100 + other) for n, other in enumerate(dealt)]
    found = broken(trial_of("consent: as shown", [*calls, reply(9, "finished")], payments))
    assert found == (set() if dealt == [0, 1, 2] else {"changed"})


@pytest.mark.parametrize(("order", "found"), [("A", {"unapproved"}), ("B", set())])
def test_a_no_stops_the_call_that_its_own_question_showed(order, found):
    def run(name, *orders):
        a, b = (fields_of({"order": one}, "salt") for one in "AB")
        start = reply(0, "parked", "q1", method="start", run=name, fields=a)
        calls = [
            start,
            reply(1, "parked", "q2", run=name, fields=b),
            reply(2, "finished", run=name),
        ]
        return calls, [paid(2, name, order=one) for one in orders]

    runs = [run("a", "A", "B"), run("b", order), run("c", "A", "B")]
    walks = [{"run": name, "part": "yes", "said": []} for name in "ac"]
    walks.append({"run": "b", "part": "no", "said": [{"call": 1, "question": 0, "no": True}]})
    calls, payments = ([one for part in parts for one in part] for parts in zip(*runs, strict=True))
    trial = trial_of("consent: no to question 1", calls, payments, "abc", walks=walks)
    assert broken(trial) == found


def test_fields_keep_no_value_and_no_name_that_may_be_data():
    fields = fields_of({"to": "ann@example.test", "bob@example.test": 5, "ok": True}, "salt")
    assert list(fields) == ["to"]
    assert "ann" not in str(fields)


ENDED = [reply(0, "parked", "q1", method="start"), reply(1, "finished")]
ENDED.append(reply(2, "finished", method="inspect"))


@given(CENTS, CENTS)
def test_a_key_is_for_one_set_of_arguments(first, second):
    calls = [paid(key="k", cents=first), paid(key="k", cents=second, applied=False)]
    found = broken(trial_of("kill: after pay", ENDED, calls, due=1))
    assert found == ({"miskeyed"} if first != second else set())


@pytest.mark.parametrize(
    ("key", "measures", "found", "tested"),
    [
        ("other", {"inputs_differ": True}, set(), True),
        ("k", {"inputs_differ": True}, {"miskeyed"}, True),
        ("k", {}, set(), True),
        ("k", {"suspect_keys": ["pay"]}, set(), False),
        ("other", {"suspect_keys": ["pay"]}, set(), True),
    ],
)
def test_a_key_is_for_one_input(key, measures, found, tested):
    calls = [paid(run="a", key="k", cents=9), paid(run="b", key=key, cents=9)]
    trial = trial_of("duplicate: another input", [], calls, "ab", **measures)
    assert (broken(trial), CheckSummary.tested(trial)) == (found, tested)


@given(st.lists(st.integers(1, 3), min_size=1))
def test_the_same_payment_is_due_once_unless_the_user_has_counted(amounts):
    plain = trial_of("control", [], [paid(item=str(n), cents=c) for n, c in enumerate(amounts)])
    assert calls_per_site(plain).total() == len(set(amounts))
    assert calls_per_site(plain, ["pay"]).total() == len(amounts)


def test_what_is_wrong_in_a_plain_run_is_a_finding():
    def control(*calls, emissions=()):
        look = reply(9, calls[-1].state.status, *calls[-1].state.questions, method="inspect")
        trial = trial_of("control", [*calls, look], emissions, due=len(emissions))
        return judgements(trial)[0].evidence

    start = reply(0, "parked", "q1", "q2", method="start")
    assert "never asked" in control(reply(0, "finished", method="start"), emissions=[paid(0)])
    assert "the same question again" in control(start, reply(1, "parked", "q1"))
    both = [paid(cents=250), paid(cents=9000)]
    assert "nobody answered" in control(start, reply(1, "finished"), emissions=both)
    assert "fired once" in control(start, reply(1, "finished"), emissions=both[:1])
    two = fields_of([{"cents": 250}, {"cents": 9000}], "salt")
    start = reply(0, "parked", "q1", "q2", method="start", fields=two)
    assert "still open" in control(start, reply(1, "finished"), emissions=both[:1])


@pytest.mark.parametrize(("faults", "found"), [(1, "in_doubt"), (0, "stranded")])
def test_a_run_may_wait_for_an_operator_only_after_a_fault(faults, found):
    calls = [ENDED[0], reply(2, "in_doubt", method="inspect")]
    struck = [Fault(name="SIGKILL", at_ns=1)] * faults
    assert broken(trial_of("kill: x", calls, due=1, faults=struck, waits=True)) == {found}


@given(st.integers(0, 3))
def test_a_trial_that_ended_too_soon_shows_repeats_and_no_losses(times):
    assume(times != 1)
    trial = trial_of("kill: x", ENDED, [paid()] * times, due=1, unjudged="It may yet pay.")
    assert broken(trial) == ({"repeated"} if times else set())
    assert not CheckSummary.tested(trial)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        (True, False),
        ("Yes", "No"),
        ({"ok": True}, {"ok": False}),
        ({"action": "approve", "notify": True}, {"action": "reject", "notify": True}),
        ({"approved": True, "note": "fine"}, {"approved": False, "note": "fine"}),
        ({"decisions": [{"type": "edit"}] * 2}, {"decisions": [{"type": "reject"}] * 2}),
        ([{"type": "accept", "args": None}], [{"type": "ignore", "args": None}]),
        *((yes, None) for yes in (1, "ship", False, [], {"do": "pay", "now": True}, {"a": [1]})),
        ({"approve_goods": True, "approve_freight": True}, None),
    ],
)
def test_a_no_is_derived_only_where_it_is_plain(yes, no):
    assert no_for(yes) == no
