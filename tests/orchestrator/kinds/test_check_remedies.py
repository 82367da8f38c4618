"""Each kind of repeat gets a remedy that fits its code, and the first one is applied here."""

from checked_project import (  # noqa: F401
    check,
    code_in,
    first_remedies,
    found,
    replaced,
    verdicts,
)

from resumebench.analysis.run import read_run

# ruff: noqa: F811

REPLAYING = """
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode

def above(state):
    bank.mail("sent")
    interrupt("Go on?")

def turns(state):
    for payee in ("acme", "globex"):
        if interrupt(payee):
            bank.pay(payee, 1)

async def awaiting(state):
    for payee in ("acme", "globex"):
        if interrupt(payee):
            await bank.wire(payee, 2)

@tool
def tip() -> None:
    "Needs no approval."
    bank.pay("driver", 3)

@tool
def confirm() -> bool:
    "Asks."
    time.sleep(0.05)
    return interrupt("Confirm?")

def model(state):
    calls = [{"name": name, "args": {}, "id": name} for name in ("tip", "confirm")]
    return {"messages": [AIMessage("", tool_calls=calls)]}

def route(state):
    message = state["messages"][-1]
    return "tools"

def left(state):
    if interrupt("Left?"):
        bank.pay("left", 4)  # and nothing is stored

def right(state):
    if interrupt("Right?"):
        bank.book("right")

graph = chain(above, turns, awaiting, model).add_node("tools", ToolNode([tip, confirm]))
graph.add_conditional_edges("model", route, ["tools"])
for side in (left, right):
    graph.add_node(side).add_edge("tools", side.__name__)
"""
RETRYING = """
import httpx

def loop(state):
    if interrupt("Go?"):
        for _ in range(3):
            try:
                return bank.pay("acme", 1)
            except httpx.TimeoutException:
                pass

async def awaiting(state):
    while True:
        try:
            return await bank.wire("acme", 2)
        except TimeoutError:
            pass

def inside_once(state):
    def send(key):
        try:
            return bank.mail("paid")
        except ConnectionError:
            return bank.mail("paid")
    resumegate.once("mail", send)

def decorated(state):
    bank.book("Oslo")

def by_hand(state):
    bank.ship("box")
    bank.order("bolt")

graph = chain(loop, awaiting, inside_once, decorated, by_hand)
"""


def test_a_plain_runs_repeats_are_reported_once_each_with_a_remedy_that_works(check):
    effects = "pay wire mail book"
    checked = check(REPLAYING, effects, probe="duplicate: stray")
    nodes = ("above", "turns", "awaiting", "tools", "left")
    assert found(checked) == {("replayed", node) for node in nodes}
    assert verdicts(checked) == {"control": "violated", "duplicate: stray": "held"}
    assert read_run(checked.folder).history[0].cell == 0

    remedy, body = first_remedies(checked), REPLAYING
    assert remedy["above"].startswith("Move the call below the interrupt() at app.py:")
    asks, sends = '    interrupt("Go on?")\n', '    bank.mail("sent")\n'
    body = replaced(body, sends + asks, asks + sends)
    body = replaced(body, "bank.pay(payee, 1)", code_in(remedy["turns"]))
    body = replaced(body, "await bank.wire(payee, 2)", code_in(remedy["awaiting"]))
    body = replaced(body, 'return "tools"', f"return {code_in(remedy['tools'])}")
    assert remedy["left"].startswith("Return an update")
    body = replaced(body, "# and nothing is stored", '\n    return {"done": ["left"]}')
    assert check(body, effects, probe="control")


def test_retries_of_a_lost_reply_are_found_behind_the_gate_and_mended(check, tmp_path):
    effects, options = "pay wire mail book ship order", {"gate": "resumegate", "fault": "none"}
    checked = check(RETRYING, effects, probe="fault", **options)
    assert {p for p, verdict in verdicts(checked).items() if verdict != "held"} == {
        "fault: pay loses its reply with httpx.ReadTimeout",
        "fault: wire loses its reply with TimeoutError",
        "fault: mail loses its reply with ConnectionResetError",
        "fault: book loses its reply with TimeoutError",
        "fault: ship loses its reply with TimeoutError",
    }

    remedy, body = first_remedies(checked), RETRYING
    body = replaced(body, 'bank.pay("acme", 1)', code_in(remedy["loop"]))
    body = replaced(body, 'await bank.wire("acme", 2)', code_in(remedy["awaiting"]))
    assert "Put the retry around once()" in remedy["inside_once"]
    body = body.replace('bank.mail("paid")', 'resumegate.once("mail", lambda _: bank.mail("paid"))')
    body = replaced(body, 'resumegate.once("mail", send)', "send(None)")
    assert all("Take timeouts" in remedy[node] for node in ("decorated", "by_hand"))
    bank = tmp_path / "bank.py"
    bank.write_text(bank.read_text().replace("TimeoutError", "KeyError"))
    violated = [p for p, verdict in verdicts(checked).items() if verdict != "held"]
    assert check(body, effects, probe=violated, **options)


def test_behind_the_gate_the_remedy_knows_whether_once_is_there(check):
    body = """
def bare(state):
    if interrupt("Pay?"):
        bank.pay("acme", 1)

def trusting(state):
    resumegate.once("mail", lambda key: bank.mail("paid"), idempotent=True)

def graph(checkpointer):
    return resumegate.gated(chain(bare, trusting).compile(checkpointer), replay_safe=True)
"""
    options = {"raises": ["TimeoutError"], "probe": "fault", "fault": "none"}
    remedy = first_remedies(check(body, "pay mail", **options))
    assert "in once() already" in remedy["trusting"]
    body = replaced(body, 'bank.pay("acme", 1)', code_in(remedy["bare"]))
    assert check(replaced(body, ", idempotent=True", ""), "pay mail", **options)


def test_the_users_own_error_can_be_named_and_a_key_mends_its_retry(check):
    body = """
def settle(state):
    if interrupt("Pay?"):
        for to, key in (("acme", uuid.uuid4), ("globex", lambda: "bill 7")):
            for _ in range(2):
                try:
                    bank.pay(to, 1, key=key()) if to == "acme" else (
                        bank.pay(to, 1, key=key()))
                    break
                except bank.Unanswered:
                    pass

graph = chain(settle)
"""
    checked = check(body, raises=["bank:Unanswered"], key="key", probe="fault", fault="none")
    assert list(verdicts(checked).values()) == ["held", "held", "violated", "held"]
    assert "each attempt has another" in checked.findings[0]["remedies"][1]
