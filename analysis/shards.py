"""Which trials belong together, and which of them a shard runs."""

import json
import math
from collections.abc import Iterator

from resumebench.analysis.run import Manifest


def pair_numbers(manifest: Manifest) -> list[int]:
    """For each cell. Those that differ only in their gate have the same: their trials of one
    repetition are a pair, which is compared, and so has to run on one machine."""
    numbers, of_gate = dict[str, int](), {"gate", *manifest.gate_keys}
    others = ({k: v for k, v in cell.items() if k not in of_gate} for cell in manifest.cells)
    return [numbers.setdefault(json.dumps(keys, sort_keys=True), len(numbers)) for keys in others]


class Deal:
    """Deals the pairs of a run to `count` shards in turn. More repetitions move none of them."""

    def __init__(self, manifest: Manifest, count: int) -> None:
        self._numbers, self._count = pair_numbers(manifest), count
        self._pairs = max(self._numbers, default=0) + 1

    def shard_of(self, cell: int, rep: int) -> int:
        # Whenever the deal would repeat itself it moves on by one, or a cell would only ever meet
        # some of the machines.
        shift = rep // (self._count // math.gcd(self._pairs, self._count))
        place = rep * self._pairs + (self._numbers[cell] + shift) % self._pairs
        return place % self._count + 1


def trials_due(manifest: Manifest) -> Iterator[tuple[int, int]]:
    """By cell and repetition: all of a run's, or the share of the shard that it is."""
    number, count = manifest.shard or (1, 1)
    deal = Deal(manifest, count)
    for cell in range(len(manifest.cells)):
        yield from ((cell, r) for r in range(manifest.reps) if deal.shard_of(cell, r) == number)
