"""SIGKILL at every store operation, then a careful client: never duplicated, lost or stranded."""

import itertools
from contextlib import contextmanager

import pytest
from gate_rig import KILLED, SAVERS, die, instrumented
from gate_workflows import TWO_QUESTION_SHAPES, nested, one_node
from langgraph.config import get_config

from resumegate import AlreadyAnswered, Busy, once

ANSWERS = {"q1": "yes", "q2": "no"}


def config_of(thread):
    return {"configurable": {"thread_id": thread}}


def thread_now():
    return get_config()["configurable"]["thread_id"]


def finish(site, client, thread):
    """Do what the status calls for. As operator, go by the ledger."""
    config = config_of(thread)
    for _ in range(12):
        status = client.status(config)
        if status.state == "finished":
            return "finished"
        if status.state == "unknown":
            client.start(config)
        elif status.state == "parked":
            question = status.questions[0]
            client.answer(question.ticket, ANSWERS[question.value], config)
        elif status.state == "interrupted":
            client.invoke(None, config)
        else:
            assert status.state == "in_doubt"
            doubt = status.doubts[0]
            site.mark("doubted")
            if any(e.startswith(f"{thread} {doubt.once or doubt.node}=") for e in site.effects()):
                client.resolve(config, {"log": []}, key=doubt.key)
            else:
                client.retry(config)
    raise AssertionError(f"stranded: {status}")


def sweep(site, build, victim, heir, stock=False, meanwhile=None, **settings):
    """Kill `victim` at its first point, then at its second, and so on; `heir` follows each.
    `meanwhile` comes while the dead worker still has its lease."""
    for number in itertools.count():
        thread, points = f"t{number}", itertools.count()

        def at(point, number=number, points=points):
            # Just before one write is just after another, or after an effect.
            if not point.startswith("before") and next(points) == number:
                die()

        @contextmanager
        def around(name, at=at):
            yield
            if name not in ("read", "setup"):
                at(name)

        killing = {"saver_class": instrumented(SAVERS[site.kind], at), "around_store": around}

        def doomed(client, thread=thread, at=at):
            if stock:
                trace = client.graph.checkpointer.conn.set_trace_callback
                trace(lambda sql: sql in ("BEGIN IMMEDIATE", "COMMIT") and at(sql))
            return victim(client, thread)

        job = site.spawn(build(at), doomed, **({} if stock else killing), **settings)
        if job.result() != KILLED:
            break
    threads = [f"t{at}" for at in range(number)]
    assert len(threads) > 5

    def follow(client):
        for thread in threads if meanwhile else ():
            meanwhile(client, thread)
        site.expire_leases()
        return [heir(client, thread) for thread in threads]

    assert site.call(build(lambda point: None), follow, **settings) == ["finished"] * len(threads)
    effects = [effect.split(" ", 1) for effect in site.effects()]
    return {thread: sorted(what for who, what in effects if who == thread) for thread in threads}


def paying(site, at, guard):
    def pay(question, answer):
        def effect(key):
            line = f"{thread_now()} {question}={answer}"
            if guard != "idempotent" or site.first_time(key):
                site.emit(line)
            at("effect")

        return once(question, effect, idempotent=guard == "idempotent") if guard else effect("")

    return pay


@pytest.mark.parametrize(
    ("shape", "kind", "guard"),
    [
        ("two-questions", "sqlite", "once"),
        ("loop", "pg", "idempotent"),
        ("parallel", "pg-async", None),
        ("parallel", "sqlite", "once"),
        ("functional", "sqlite-async", "idempotent"),
        ("asking-task", "pg", "once"),
        ("nested-parallel", "sqlite", "once"),
        ("nested-functional", "sqlite", "idempotent"),
        ("called", "sqlite", "once"),
    ],
)
def test_a_run_survives_a_kill_anywhere(make_site, shape, kind, guard):
    site = make_site(kind)

    def build(at):
        return TWO_QUESTION_SHAPES[shape](paying(site, at, guard))

    def drive(client, thread):
        return finish(site, client, thread)

    effects = sweep(site, build, drive, drive, replay_safe=bool(guard))
    assert effects == {thread: ["q1=yes", "q2=no"] for thread in effects}
    assert (site.folder / "doubted").exists() == (guard != "idempotent")


def test_a_fork_survives_a_kill_anywhere(sqlite):
    def build(at):
        return nested(one_node)(paying(sqlite, at, "idempotent"))

    def run_and_fork(client, thread):
        config = config_of(thread)
        if not any(entry.verdict == "fork" for entry in client.answer_log(config)):
            finish(sqlite, client, thread)
        ticket = client.answer_log(config)[0].ticket
        try:
            client.fork(config, {ticket: "forked"})
        except AlreadyAnswered as inert:
            assert inert.state == "finished"
        return client.state(config)

    def fork_too_soon(client, thread):
        config = config_of(thread)
        log = client.answer_log(config)
        if any(entry.verdict == "fork" for entry in log):
            try:
                client.fork(config, {log[0].ticket: "forked"})
            except Busy:
                sqlite.mark("busy")
            except AlreadyAnswered:
                assert "forked" in [entry.answer for entry in client.answer_log(config)]

    settings = {"meanwhile": fork_too_soon, "replay_safe": True, "wait_s": 0}
    effects = sweep(sqlite, build, run_and_fork, run_and_fork, **settings)
    assert (sqlite.folder / "busy").exists()
    assert effects == {thread: ["q1=forked", "q1=yes"] for thread in effects}


def test_a_stock_savers_joined_commits_survive_a_kill_anywhere(sqlite):
    def build(at):
        return TWO_QUESTION_SHAPES["loop"](paying(sqlite, at, "once"))

    def drive(client, thread):
        return finish(sqlite, client, thread)

    effects = sweep(sqlite, build, drive, drive, stock=True, replay_safe=True)
    assert effects == {thread: ["q1=yes", "q2=no"] for thread in effects}
