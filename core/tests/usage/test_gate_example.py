"""Two replicas of the example service on one Postgres, over HTTP, with a bank that fails."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote, urlencode

import pytest
from example_servers import EXAMPLES, SERVE, Server
from gate_rig import Site
from gate_servers import wait_until
from psycopg import connect
from psycopg.conninfo import conninfo_to_dict

from resumegate.cli import main

APPROVE = {"type": "approve"}

# The service as it is, but for its bank. An order's name says how the bank fails the first time.
REPLICA = """
import asyncio, os, pathlib
import approval_service as service

async def send_to_bank(order, key):
    is_first = not os.path.exists(order)
    pathlib.Path(order).touch()
    if is_first and order == "declined":
        raise service.Declined("the card has expired")
    if is_first and order == "unsent":
        raise ConnectionError
    with open("ledger", "a") as ledger:
        print(order, file=ledger)
    while order.startswith("slow") and not os.path.exists(f"{order} may end"):
        await asyncio.sleep(0.01)
    if is_first and order == "lost":
        raise TimeoutError
    return f"paid {order}"

service.send_to_bank, service.SWEEP_EVERY_S = send_to_bank, 0.5
"""
REPLICA += SERVE


class Replica(Server):
    def say(self, chat, text):
        return self.call(f"/chats/{chat}/messages", {"text": text})

    def ask_for(self, order):
        return self.say(order, f"Refund order {order}")[1]["questions"][0]["ticket"]

    def decide(self, chat, ticket, decisions=(APPROVE,)):
        return self.call(f"/chats/{chat}/decisions", {"ticket": ticket, "decisions": decisions})

    def approve_and_hang_up(self, order, bank):
        body = {"ticket": self.ask_for(order), "decisions": [APPROVE]}
        with self.send(f"/chats/{order}/decisions", body):
            wait_until(lambda: order in bank.effects(), "the refund")

    def chat(self, chat):
        return self.call(f"/chats/{chat}")[1]


@pytest.fixture(scope="module")
def bank(gate_postgres, tmp_path_factory):
    with connect(gate_postgres, autocommit=True) as conn:
        conn.execute("CREATE SCHEMA service")
    where = conninfo_to_dict(gate_postgres, options="-csearch_path=service")
    url = f"postgresql://?{urlencode(where, quote_via=quote)}"
    return Site("pg", tmp_path_factory.mktemp("service"), url)


@pytest.fixture(scope="module")
def replicas(bank):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("DATABASE", bank.dsn)
        patch.delenv("MODEL", raising=False)
        patch.setattr(sys, "path", list(sys.path))
        assert main(["setup", f"{EXAMPLES}/approval_service.py:open_agent"]) == 0
        yield [Replica(stack, REPLICA, bank.folder) for _ in range(2)]


def test_four_clicks_and_a_second_request_pay_once(replicas, bank):
    one, other = replicas
    ticket = one.ask_for("plain")
    assert ticket in [question["ticket"] for question in other.call("/questions")[1]]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda replica: replica.decide("plain", ticket), replicas * 2))
    assert sorted(code for code, _ in replies) == [200, 409, 409, 409]
    assert max(replies, key=lambda reply: reply[0])[1]["accepted"] == {"decisions": [APPROVE]}
    assert other.decide("plain", other.ask_for("plain"))[1]["state"] == "finished"
    assert one.chat("plain")["messages"][-1]["text"] == "The outcome: paid plain"
    assert bank.effects().count("plain") == 1
    with other.send("/metrics") as connection:
        assert b'{kind="call",outcome="replayed"} 1\n' in connection.getresponse().read()


def test_a_malformed_decision_leaves_the_question_open(replicas, bank):
    one, other = replicas
    ticket = one.ask_for("typo")
    assert [one.decide("typo", bad)[0] for bad in ("0" * 32, "nonsense")] == [404, 422]
    for decisions in ([{"type": "yes"}], [], [APPROVE, APPROVE]):
        assert one.decide("typo", ticket, decisions)[0] == 422
    assert other.decide("typo", ticket, [{"type": "reject"}])[1]["state"] == "finished"
    assert "typo" not in bank.effects()


def test_a_new_message_drops_the_question_and_a_decline_blocks_nothing(replicas, bank):
    one, other = replicas
    dropped, ticket = one.ask_for("declined"), other.ask_for("declined")
    assert [one.decide("declined", each)[0] for each in (dropped, ticket)] == [404, 200]
    assert "the card has expired" in one.chat("declined")["messages"][-1]["text"]
    one.decide("declined", one.ask_for("declined"))
    assert bank.effects().count("declined") == 1


@pytest.mark.parametrize(("order", "verdict"), [("lost", "resolve"), ("unsent", "retry")])
def test_an_operator_settles_a_doubt(replicas, bank, order, verdict):
    one, other = replicas
    one.decide(order, one.ask_for(order))
    assert other.say(order, f"Refund order {order}, I said")[0] == 423
    [doubt] = other.call("/doubts")[1][order]["doubts"]
    assert doubt["details"] == {"order": order}
    path = f"/chats/{order}/doubts/{doubt['key']}/{verdict}"
    assert [other.call(path, {"result": f"paid {order}"})[0] for _ in range(2)] == [200, 409]
    assert one.chat(order)["messages"][-1]["text"] == f"The outcome: paid {order}"
    assert bank.effects().count(order) == 1


def test_a_run_outlives_its_client_and_a_deploy_waits_for_it(replicas, bank):
    """This ends a replica, so it comes last."""
    one, other = replicas
    one.approve_and_hang_up("slow", bank)
    assert other.chat("slow")["state"] == "running"
    one.process.terminate()

    def is_closed():
        try:
            one.chat("slow")
        except OSError:
            return True

    wait_until(is_closed, "the shutdown to begin")
    bank.mark("slow may end")
    one.process.wait(60)
    assert other.chat("slow")["messages"][-1]["text"] == "The outcome: paid slow"
    assert bank.effects().count("slow") == 1


def test_only_a_reviewer_answers_and_the_log_names_them(replicas, bank):
    body = {"ticket": replicas[1].ask_for("guarded"), "decisions": [APPROVE]}
    codes = [replicas[1].call("/chats/guarded/decisions", body, by)[0] for by in ("", "eve", "bob")]
    assert (codes, "guarded" in bank.effects()) == ([401, 401, 403], False)
    assert replicas[1].call("/chats/guarded/decisions", body)[0] == 200
    assert bank.sql("SELECT actor FROM resumegate_answers WHERE thread_id = 'guarded'") == [
        ("ada",)
    ]
