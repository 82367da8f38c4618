"""The cases that the gate exists for, each with real processes on a real store."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gate_workflows as shapes
import pytest
from gate_rig import CONFIG, KILLED, SAVERS, Client, die, instrumented, tickets
from gate_servers import wait_until
from langgraph.types import Command
from pydantic import BaseModel

from resumegate import (
    AlreadyAnswered,
    Busy,
    InDoubt,
    InvalidState,
    LeaseLost,
    Refused,
    UnknownTicket,
    once,
)
from resumegate.engine.lease import Lease


def paying(site, before=None, after=None):
    def pay(question, answer):
        if before:
            before()
        site.emit(f"{question}={answer}")
        if after:
            after()
        return f"paid {answer}"

    return pay


def park(site, flow):
    return site.call(flow, Client.start)["q1"]


def go_on(client):
    return client.invoke(None, CONFIG)


def settle_race(site, racers):
    """The winner is kept in its node until all others are refused, so they surely overlapped."""
    wait_until(lambda: sum(racer.is_done() for racer in racers) >= len(racers) - 1, "the losers")
    site.mark("go")
    results = [racer.result() for racer in racers]
    [winner] = [result for result in results if not isinstance(result, Refused)]
    return winner, [result for result in results if result is not winner]


def crash(site, flow, ticket, **settings):
    assert site.call(flow, lambda c: c.answer(ticket), **settings) == KILLED
    assert site.call(flow, lambda c: (c.state(), site.expire_leases())[0]) == "running"


def test_rows_1_and_3_racing_processes_pay_once(any_site):
    site = any_site
    flow = shapes.one_node(paying(site, before=lambda: site.wait_for("go")))
    ticket = park(site, flow)
    winner, losers = settle_race(site, site.race(flow, [lambda c: c.answer(ticket)] * 4))
    assert site.effects() == ["q1=True"]
    assert winner == {"log": ["paid True"]}
    assert [(type(e), e.answer, e.state) for e in losers] == [
        (AlreadyAnswered, True, "running")
    ] * 3


def test_without_the_gate_the_same_race_pays_for_every_racer(site):
    flow = shapes.one_node(paying(site, after=lambda: site.wait_for("go")))
    ticket = park(site, flow)
    racers = site.race(flow, [lambda c: c.answer(ticket)] * 3, gate=False)
    wait_until(lambda: len(site.effects()) == 3, "three payments")
    site.mark("go")
    assert [racer.result() for racer in racers] == [{"log": ["paid True"]}] * 3


def test_row_2_threads_on_one_saver_pay_once(saver_site):
    site = saver_site
    flow = shapes.two_nodes(paying(site))
    ticket = park(site, flow)

    def eight_at_once(client):
        with ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(client.answer, ticket) for _ in range(8)]
        return [type(call.exception()) for call in calls]

    assert site.call(flow, eight_at_once).count(AlreadyAnswered) == 7
    assert site.effects() == ["q1=True"]


def test_row_4_reply_state_and_log_agree_on_approve_against_reject(site):
    flow = shapes.one_node(paying(site, before=lambda: site.wait_for("go")))
    ticket = park(site, flow)

    def as_person(name, answer):
        return lambda c: c.answer(ticket, answer, {**CONFIG, "metadata": {"answered_by": name}})

    racers = site.race(flow, [as_person("yes", True), as_person("no", False)])
    winner, [loser] = settle_race(site, racers)
    won = loser.answer
    values, log = site.call(flow, lambda c: (c.get_state(CONFIG).values, c.answer_log(CONFIG)))
    assert winner == values == {"log": [f"paid {won}"]}
    assert site.effects() == [f"q1={won}"]
    assert [(entry.verdict, entry.answer, entry.by) for entry in log] == [
        ("accepted", won, "yes" if won else "no"),
        ("AlreadyAnswered", not won, "no" if won else "yes"),
    ]


def test_row_5_looking_at_a_parked_run_is_harmless(saver_site):
    site = saver_site
    flow = shapes.one_node(paying(site))
    ticket = park(site, flow)
    seen = site.call(flow, lambda c: (c.get_state(CONFIG).interrupts[0].id, c.state()))
    assert seen == (ticket, "parked")
    assert site.call(flow, lambda c: c.answer(ticket)) == {"log": ["paid True"]}


@pytest.mark.parametrize("resend", [False, True])
def test_row_6_a_winner_killed_before_its_effect_is_taken_over(site, resend):
    flow = shapes.one_node(paying(site, before=lambda: site.first_time("kill") and die()))
    ticket = park(site, flow)
    crash(site, flow, ticket, replay_safe={"pay"})
    other = site.call(flow, lambda c: c.answer(ticket, False), replay_safe={"pay"})
    assert (type(other), other.answer, other.state) == (AlreadyAnswered, True, "interrupted")
    job = (lambda c: c.answer(ticket)) if resend else go_on
    assert site.call(flow, job, replay_safe={"pay"}) == {"log": ["paid True"]}
    assert site.effects() == ["q1=True"]


def test_row_7_a_winner_killed_after_its_effect_is_held_in_doubt(saver_site):
    site = saver_site
    flow = shapes.one_node(paying(site, after=die))
    ticket = park(site, flow)
    crash(site, flow, ticket)
    for job in (go_on, lambda c: c.answer(ticket), Client.start):
        held = site.call(flow, job)
        assert (type(held), [doubt.node for doubt in held.doubts]) == (InDoubt, ["pay"])
    assert site.call(flow, lambda c: c.resolve(CONFIG, {"log": ["seen"]})) == {"log": ["seen"]}
    assert site.effects() == ["q1=True"]


def test_row_7_a_receipt_spares_the_operator(site):
    def pay(question, answer):
        receipt = once("charge", lambda key: paying(site)(question, answer))
        return die() if site.first_time("kill") else receipt

    flow = shapes.one_node(pay)
    crash(site, flow, park(site, flow), replay_safe={"pay"})
    assert site.call(flow, go_on, replay_safe={"pay"}) == {"log": ["paid True"]}
    assert site.effects() == ["q1=True"]


def test_row_8_a_node_that_raised_is_retried_from_another_process(saver_site):
    site = saver_site
    flow = shapes.one_node(paying(site, before=lambda: site.first_time("raise") and 1 / 0))
    ticket = park(site, flow)

    def fail(client):
        with pytest.raises(ZeroDivisionError):
            client.answer(ticket)

    site.call(flow, fail, replay_safe=True)
    assert isinstance(site.call(flow, go_on), InDoubt)
    assert site.call(flow, go_on, replay_safe=True) == {"log": ["paid True"]}
    assert site.effects() == ["q1=True"]


def test_row_9_of_four_recoveries_one_runs(site):
    flow = shapes.two_nodes(
        paying(site, before=lambda: die() if site.first_time("kill") else site.wait_for("go"))
    )
    crash(site, flow, park(site, flow), replay_safe={"pay"})
    _, losers = settle_race(site, site.race(flow, [go_on] * 4, replay_safe={"pay"}))
    assert [type(loser) for loser in losers] == [Busy] * 3
    assert site.effects() == ["q1=True"]


def test_row_10_a_breakpoint_is_passed_once(site):
    def pay(state):
        return {"log": [paying(site, before=lambda: site.wait_for("go"))("pay", True)]}

    def flow(saver):
        return shapes.chain(pay).compile(saver, interrupt_before=["pay"])

    site.call(flow, Client.start)
    _, losers = settle_race(site, site.race(flow, [go_on] * 4))
    assert [type(loser) for loser in losers] == [Busy] * 3
    assert site.call(flow, go_on) == {"log": ["paid True"]}
    assert site.effects() == ["pay=True"]


def test_rows_11_to_13_each_question_of_a_node_gets_its_own_answer(saver_site):
    site = saver_site
    flow = shapes.two_questions(paying(site))
    first = park(site, flow)
    second = tickets(site.call(flow, lambda c: c.invoke(Command(resume=True), CONFIG)))["q2"]
    late = site.call(flow, lambda c: c.answer(first))
    assert (type(late), late.state) == (AlreadyAnswered, "parked")
    assert tickets(site.call(flow, go_on)) == {"q2": second}
    assert site.effects() == []
    site.call(flow, lambda c: c.answer(second, False))
    assert site.effects() == ["q1=True", "q2=False"]


@pytest.mark.parametrize("shape", [shapes.parallel, shapes.nested(shapes.parallel)])
def test_row_14_parallel_questions_answered_at_once_both_apply(site, shape):
    flow = shape(paying(site))
    asked = site.call(flow, Client.start)
    jobs = [lambda c: c.answer(asked["q1"], 1), lambda c: c.answer(asked["q2"], 2)]
    outputs = [racer.result() for racer in site.race(flow, jobs)]
    assert sorted(site.effects()) == ["q1=1", "q2=2"]
    assert {"log": ["paid 1", "paid 2", "joined"]} in outputs


@pytest.mark.parametrize("frozen_at", ["in the node", "after put"])
def test_row_15_a_frozen_owner_wakes_to_find_itself_fenced(any_site, frozen_at):
    site = any_site

    def at(point):
        if point == frozen_at and site.first_time("freeze"):
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)  # This thread first.

    def decide(state):
        output = shapes.asking(lambda *_: os.getpid(), "q1")(state)
        at("in the node")
        return output

    def pay(state):
        site.emit(os.getpid())

    flow = shapes.chain(decide, pay).compile
    ticket = park(site, flow)
    # Only a node's start is judged by the worker's own clock, so only there the lease really ends.
    lease_s = 0.3 if frozen_at == "after put" else 600

    def own(client):
        # Frozen inside a heartbeat, it would block every writer of an SQLite file.
        Lease.beat = lambda lease: None
        return client.answer(ticket)

    saver_class = instrumented(SAVERS[site.kind], at)
    owner = site.spawn(flow, own, saver_class=saver_class, lease_s=lease_s, replay_safe=True)
    os.waitpid(owner.process.pid, os.WUNTRACED)

    def succeed(client):
        if frozen_at == "in the node":
            site.expire_leases()
        wait_until(lambda: client.state() == "interrupted", "the lease to run out")
        return os.getpid(), go_on(client)

    successor, output = site.call(flow, succeed, replay_safe=True)
    os.kill(owner.process.pid, signal.SIGCONT)
    assert isinstance(owner.result(), LeaseLost)
    assert site.effects() == [str(successor)]
    assert site.call(flow, lambda c: (c.get_state(CONFIG).values, c.state())) == (
        output,
        "finished",
    )


@pytest.mark.parametrize("shape", [shapes.one_node, shapes.nested(shapes.two_nodes)])
def test_row_16_a_fork_gets_its_own_answer_and_a_resent_one_is_inert(site, shape):
    flow = shape(paying(site))
    ticket = park(site, flow)
    site.call(flow, lambda c: c.answer(ticket))
    racers = site.race(flow, [lambda c: c.fork(CONFIG, {ticket: False})] * 3)
    outputs = [r for r in (racer.result() for racer in racers) if not isinstance(r, Refused)]
    assert "paid False" in [output["log"][-1] for output in outputs if output["log"]]
    assert isinstance(site.call(flow, lambda c: c.fork(CONFIG, {ticket: False})), AlreadyAnswered)
    assert site.effects() == ["q1=True", "q1=False"]


@pytest.mark.parametrize("reads_before", range(5))
def test_a_fork_that_meets_a_prune_gives_its_answer_or_is_refused(sqlite, reads_before):
    flow = shapes.one_node(paying(sqlite))
    ticket = park(sqlite, flow)
    sqlite.call(flow, lambda c: c.answer(ticket))
    reads, clients = itertools.count(), []

    @contextmanager
    def around(name):
        if clients and name == "read" and next(reads) == reads_before:
            clients.pop().prune(0)
        yield

    def fork(client):
        clients.append(client)
        return client.fork(CONFIG, {ticket: False})

    refused = isinstance(sqlite.call(flow, fork, around_store=around), UnknownTicket)
    assert sqlite.effects() == (["q1=True"] if refused else ["q1=True", "q1=False"])
    assert sqlite.call(flow, lambda c: c.state(CONFIG)) == "finished"


class Order(BaseModel):
    log: list[str]


def test_row_17_state_that_breaks_the_schema_is_not_stored(saver_site):
    site = saver_site
    flow = shapes.chain(shapes.asking(lambda *_: None, "q1"), schema=Order).compile
    ticket = park(site, flow)
    assert isinstance(site.call(flow, lambda c: c.answer(ticket)), InvalidState)
    assert site.call(flow, lambda c: c.get_state(CONFIG).values, gate=False) == {"log": []}
    assert site.call(flow, lambda c: c.resolve(CONFIG, {"log": ["ok"]})) == {"log": ["ok"]}
