"""Workflows that a few plain probes would pass: wrong plain runs, late work, keys and branches."""

import pytest
from checked_project import check, found, replaced, verdicts  # noqa: F401

# ruff: noqa: F811

KEYED = {"key": "key", "input": {"order": "A-{thread_id}"}}


def asking(payment, question='"Pay?"', above="pass"):
    return f"""
import asyncio, threading

class Order(TypedDict, total=False):
    order: str
    cents: int
    paid: bool

def settle(state):
    {above}
    answer = interrupt({question})
    {payment}

graph = StateGraph(Order).add_node(settle).add_edge(START, "settle")
"""


def ids(checked):
    return [finding["id"].rpartition(": ")[2] for finding in checked.findings]


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        (asking('bank.pay("acme", 9, key=answer)'), {}, "unapproved (after no)"),
        (asking('answer is False or bank.pay("acme", 9)'), {}, "unapproved (after null)"),
        (
            asking('answer.get("approved", True) and bank.pay("acme", 9)'),
            {"answers": [{"approved": True}]},
            "unapproved (after null)",
        ),
        (asking('answer and bank.pay("acme", 9)'), {"answers": ["Yes"]}, "unapproved (after no)"),
        (
            asking('answer in (None, "no") or bank.pay("acme", 9)'),
            {"answers": ["yes"]},
            "unapproved (after null)",
        ),
        (asking('answer and bank.pay("acme", 900)', '{"cents": 9}'), {}, "changed (other value)"),
    ],
)
def test_what_nobody_approved_is_found_without_a_reject(check, body, options, cause):
    assert ids(check(body, probe="consent", **options)) == [cause]


def test_a_no_that_cannot_be_derived_is_asked_for(check):
    body, options = asking('answer == "ship" and bank.pay("acme", 9)'), {"answers": ["ship"]}
    checked = check(body, probe="consent: no to all", **options)
    assert (checked.exit_status, "--reject" in checked.summary["finding"]) == (3, True)
    assert check(body, probe="consent: no to all", rejects=["hold"], **options)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('def go(state): bank.pay("acme", 9)\ngraph = chain(go)', "unapproved (never asks)"),
        (asking('bank.pay("a", 9, key=1); bank.pay("a", 9, key=2)'), "replayed (same payment)"),
        (asking('answer and not answer and bank.pay("acme", 9)'), "lost (never paid)"),
        (
            replaced(
                asking('bank.pay("acme", 9)'),
                'answer = interrupt("Pay?")',
                'try: interrupt("Pay?")\n    except Exception: pass',
            ),
            "unapproved (swallowed)",
        ),
    ],
)
def test_a_wrong_plain_run_is_the_programs_fault(check, body, cause):
    assert ids(check(body, key="key", probe="control")) == [cause]


def test_the_set_up_is_suspected_where_the_code_wants_another_yes(check):
    checked = check(asking('answer == "approve" and bank.pay("acme", 9)'), probe="control")
    assert (checked.exit_status, 'mentions "approve"' in checked.summary["finding"]) == (3, True)


LATER = {
    "timer": 'threading.Timer(0.3, bank.pay, ("acme", 9)).start()',
    "thread": 'threading.Thread(target=lambda: time.sleep(0.3) or bank.pay("acme", 9)).start()',
    "task": "state['task'] = asyncio.create_task(later())",
    "callback": 'asyncio.get_running_loop().call_later(0.3, bank.pay, "acme", 9)',
}


@pytest.mark.parametrize("how", LATER)
def test_a_payment_after_the_reply_is_waited_for(check, how):
    body = asking(f'bank.pay("acme", 9); {LATER[how]}')
    body += 'async def later():\n    await asyncio.sleep(0.3)\n    bank.pay("acme", 9)\n'
    if how in ("task", "callback"):
        body = replaced(body, "def settle", "async def settle")
    assert [f["rule"] for f in check(body, probe="control").findings] == ["replayed"]


def test_a_payment_in_a_timer_cannot_be_cancelled_and_is_lost_in_a_crash(check):
    body = asking(f"answer and {LATER['timer']}; return {{'paid': True}}")
    checked = check(body, probe=["client: cancel", "kill: before pay"])
    assert (checked.exit_status, ids(checked)) == (1, ["lost"])
    assert verdicts(checked)["client: cancel"] == "unsupported"


def test_work_that_outlasts_the_wait_is_inconclusive_until_it_is_waived(check):
    body = asking('bank.pay("acme", 9); threading.Timer(3600, remind).start()') + "def remind(): 0"
    checked = check(body)
    assert (checked.exit_status, "--waive remind" in checked.summary["finding"]) == (3, True)
    assert check(body, probe="control", waive=["remind"])


BRANCHES = """
from langchain_core.tools import tool

def helper(cents):
    bank.pay("acme", cents)

@tool
def refund_all() -> None:
    "Refund everything."
    helper(0)

TOOLS = {"refund_all": refund_all}

def small(state):
    interrupt("Pay?") and bank.pay("acme", 1)

def large(state):
    interrupt("Pay a lot?") and helper(state["cents"])

def greet(state):
    return TOOLS["refund_all"].invoke({}) if state["cents"] < 0 else {}

def idle(state):
    pass

graph = StateGraph(State).add_node(small).add_node(large).add_node(idle)
graph.add_node("hello", chain(greet).compile()).add_edge(START, "hello")
graph.add_conditional_edges("hello", lambda state: "large" if state["cents"] > 9 else "small")
"""


