"""Effects that nobody approved, and amounts that nobody saw, beside workflows that are right."""

import pytest
from checked_project import check, first_remedies, found, gating, replaced, verdicts  # noqa: F401

from resumebench.errors import BadInput

# ruff: noqa: F811

CARELESS = """
def deposit(state):
    bank.pay("landlord", 50, key=uuid.uuid4())

def rent(state):
    answer = interrupt("Pay the rent?")
    if answer:
        bank.pay("landlord", 700, key=uuid.uuid4())
    bank.mail(f"The answer was {answer}.")

def salary(state):
    if interrupt("Manager?") == "yes":
        interrupt("Finance?")
        return {"done": ["salary"]}

def payroll(state):
    if state["done"]:
        bank.pay("clerk", 2000)

graph = chain(deposit, rent, salary, payroll)
"""
CAREFUL = """
def announce(state):
    bank.book("a reviewer")

def review(state):
    goods, freight = interrupt({"goods": 40, "at": time.time()}), interrupt("Freight too?")
    if goods == "yes":
        bank.pay("acme", 40, key=uuid.uuid4())
    if freight == "yes":
        bank.pay("carrier", 5)
    bank.mail(f"At {time.time()}: {goods}, {freight}.")

def insist(state):
    if interrupt("Tip?") == "yes" or interrupt("Really no tip?") == "yes":
        bank.pay("driver", 1)
    else:
        bank.order("an apology")

graph = chain(announce, review, insist)
"""
DRIFTING = """
def propose():
    with open("proposals", "a") as log:
        log.write(".")
        return 900 if log.tell() % 2 else 900_000

def settle(state):
    cents = propose()
    if interrupt(f"Pay ${cents / 100:,.2f}?"):
        return {"cents": cents}

def send(state):
    if "cents" in state:
        bank.pay("acme", state["cents"])

graph = chain(settle, send)
"""
WORDS = {"answers": ["yes"], "rejects": ["no"], "probe": "consent", "always": ["mail"]}


def test_calls_before_an_answer_and_after_a_no_are_unapproved_even_behind_the_gate(check):
    checked = check(CARELESS, "pay mail", gate="resumegate", **WORDS)
    assert checked.exit_status == 1
    assert [(f["rule"], f["message"]) for f in checked.findings] == [
        ("unapproved", 'pay in node "deposit" fires before anyone has answered'),
        ("unapproved", 'pay in node "rent" fires after a no'),
        ("unapproved", 'pay in node "payroll" fires after a no'),
    ]
    assert list(checked.findings[2]["lines"].values()) == [
        'interrupt("Finance?")',
        'bank.pay("clerk", 2000)',
    ]
    assert verdicts(checked)["consent: no to question 2"] == "held"

    remedy, deposit = first_remedies(checked), 'bank.pay("landlord", 50, key=uuid.uuid4())'
    assert remedy["deposit"].startswith("Make the call only after the interrupt()")
    body = replaced(CARELESS, deposit, "pass")
    body = replaced(body, "if answer:", f'if answer == "yes":\n        {deposit}')
    body = replaced(body, 'interrupt("Finance?")\n', 'if interrupt("Finance?") != "yes": return\n')
    assert check(body, "pay mail", gate="resumegate", **WORDS)


def test_a_workflow_that_heeds_each_no_passes_and_needs_the_gate_only_for_a_race(check):
    effects, options = "pay mail book order", WORDS | {"fires": {"order": 0}}
    options["always"] = ["bank:book", "mail"]
    behind = check(CAREFUL + gating('not_binding=["at"]'), effects, **options)
    assert set(verdicts(behind).values()) == {"held"}
    checked = check(CAREFUL, effects, **options)
    assert {probe for probe, verdict in verdicts(checked).items() if verdict != "held"} == {
        "consent: yes and no to question 2",
        "consent: yes and no to question 3",
    }
    assert all("behind the gate" in remedy for remedy in first_remedies(checked).values())
    assert any('not the same when node "review"' in note for note in checked.summary["notes"])


def test_a_question_that_the_gate_asks_anew_for_ever_is_explained(check):
    with pytest.raises(BadInput, match=r"\"review\": .*What differs: 'at'.*not_binding"):
        check(CAREFUL, "pay mail book order", gate="resumegate", **WORDS)


def test_without_reject_the_plain_no_is_said(check):
    body = """
def ask(state):
    bank.mail("Please look.")

def settle(state):
    interrupt("Pay?")
    bank.pay("acme", 9)

graph = chain(ask, settle)
"""
    ignoring = check(body, "pay mail", probe="consent: no to all")
    assert found(ignoring) == {("unapproved", "ask"), ("unapproved", "settle")}
    mended = replaced(body, 'interrupt("Pay?")\n', 'if interrupt("Pay?") is not True: return\n')
    assert found(check(mended, "pay mail", probe="consent: no to all")) == {("unapproved", "ask")}
    assert check(mended, "pay mail", probe="consent: no to all", always=["mail"])


def test_an_amount_that_changes_on_resume_is_found_and_both_remedies_work(check):
    options = {"probe": "consent: as shown"}
    checked = check(DRIFTING, **options)
    assert found(checked) == {("changed", "send")}
    assert "in a @task" in first_remedies(checked)["send"]
    stored = replaced(DRIFTING, "= propose()", "= task(propose)().result()")
    assert check(stored, **options)

    # This model changes its mind once in each run.
    asking_anew = """
from langgraph.config import get_config

def settle(state):
    seen = get_config()["configurable"]["thread_id"]
    cents = 9000 if os.path.exists(seen) else 9
    open(seen, "w").close()
    if interrupt(cents) == "yes":
        bank.pay("acme", cents)

graph = chain(settle)
"""
    assert check(asking_anew, answers=["yes"], gate="resumegate", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"always": ["pya"]}, '--always: .*Did you mean "pay"'),
        ({"raises": ["bank:pay"]}, "not a class of errors"),
    ],
)
def test_a_wrong_name_is_refused(check, options, said):
    body = "def settle(state): interrupt('Pay?') and bank.pay('acme', 9)\ngraph = chain(settle)"
    with pytest.raises(BadInput, match=said):
        check(body, **options)
