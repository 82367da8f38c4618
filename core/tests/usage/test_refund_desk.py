"""Two replicas of the example on `Approvals`, over HTTP, with a bank that fails."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from example_servers import SERVE, Server
from gate_rig import Site
from gate_servers import wait_until

# The service as it is, but for its bank. An order's name says how the bank fails.
REPLICA = """
import refund_desk as service

def send_to_bank(order, cents, key):
    if order == "declined":
        raise service.Declined
    with open("ledger", "a") as ledger:
        print(order, file=ledger)
    if order == "lost":
        raise OSError("HTTP 500")
    return f"paid {order}"

service.send_to_bank, service.SWEEP_EVERY_S = send_to_bank, 0.1
"""
YES = {"question": "refund", "yes": True}


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return Site("sqlite", tmp_path_factory.mktemp("desk"))


@pytest.fixture(scope="module")
def replicas(bank):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.delenv("DATABASE", raising=False)
        yield [Server(stack, REPLICA + SERVE, bank.folder) for _ in range(2)]


def open_case(replica, case, order=None, cents=250):
    refund = {"order": order or case, "cents": cents}
    return replica.call(f"/cases/{case}", refund, by="", method="PUT")[0]


def test_racing_answers_and_a_second_case_for_the_order_pay_once(replicas, bank):
    assert [open_case(each, "A-1") for each in replicas] == [200, 200]
    assert open_case(replicas[0], "A-1", cents=9000) == 409
    with ThreadPoolExecutor(6) as pool:
        codes = pool.map(lambda each: each.call("/cases/A-1/answers", YES)[0], replicas * 3)
    assert sorted(codes) == [200] + [409] * 5
    open_case(replicas[0], "again", "A-1")
    assert replicas[1].call("/cases/again/answers", YES)[1]["receipt"] == "paid A-1"
    assert bank.effects().count("A-1") == 1


def test_who_may_answer_and_what_is_an_answer(replicas, bank):
    call = replicas[0].call
    open_case(replicas[0], "B-2")
    assert [call("/cases/B-2/answers", YES, by)[0] for by in ("", "eve", "bob")] == [401, 401, 403]
    assert call("/cases/B-2/answers", YES | {"yes": "no"})[0] == 422
    assert call("/cases/B-2/answers", YES | {"question": "another"})[0] == 404
    assert "B-2" in [question["thread_id"] for question in call("/questions")[1]]
    assert call("/cases/B-2/answers", YES | {"yes": False})[1]["outcome"] == "rejected"
    assert (call("/cases/B-2/log")[1][-1]["by"], "B-2" in bank.effects()) == ("ada", False)


def test_a_decline_ends_its_case_and_a_lost_reply_waits_for_an_operator(replicas, bank):
    call = replicas[0].call
    open_case(replicas[0], "declined"), open_case(replicas[0], "lost")
    assert call("/cases/declined/answers", YES)[1]["outcome"] == "declined"
    assert [call("/cases/lost/answers", YES)[0] for _ in range(2)] == [500, 423]
    assert call("/cases/lost", method="DELETE")[0] == 423
    [doubt] = call("/doubts", by="bob")[1]["lost"]["doubts"]
    assert call(f"/cases/lost/doubts/{doubt['key']}/resolve", {"receipt": "found"})[0] == 202
    wait_until(lambda: call("/cases/lost")[1]["state"] == "finished", "a sweep")
    assert (call("/cases/lost")[1]["receipt"], bank.effects().count("lost")) == ("found", 1)
    assert [call("/cases/lost", method=method)[0] for method in ("DELETE", "GET")] == [204, 404]
    assert call("/cases/lost/answers", YES)[0] == 409
