"""A seed's workflow and faults.

Every workflow is one that the gate promises to protect. So a bare effect stands only where
LangGraph itself runs it once: under no retry policy, and not in code that a resume runs again.
"""

import itertools
import random
from dataclasses import dataclass, replace

from generated.faults import WEIGHTS
from generated.shapes import (
    Call,
    Case,
    Caught,
    Effect,
    Fault,
    Flaky,
    Graph,
    Node,
    Question,
    Stage,
    Tasks,
    has_bare_effect,
    parts,
)

_CHANCES = {"kill at store": 24, "kill in node": 8, "dropped stream": 6, "drain": 6}


@dataclass(frozen=True)
class _Place:
    """What the surroundings of a part allow."""

    depth: int = 0
    retried: bool = False
    replayed: bool = False
    """A question further down makes the code here run again."""
    may_ask: bool = True
    stored: bool = True
    """False inside checkpointer=False, which supports no question or breakpoint."""
    sent: bool = False
    """Copies run side by side, which LangGraph does not support for checkpointer=True."""


def draw(seed):
    return _Drawer(seed).case()


class _Drawer:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.numbers = itertools.count(1)
        self.nodes_left = self.random.randint(2, 6)
        self.is_async = self.chance(0.5)

    def chance(self, share):
        return self.random.random() < share

    def pick(self, **weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def name(self, letter):
        return f"{letter}{next(self.numbers)}"

    def case(self):
        is_graph = self.chance(0.85)
        root = self.graph(_Place(), "inherited") if is_graph else self.function("e", _Place())
        kinds = [self.pick(**WEIGHTS) for _ in range(self.random.randint(1, 4))]
        faults = tuple(Fault(k, self.random.randrange(_CHANCES.get(k, 2))) for k in kinds)
        return Case(self.seed, root, faults, self.is_async, is_graph and self.chance(0.4))

    def graph(self, place, saver):
        name, stages = self.name("g"), [self.stage(place)]
        while self.nodes_left > 0 and self.chance(0.5 if place.depth else 0.9):
            stages.append(self.stage(place))
        return Graph(name, tuple(stages), saver, loops=self.chance(0.15))

    def subgraph(self, place, may_own=True):
        may_own = may_own and place.stored and not place.sent
        saver = self.pick(inherited=3, own=2 * may_own, none=1)
        inner = replace(place, depth=place.depth + 1)
        if saver == "none":
            return self.graph(replace(inner, stored=False, may_ask=False), saver)
        return self.graph(self.checkpointed(inner), saver)

    def checkpointed(self, place):
        """A finished task or subgraph is not run again on a resume, unless its error was caught."""
        return replace(place, replayed=place.replayed and not place.may_ask)

    def stage(self, place):
        kind = self.pick(single=6, parallel=2 * (self.nodes_left > 1), send=1.2 * (not place.sent))
        if kind == "single":
            return Stage(((self.node(place),),))
        if kind == "send":
            return Stage(((self.node(replace(place, sent=True)),),), sends=2)
        barrier = self.chance(0.5)
        # Only a node's own edge counts at a barrier, so no goto or handler can lead there.
        first = (self.node(place),) if barrier and self.chance(0.5) else ()
        one, other = (self.node(place, may_steer=not barrier) for _ in range(2))
        return Stage(((*first, one), (other,)), barrier=barrier)

    def node(self, place, may_steer=True):
        pause = self.pick(**{"": 12, "before": 1.5, "after": 0.5}) if place.may_ask else ""
        handled = may_steer and self.chance(0.15)
        if place.depth < 2 and self.nodes_left > 0 and self.chance(0.22):
            name, retry = self.name("n"), self.retry()
            graph = self.subgraph(replace(place, retried=place.retried or bool(retry)))
            node = Node(name, graph=graph, retry=retry, safe=self.safe(graph))
        else:
            node = self.function("n", place, handled)
            node = replace(node, goto=may_steer and self.chance(0.15))
        handler = self.function("h", replace(place, depth=2)) if handled else None
        return replace(node, pause=pause, handler=handler)

    def retry(self):
        return self.pick(**{"": 8, "transient": 1.5, "any": 0.5})

    def safe(self, contents):
        return not has_bare_effect(contents) and self.chance(0.8)

    def function(self, letter, place, handled=False):
        self.nodes_left -= 1
        name, retry = self.name(letter), "" if letter == "h" else self.retry()
        place = replace(place, retried=place.retried or bool(retry))
        steps = ()
        for _ in range(self.random.randint(1, 3) + (letter == "e")):
            replayed = place.replayed or self.stops(steps)
            here = replace(place, replayed=replayed)
            steps = (self.step(here, below=steps, fond_of_tasks=letter == "e"), *steps)
        is_leaf = not parts(steps, Node)
        if self.chance(0.7 if handled or place.retried else 0.06):
            at = self.random.randint(0, len(steps))
            in_parity = is_leaf and bool(retry or handled) and not self.stops(steps)
            steps = (*steps[:at], Flaky(self.name("f"), in_parity), *steps[at:])
        threaded = self.is_async and is_leaf and letter == "n" and self.chance(0.2)
        return Node(name, steps, retry=retry, threaded=threaded, safe=self.safe(steps))

    def stops(self, steps):
        return bool(parts(steps, Question)) or any(node.pause for node in parts(steps, Node))

    def step(self, place, below, fond_of_tasks=False, may_catch=True):
        may_nest = place.depth < 2 and (self.nodes_left > 0 or fond_of_tasks)
        kind = self.pick(
            question=3.5 * place.may_ask,
            effect=5,
            caught=1.2 * may_catch,
            tasks=(4 if fond_of_tasks else 1) * may_nest,
            call=0.9 * may_nest,
            flaky=0.01,
        )
        inner = replace(self.checkpointed(place), depth=place.depth + 1)
        match kind:
            case "question":
                return Question(self.name("q"), bound=self.chance(0.4))
            case "effect":
                return self.effect(place, may_share=may_catch)
            case "caught":
                step = self.step(replace(place, may_ask=False), below, may_catch=False)
                return Caught(step, everything=self.chance(0.5))
            case "tasks":
                count = 1 + self.chance(0.3)
                return Tasks(tuple(self.function("t", inner) for _ in range(count)))
            case "call" if self.chance(0.2):
                return Call(self.function("e", inner), visible=self.chance(0.5))
            case "call":
                # Two graphs with checkpointer=True in one node would share their checkpoints.
                graph = self.subgraph(place, may_own=not parts(below, Call))
                return Call(graph, visible=self.chance(0.5))
        return Flaky(self.name("f"))

    def effect(self, place, may_share):
        runs_once = not (place.retried or place.replayed)
        kind = self.pick(bare=3 * runs_once, once=4, idempotent=2)
        if kind == "bare":
            return Effect(self.name("x"), kind)
        identity = self.pick(**{"": 8 * place.stored, "thread": 1, "item": 1})
        # A call that raised leaves its key to the next of that name, so a caught one has its own.
        shares_name = may_share and self.chance(0.25)
        return Effect(self.name("x"), kind, identity, shares_name, no_effect=self.chance(0.2))
