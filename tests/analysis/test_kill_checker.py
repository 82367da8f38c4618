"""The pure parts of the crash experiments: the checker, the cuts and the reading of commits."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Due, Emission, Fault, Mark, State, TrialHistory
from resumebench.analysis.kinds import crashes, kill
from resumebench.analysis.rules.table import judge
from resumebench.hosts.remote.faults.link import CommitWatch
from resumebench.orchestrator.workflow.cuts import ORDERS, learn

UNKNOWN, RUNNING = State(status="unknown"), State(status="running")
PARKED, FINISHED = State(status="parked", questions=("q",)), State(status="finished")


def history(*steps, fired=("pay",), **more):
    """Each step is a method, its reply (None if the worker died), and perhaps a role."""
    calls = [
        Call(
            id=n,
            worker="w",
            host="h",
            method=method,
            run="r",
            args={"question": "q"} if method == "resume" else {},
            role="".join(role),
            began_ns=10 * n,
            ended_ns=10 * n + 5,
            status="ok" if state else "died",
            state=state,
        )
        for n, (method, state, *role) in enumerate(steps)
    ]
    emissions = [Emission(run="r", step=step, worker="w", host="h", at_ns=0) for step in fired]
    dues = [Due(run="r", step="pay")]
    return TrialHistory(
        cell=0, rep=0, runs=["r"], dues=dues, calls=calls, emissions=emissions, **more
    )


def outcome(*steps, **more):
    return judge(history(*steps, **more)).outcome


FINISHING = [("resume", FINISHED), ("inspect", FINISHED)]


def test_an_input_that_got_no_reply_is_not_lost():
    assert outcome(("start", None), ("inspect", UNKNOWN), ("start", PARKED), *FINISHING) == "once"


def test_an_acknowledged_input_that_vanishes_is_lost_even_if_a_new_run_finishes():
    assert outcome(("start", PARKED), ("inspect", UNKNOWN), fired=()) == "lost"
    assert outcome(("start", PARKED), ("inspect", UNKNOWN), ("start", PARKED), *FINISHING) == "lost"


def test_an_input_that_can_never_be_stored_is_stranded():
    assert outcome(("start", None), ("inspect", UNKNOWN), fired=()) == "stranded"


def test_an_answer_is_lost_only_if_it_was_acknowledged():
    for reply, expected in ((None, "once"), (RUNNING, "lost"), (FINISHED, "lost")):
        steps = ("start", PARKED), ("resume", reply), ("inspect", PARKED), *FINISHING
        assert outcome(*steps) == expected


def test_a_question_that_is_asked_anew_was_not_lost():
    same_id = ("start", PARKED), ("resume", PARKED), ("inspect", PARKED), *FINISHING
    new_run = ("start", PARKED), ("resume", FINISHED), ("start", PARKED), ("inspect", PARKED)
    assert outcome(*same_id) == outcome(*new_run, *FINISHING) == "once"


def test_a_repeat_of_finished_work_is_told_from_one_in_flight():
    witness = ("inspect", State(status="running", done=("s1",)), "witness")
    trial = history(witness, *FINISHING, fired=("s1", "s1", "pay", "pay"))
    assert crashes.repeats(trial) == (["s1"], ["pay"])
    assert "s1 was durably complete, pay was in flight" in judge(trial).evidence


def test_a_timed_kill_landed_after_the_last_thing_its_victim_did():
    faults = [Fault(name="SIGKILL", target="w", at_ns=9, planned_ns=8)]
    marks = [Mark(name="after s1", worker="w", at_ns=3), Mark(name="x", worker="other", at_ns=7)]
    assert kill.landing(history(("start", None), faults=faults, marks=marks)) == "after s1"
    assert kill.landing(history(("start", PARKED), faults=faults, marks=marks)) == "parked"


@st.composite
def programs(draw):
    """Steps and store operations, each of which waits for some of the earlier ones."""
    needs = {}
    for n in range(draw(st.integers(1, 6))):
        name = draw(st.sampled_from(["step", "write"])) + str(n)
        direct = draw(st.sets(st.sampled_from(sorted(needs)))) if needs else set()
        needs[f"before {name}"] = direct.union(*(needs[point] for point in direct))
        needs[f"after {name}"] = needs[f"before {name}"] | {f"before {name}"}
    return needs


def held_back(needs, point):
    return sorted(needs, key=lambda other: other == point or point in needs[other])


@given(programs())
def test_cuts_are_reachable_and_nested(needs):
    steps = {f"step{n}" for n in range(6)}
    leg = learn(needs, [held_back(needs, point) for point in needs], steps)
    assert leg.needs == needs
    for point, order in itertools.product(needs, ORDERS):
        cut = leg.cut(point, order)
        assert point in cut.standing
        assert cut.standing == {p for p in needs if p not in cut.passed and needs[p] <= cut.passed}
        assert all(needs[other] <= cut.passed for other in cut.passed)
        assert leg.cut(point, "behind").passed <= cut.passed <= leg.cut(point, "ahead").passed


def test_both_orders_of_two_racing_writes_are_found():
    a, b = ["before a", "after a"], ["before b", "after b"]
    leg = learn([*a, *b], [a + b, a + b, b + a], set())
    assert [leg.cut("before b", o).passed for o in leg.distinct_orders("before b")] == [{*a}, set()]
    assert [leg.cut("before a", o).passed for o in leg.distinct_orders("before a")] == [set(), {*b}]


def message(kind, body):
    return kind + (len(body) + 4).to_bytes(4, "big") + body


def confirmations(size, *exchanges):
    """Each exchange is a statement, the tag that completes it and the status that follows."""
    watch, confirmed = CommitWatch(), []

    def pieces(stream):
        return [stream[n : n + size] for n in range(0, len(stream), size)]

    watch.note_request(message(b"", b"\0\3\0\0user\0x\0\0"))
    for statement, tag, status in exchanges:
        request = message(b"P", b"p1\0" + statement + b"\0\0\0") + message(b"B", b"\0p1\0\0\0")
        for piece in pieces(request):
            watch.note_request(piece)
        reply = message(b"C", tag + b"\0") + message(b"Z", status)
        *earlier, last = map(watch.confirms_commit, pieces(reply))
        assert not any(earlier)
        confirmed.append(last)
    return confirmed


@given(st.integers(1, 60))
def test_a_commit_is_seen_in_the_piece_that_ends_it(size):
    read = b"SELECT x FROM t FOR UPDATE", b"SELECT 1", b"I"
    hidden = b"WITH w AS (UPDATE t AS a SET x = 1 RETURNING x) SELECT * FROM w", b"SELECT 1", b"I"
    opened = b"INSERT INTO t VALUES (1)", b"INSERT 0 1", b"T"
    commit, rollback = (b"COMMIT", b"COMMIT", b"I"), (b"ROLLBACK", b"ROLLBACK", b"I")
    assert confirmations(size, read, hidden, read) == [False, True, False]
    assert confirmations(size, opened, commit) == [False, True]
    assert confirmations(size, opened, rollback, read) == [False] * 3
