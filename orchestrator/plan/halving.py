"""A binary search in which some places give no answer."""

import itertools
from collections.abc import Callable


def narrow(count: int, has_changed: Callable[[int], bool | None]) -> tuple[int, int]:
    """A place that has not changed, and a later one that has, with only None between them.

    The first place has not changed and the last has, so neither is asked.
    """
    before, after, skipped = 0, count - 1, set[int]()
    while True:
        asked = sorted({before, after, *(place for place in skipped if before < place < after)})
        # Broken releases come in rows, so the neighbour of one is a poor next try.
        low, high = max(itertools.pairwise(asked), key=lambda gap: gap[1] - gap[0])
        if high - low == 1:
            return before, after
        middle = (low + high) // 2
        if (changed := has_changed(middle)) is None:
            skipped.add(middle)
        elif changed:
            after = middle
        else:
            before = middle
