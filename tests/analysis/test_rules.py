"""The rules, on histories whose answer is known."""

import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.rules.table import RULES, by_run, judge, judgements

PARKED = State(status="parked", questions=("q",), done=("s1",))
FINISHED = State(status="finished", answers={"pay": True}, done=("s1", "pay"))
RUNNING, CANCELLED = State(status="running"), State(status="cancelled")


class Script:
    """Writes down one run, an event a millisecond."""

    ticks = itertools.count()

    def __init__(self, run):
        self.run, self.calls, self.emissions = run, [], []
        self.dues = [Due(run=run, step="s1"), Due(run=run, step="pay", answers=(True,))]

    def call(self, method, state=None, fires=(), status="ok", role="client", error="", **args):
        number = next(self.ticks)
        where = {"run": self.run, "worker": "w", "host": "h"}
        for step, answer in dict(fires).items():
            at_ns = number * 10**6 + 1
            self.emissions.append(
                Emission(step=step, answer=answer, call=number, at_ns=at_ns, **where)
            )
        times = {"began_ns": number * 10**6, "ended_ns": number * 10**6 + 2}
        said = {"status": status, "state": state, "error": error, "role": role, "args": args}
        self.calls.append(Call(id=number, method=method, **said, **times, **where))
        return self

    def start(self, state=PARKED, **how):
        return self.call("start", state, {"s1": None}, **how)

    def answer(self, answer=True, pays=True, state=FINISHED, **how):
        fires = {} if pays is None else {"pay": pays}
        return self.call("resume", state, fires, question="q", answer=answer, **how)

    def dies_paying(self):
        return self.start().answer(state=None, status="died")

    def accepted(self):
        waiting = State(status="running", done=("s1",), detail={"accepted": ["q"]})
        return self.start().answer(pays=None, state=None, status="died").look(waiting)

    def withdrawn(self):
        return self.start().answer(pays=None, state=RUNNING).call("withdraw").look(PARKED)

    def cancel(self, *still_open):
        self.call("call_off", role="steward")
        self.calls[-1] = self.calls[-1].model_copy(update={"value": list(still_open)})
        return self.look(CANCELLED)

    def fork(self, times=1):
        self.dues.append(Due(run=self.run, branch="fork", step="pay", answers=("fork",)))
        for _ in range(times):
            self.call("branch_off", FINISHED, {"pay": "fork"}, role="steward")
            self.emissions[-1] = self.emissions[-1].model_copy(update={"branch": "fork"})
        return self

    def sent_early(self):
        """The last call began before the one ahead of it had done anything."""
        began_ns = self.calls[-2].began_ns
        self.calls[-1] = self.calls[-1].model_copy(update={"began_ns": began_ns})
        return self

    def look(self, state=FINISHED):
        return self.call("inspect", state, status="ok" if state else "failed")


