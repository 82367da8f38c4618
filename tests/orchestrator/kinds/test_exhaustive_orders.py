"""The orders that the search skips, against all orders of small random programs."""

import copy
import random
from collections import Counter

import pytest

from resumebench.analysis.kinds.chaos.exhaustive import FREEZE, KILL, RUN_ON, SEND
from resumebench.orchestrator.kinds.chaos.exhaustive.knowledge import Knowledge
from resumebench.orchestrator.kinds.chaos.exhaustive.moves import Move, Passed, Stance, Touch
from resumebench.orchestrator.kinds.chaos.exhaustive.orders import Orders

LEASES = "a"
KINDS = ["read", "read", "stop if set", "swap", "write", "write behind", "fire", "hidden"]


class Model:
    """Two racers run one program. What each writes and fires holds all that it has read, so an
    order that differs in anything that was seen ends differently."""

    def __init__(self, program, watched):
        self.program, self.watched = program, watched
        self.store, self.effects = {"a": (), "b": ()}, ()
        self.racers = [{"at": None, "read": (), "behind": {}, "wrote": False} for _ in range(2)]

    def stance(self, number):
        racer = self.racers[number]
        if racer["at"] is None:
            return Stance(frozenset([SEND]))
        steps = [f"step {racer['at']}"] * (racer["at"] < len(self.program)) + list(racer["behind"])
        return Stance(frozenset(steps), not steps)

    def take(self, move, expected=None):
        racer, touches, effects = self.racers[move.racer], (), self.effects
        if move.step in (KILL, FREEZE):
            if racer["wrote"] and self.watched:
                self.store[LEASES] += ("lapsed",)
            if move.step == KILL:
                racer.update(at=len(self.program), behind={})
        elif move.step == SEND:
            racer["at"] = 0
        elif move.step in racer["behind"]:
            table, value = racer["behind"].pop(move.step)
            self.store[table] += (value,)
            touches = (Touch("wrote", frozenset(table)),)
        elif move.step != RUN_ON:
            touches = self.perform(racer, *self.program[racer["at"]])
        touches = touches if self.watched else None
        for one in self.racers if touches is None else [racer]:
            one["wrote"] |= touches is None or any(touch.how == "wrote" for touch in touches)
        return Passed([self.stance(0), self.stance(1)], touches, effects != self.effects)

    def perform(self, racer, kind, table):
        racer["at"] += 1
        found, value, how = self.store[table], (racer["at"], racer["read"]), "wrote"
        if kind in ("read", "stop if set", "hidden"):
            racer["read"], how = (*racer["read"], found), "read"
        if kind == "stop if set" and found:
            racer["at"] = len(self.program)
        elif kind == "wait until set":
            racer["at"], how = racer["at"] - (not found), "read"
        elif kind == "swap" and found not in racer["read"]:
            racer["read"], how = (*racer["read"], "refused"), "refused"
        elif kind in ("swap", "write", "hidden"):
            self.store[table] += (value,)
        elif kind == "write behind":
            racer["behind"][f"behind {racer['at']}"] = table, value
            return ()
        elif kind == "fire":
            self.effects, table = (*self.effects, value), "e"
        return None if kind == "hidden" else (Touch(how, frozenset(table)),)

    def ending(self):
        return self.store["a"], self.store["b"], self.effects

    def copy(self):
        twin = copy.copy(self)
        twin.store = dict(self.store)
        twin.racers = [{**racer, "behind": dict(racer["behind"])} for racer in self.racers]
        return twin


def by_brute_force(model, faults, known, frozen=None):
    """How many of all orders end in each way. `known` has that for each state of the model."""
    racers = [(r["at"], r["read"], tuple(r["behind"].items()), r["wrote"]) for r in model.racers]
    if (state := (*racers, model.ending(), faults, frozen)) in known:
        return known[state]
    stances = [model.stance(0), model.stance(1)]
    moves = [Move(r, step) for r in (0, 1) if r != frozen for step in stances[r].standing]
    for number, stance in enumerate(stances):
        begun = not stance.ended and SEND not in stance.standing
        may_freeze = model.racers[number]["wrote"] and not stances[1 - number].ended
        moves += [Move(number, f) for f in faults if begun and (f == KILL or may_freeze)]
    endings = known[state] = Counter([] if moves else [model.ending()])
    for move in moves:
        (twin := model.copy()).take(move)
        left = () if move.step in faults else faults
        endings += by_brute_force(twin, left, known, move.racer if move.step == FREEZE else None)
    return endings


def by_the_search(program, watched, faults):
    orders = Orders(Knowledge(True, LEASES if watched else None), faults)
    for beginning in orders.to_run():
        orders.play(model := Model(program, watched), beginning)
        yield model.ending()
    assert not orders.knowledge.unsteady


@pytest.mark.parametrize("faults", [(), (KILL,), (KILL, FREEZE)])
def test_the_orders_that_are_run_end_in_every_way_that_any_order_does(faults):
    draw, orders = random.Random(len(faults)), Counter()
    for number in range(12):
        program = [(draw.choice(KINDS), draw.choice("ab")) for _ in range(3 if faults else 4)]
        if sum(kind == "write behind" for kind, _ in program) > 1:
            continue  # too many orders for brute force
        watched = bool(number % 10)
        every = by_brute_force(Model(program, watched), faults, {})
        run = list(by_the_search(program, watched, faults))
        assert set(run) == set(every), program
        orders.update(run=len(run), every=every.total())
    assert orders["run"] < orders["every"] / 4


@pytest.mark.parametrize("watched", [True, False])
def test_a_racer_that_polls_is_passed_by_and_the_search_ends(watched):
    program = [("read", "a"), ("stop if set", "b"), ("write", "b"), ("wait until set", "a")]

    class Signalling(Model):
        def perform(self, racer, kind, table):
            if racer is self.racers[1] and kind == "wait until set":
                kind = "write"
            return super().perform(racer, kind, table)

    orders, endings = Orders(Knowledge(False, LEASES if watched else None), ()), set()
    for beginning in orders.to_run():
        model = Signalling(program, watched)
        take = model.take

        def run_on(move, expected, model=model, take=take):
            if move.step == RUN_ON:
                model.racers[0]["at"] = len(program)  # it gives up
                return Passed([model.stance(0), model.stance(1)])
            return take(move)

        model.take = run_on
        orders.play(model, beginning)
        endings.add((len(model.store["a"]), len(model.store["b"])))
    assert not orders.knowledge.unsteady
    assert endings == {(0, 1), (1, 1), (1, 2)}


def test_a_subject_that_does_not_do_the_same_twice_is_noticed():
    orders = Orders(Knowledge(True, LEASES), ())
    for number, beginning in enumerate(orders.to_run()):
        orders.play(Model([("read", "a"), ("write", "ab"[number % 2])], True), beginning)
    assert "did not do what it had done before" in orders.knowledge.unsteady