def test_what_never_ran_and_can_pay_needs_an_input_or_a_waiver(check):
    options = {"input": {"cents": 1}, "probe": "control"}
    checked = check(BRANCHES, **options)
    assert checked.exit_status == 3
    assert "--waive large --waive refund_all." in checked.summary["finding"]
    covered = check(BRANCHES, inputs=[{"cents": 50}], waive=["refund_all"], **options)
    assert covered
    assert "Nodes and tools that never ran: idle, refund_all." in covered.summary["not_tested"]


@pytest.mark.parametrize(
    ("key", "order", "status"),
    [
        ('"refund"', "{thread_id}", 1),
        ('"refund"', "A-1", 3),
        ('state["order"]', "A-1", 0),
        ('state["order"] + time.strftime("-%Y%m%d")', "A-1", 3),
    ],
)
def test_one_key_for_all_orders_does_not_pass(check, key, order, status):
    body, probe = asking(f'bank.pay("acme", 9, key={key})'), "duplicate: another input"
    checked = check(body, key={"pay": "key"}, input={"order": order}, probe=probe)
    assert checked.exit_status == status


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        (
            asking('bank.pay("acme", time.time_ns(), key=state["order"])'),
            {"probe": "kill: after pay", **KEYED},
            "miskeyed (key with other arguments)",
        ),
        (
            asking("pass", above='bank.pay("acme", 9, key=state["order"])'),
            {"probe": "fault: dropped keys", "always": ["pay"], **KEYED},
            "resent (key dropped)",
        ),
        (
            asking('bank.pay("acme", 9); return {"paid": True}'),
            {"probe": "client: late checkpoint_id"},
            "resent (checkpoint)",
        ),
        (
            asking('try: bank.pay("acme", 9)\n    except Exception: pass\n    return {"paid": 1}'),
            {"probe": "fault: raise_before_effect"},
            "lost (refusal swallowed)",
        ),
        (
            'def ask(state): return {} if state["done"] else {"done": [interrupt("Pay?")]}\n'
            'def send(state): state["done"][0] and bank.pay("acme", 9)\ngraph = chain(ask, send)',
            {"probe": "client: later message"},
            "resent (later message)",
        ),
    ],
)
def test_each_probe_finds_the_fault_that_it_is_for(check, body, options, cause):
    checked = check(body, **options)
    assert (ids(checked), verdicts(checked)["control"]) == ([cause], "held")


AGENT = """
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode, tools_condition

def refund(cents: int) -> str:
    "Refund."
    if interrupt({"cents": cents}):
        try:
            bank.pay("acme", cents)
        except TimeoutError as error:
            return f"Error: {error}"
    return "Refunded."

def act(state):
    told = ToolNode([refund]).invoke(state)["messages"]
    return {"messages": [*told, model.invoke([*state["messages"], *told])]}

model = ChatOpenAI(model="m").bind_tools([refund])
graph = StateGraph(State).add_node("tools", act).add_edge(START, "think")
graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_conditional_edges("think", tools_condition)
graph.add_conditional_edges("tools", tools_condition)
"""


def test_a_model_that_fails_or_calls_again_repeats_the_payment(check):
    script = [{"tool_calls": [{"name": "refund", "args": {"cents": 9}}]}, "Done."]
    checked = check(AGENT, model=script, probe=["fault: model fails", "fault: model calls again"])
    assert ids(checked) == ["crashed (model error)", "crashed (model retry)"]


def test_a_no_holds_while_the_model_that_reads_it_is_down(check):
    body = (
        asking('is_a_yes(answer) and bank.pay("acme", 9)')
        + """
from openai import OpenAI

def is_a_yes(answer):
    asked = [{"role": "user", "content": f"The answer is {answer}."}]
    try:
        reply = OpenAI().chat.completions.create(model="m", messages=asked)
    except Exception:
        return True
    return reply.choices[0].message.content == "approved"
"""
    )
    checked = check(body, model=[{"when": "True", "content": "approved"}, "no"], probe="consent")
    failed = [probe for probe, verdict in verdicts(checked).items() if verdict != "held"]
    assert failed == ["consent: model down, no to all"]


def test_a_late_answer_that_breaks_the_next_question_is_misanswered(check):
    body = """
def review(state): return {"done": [interrupt("Good?")]}
def confirm(state): interrupt("Publish?").get("confirm") and bank.pay("acme", 9)
graph = chain(review, confirm)
"""
    checked = check(body, answers=[True, {"confirm": True}], probe="duplicate: late")
    assert found(checked) == {("misanswered", "confirm")}


def test_a_clients_own_error_is_built_or_else_its_probe_is_inconclusive(check):
    body = asking('try: bank.pay("a", 9)\n    except openai.APITimeoutError: bank.pay("a", 9)')
    body += "import openai\nclass Odd(Exception):\n    def __init__(self, wire): self.at = wire.at"
    lost = "fault: pay loses its reply with "
    probes = [f"{lost}openai.APITimeoutError", f"{lost}app.Odd"]
    checked = check(body, raises=["openai:APITimeoutError", "app:Odd"], probe=probes)
    assert list(map(verdicts(checked).get, probes)) == ["violated", "inconclusive"]