REJECTED = FINISHED.model_copy(update={"answers": {"pay": False}})
LOST_LEASE = {"status": "refused", "error": "LeaseLost: taken over", "state": None, "pays": None}
FAILED = {"status": "failed", "error": "AnswerFailed: no", "state": None, "pays": None}
CASES = {
    "plain": (Outcome.ONCE, lambda s: s.start().answer().look()),
    "recovered": (Outcome.ONCE, lambda s: s.dies_paying().call("recover", FINISHED).look()),
    "the rival wins": (
        Outcome.ONCE,
        lambda s: s.start().answer(False, False, REJECTED, role="rival").look(REJECTED),
    ),
    "a rival that was let in, and came to a doubt, wins": (
        Outcome.ONCE,
        lambda s: (
            s.start()
            .answer(False, None, None, role="rival", status="refused", error="InDoubt: pay")
            .call("recover", REJECTED, {"pay": False})
            .look(REJECTED)
        ),
    ),
    "a rival that met a standing doubt is paid": (
        Outcome.WRONG_ANSWER,
        lambda s: (
            s.start()
            .look(State(status="in_doubt"))
            .answer(False, None, None, role="rival", status="refused", error="InDoubt: pay")
            .call("recover", REJECTED, {"pay": False})
            .look(REJECTED)
        ),
    ),
    "new input after a stored step": (
        Outcome.ONCE,
        lambda s: s.start().start(role="repeat").answer().look(),
    ),
    "new input that waited behind the answer": (
        Outcome.ONCE,
        lambda s: (
            s.start()
            .answer()
            .start(role="repeat")
            .sent_early()
            .answer(False, False, REJECTED)
            .look(REJECTED)
        ),
    ),
    "new input that waited behind a payment that got no reply": (
        Outcome.DUPLICATED,
        lambda s: s.dies_paying().start(role="repeat").sent_early().answer().look(),
    ),
    "a withdrawn answer is paid": (
        Outcome.WRONG_ANSWER,
        lambda s: s.withdrawn().call("sweep", FINISHED, {"pay": True}).look(),
    ),
    "a withdrawn answer is given again": (Outcome.ONCE, lambda s: s.withdrawn().answer().look()),
    "an answer that had failed is paid": (
        Outcome.WRONG_ANSWER,
        lambda s: s.start().answer(**FAILED).call("recover", FINISHED, {"pay": True}).look(),
    ),
    "an answer is paid, though its resend had failed": (
        Outcome.ONCE,
        lambda s: s.accepted().answer(**FAILED).call("recover", FINISHED, {"pay": True}).look(),
    ),
    "new input drops an accepted answer": (
        Outcome.LOST,
        lambda s: s.accepted().start(role="repeat").answer().look(),
    ),
    "new input after an accepted answer was cancelled": (
        Outcome.ONCE,
        lambda s: s.accepted().cancel().start(role="repeat").answer().look(),
    ),
    "a second order after a cancel": (
        Outcome.ONCE,
        lambda s: s.dies_paying().cancel().start(role="repeat").answer().look(),
    ),
    "a second order over a call that the cancel left open": (
        Outcome.DUPLICATED,
        lambda s: s.dies_paying().cancel("pay").start(role="repeat").answer().look(),
    ),
    "a second order that pays twice": (
        Outcome.DUPLICATED,
        lambda s: s.dies_paying().cancel().start(role="repeat").answer().answer().look(),
    ),
    "a fork after a second order": (
        Outcome.ONCE,
        lambda s: s.dies_paying().cancel().start(role="repeat").answer().fork().look(),
    ),
    "a fork that pays twice after a second order": (
        Outcome.DUPLICATED,
        lambda s: s.dies_paying().cancel().start(role="repeat").answer().fork(2).look(),
    ),
    "going on after a cancel": (Outcome.LOST, lambda s: s.start().cancel().answer().look()),
    "left in doubt": (Outcome.STRANDED, lambda s: s.dies_paying().look(State(status="in_doubt"))),
    "paid again": (Outcome.DUPLICATED, lambda s: s.dies_paying().answer().look()),
    "new input over a payment in flight": (
        Outcome.DUPLICATED,
        lambda s: s.dies_paying().look(PARKED).start(role="repeat").answer().look(),
    ),
    "a refused rival is paid": (
        Outcome.WRONG_ANSWER,
        lambda s: (
            s.start()
            .answer(False, None, None, role="rival", status="refused")
            .call("recover", REJECTED, {"pay": False})
            .look(REJECTED)
        ),
    ),
    "a no that pays the yes": (
        Outcome.WRONG_ANSWER,
        lambda s: s.start().answer(False, True, role="rival").look(),
    ),
    "a no that is acknowledged, and then a yes pays": (
        Outcome.WRONG_ANSWER,
        lambda s: s.start().answer(False, None, RUNNING).answer().look(),
    ),
    "a no that is acknowledged while the yes is at work": (
        Outcome.WRONG_ANSWER,
        lambda s: (
            s.start().answer().answer(False, None, State(status="finished")).sent_early().look()
        ),
    ),
    "a no that is told of the yes": (
        Outcome.ONCE,
        lambda s: s.start().answer().answer(False, None).sent_early().look(),
    ),
    "a late no that is told that it won": (
        Outcome.WRONG_ANSWER,
        lambda s: s.start().answer().answer(False, None, REJECTED).look(),
    ),
    "an effect that is not due": (
        Outcome.WRONG_ANSWER,
        lambda s: s.start().answer().call("recover", FINISHED, {"wire": None}).look(),
    ),
    "a stray answer that is acknowledged": (
        Outcome.LOST,
        lambda s: s.start().answer(pays=None, state=PARKED, role="stranger").answer().look(),
    ),
    "finished by an operator": (
        Outcome.IN_DOUBT,
        lambda s: s.dies_paying().call("release", FINISHED, role="operator").look(),
    ),
    "never paid": (Outcome.LOST, lambda s: s.start().answer(pays=None).look()),
    "vanished": (Outcome.LOST, lambda s: s.start().look(State(status="unknown"))),
    "asked again": (Outcome.LOST, lambda s: s.start().answer().look(PARKED).look()),
    "finished too soon": (
        Outcome.LOST,
        lambda s: s.start().call("recover", FINISHED).answer().look(),
    ),
    "stuck": (Outcome.STRANDED, lambda s: s.dies_paying().look(RUNNING)),
    "unreadable": (Outcome.STRANDED, lambda s: s.dies_paying().look(None)),
    "beyond an operator": (
        Outcome.STRANDED,
        lambda s: s.dies_paying().call("release", role="operator").look(State(status="in_doubt")),
    ),
    "displaced alive": (
        Outcome.PROPERTY_VIOLATED,
        lambda s: s.start().answer(**LOST_LEASE).answer().look(),
    ),
}


