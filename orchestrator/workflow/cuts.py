"""Which points of one request have been passed when the kill lands. Pure.

A framework writes in the background, so standing at a point does not say what is stored. A cut
does: it lists the points passed, and the worker is paused at all the others.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from resumebench.analysis.points import Point
from resumebench.analysis.schedule import WriteOrder

ORDERS: tuple[WriteOrder, ...] = ("in_turn", "behind", "ahead")


@dataclass(frozen=True)
class Cut:
    passed: frozenset[str]
    standing: frozenset[str]  # where the worker's threads come to rest


@dataclass(frozen=True)
class RequestPoints:
    points: tuple[str, ...]  # in turn: each store operation as early as it can be, and whole
    needs: Mapping[str, frozenset[str]]  # the points that must have been passed before each
    operations: frozenset[str]  # the points at which a store operation begins

    def cut(self, point: str, order: WriteOrder) -> Cut:
        """Steps run on as far as they can. Of the store operations, `behind` lets through those
        that the point needs, `in_turn` those before it, and `ahead` all that do not need it."""
        allowed: Collection[str] = {
            "behind": self.needs[point],
            "in_turn": self.points[: self.points.index(point)],
            "ahead": self.points,
        }[order]
        passed: set[str] = set()
        standing: set[str] = set()
        for other in self.points:
            if self.needs[other] <= passed:
                stops = other == point or (other in self.operations and other not in allowed)
                (standing if stops else passed).add(other)
        return Cut(frozenset(passed), frozenset(standing))

    def distinct_orders(self, point: str) -> list[WriteOrder]:
        first_with: dict[Cut, WriteOrder] = {}
        for order in ORDERS:
            first_with.setdefault(self.cut(point, order), order)
        return list(first_with.values())


def learn(
    points: Collection[str], traces: Sequence[Sequence[str]], steps: Collection[str]
) -> RequestPoints:
    """A point needs another if no trace has it first. So the traces should include, for each
    point, one in which it was paused while everything else ran on."""
    places = [{point: place for place, point in enumerate(trace)} for trace in traces]

    def always_before(early: str, late: str) -> bool:
        return all(p.get(early, len(p)) < p[late] for p in places if late in p)

    needs = {late: frozenset(e for e in points if always_before(e, late)) for late in points}
    parsed = {point: Point.parse(point) for point in points}
    operations = frozenset(
        t for t, p in parsed.items() if p.side == "before" and p.name not in steps
    )

    def turn(point: str) -> tuple[bool, bool, int, float]:
        usual_place = median(p[point] for p in places if point in p)
        opens = parsed[point].side != "after"
        return opens, point not in operations, len(needs[point]), usual_place

    in_turn: list[str] = []
    waiting = sorted(sorted(points), key=turn)
    while waiting:
        in_turn.append(next(point for point in waiting if needs[point] <= set(in_turn)))
        waiting.remove(in_turn[-1])
    return RequestPoints(tuple(in_turn), needs, operations)