def history(names, shuffle=lambda items: None, **measures):
    scripts = [CASES[name][1](Script(f"run {n}")) for n, name in enumerate(names)]
    parts = {
        part: [record for script in scripts for record in getattr(script, part)]
        for part in ("calls", "emissions", "dues")
    }
    for records in parts.values():
        shuffle(records)
    runs = [script.run for script in scripts]
    return TrialHistory(cell=0, rep=0, runs=runs, measures={"lease_s": 1, **measures}, **parts)


@pytest.mark.parametrize("name", CASES)
def test_each_case_alone(name):
    assert judge(history([name])).outcome == CASES[name][0]


@given(st.lists(st.sampled_from(list(CASES)), min_size=1, max_size=12), st.randoms())
def test_a_run_is_judged_alike_among_any_others_in_any_order(names, random):
    trial, expected = history(names, random.shuffle), [CASES[name][0] for name in names]
    assert [by_run(judgements(trial))[run].outcome for run in trial.runs] == expected
    assert judge(trial).outcome == min(expected, key=list(Outcome).index)


def test_a_jump_of_the_clock_excuses_a_lost_lease_only_while_it_lasts():
    def outcome(until_ns):
        jump = {
            "run": "",
            "step": 0,
            "name": "jump",
            "from_ns": 0,
            "until_ns": until_ns,
        }
        jump["ends_leases"] = True
        return judge(history(["displaced alive"], taken=[jump])).outcome

    assert (outcome(2**62), outcome(1)) == (Outcome.ONCE, Outcome.PROPERTY_VIOLATED)


def test_a_stand_in_for_the_answer_accuses_nobody():
    """A receiver sees no answer, so `true` is recorded whatever was sent."""
    script = Script("r").start().answer({"ok": "yes"}).look()
    parts = {part: getattr(script, part) for part in ("calls", "emissions", "dues")}
    trial = TrialHistory(cell=0, rep=0, runs=["r"], measures={"requests": []}, **parts)
    assert judge(trial).outcome == Outcome.ONCE


def test_the_manual_lists_every_rule_with_its_outcome():
    manual = (Path(__file__).parents[2] / "docs" / "method.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", manual, re.M)
    assert set(listed) == {(rule.name, rule.outcome) for rule in RULES}
