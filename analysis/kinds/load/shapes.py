"""How the rate of orders changes during a load."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Name = Literal["constant", "ramp", "step", "spike"]
_SLICES = 6000


@dataclass(frozen=True)
class Shape:
    """Instants are shares of the load's duration, and levels are shares of its highest rate."""

    name: Name
    base: float
    steps: int

    def level_at(self, instants: ArrayLike) -> NDArray[np.float64]:
        at = np.asarray(instants, float)
        match self.name:
            case "constant":
                risen = np.ones_like(at)
            case "ramp":
                risen = at
            case "step":
                risen = np.minimum(1, np.floor(at * self.steps) / (self.steps - 1))
            case "spike":
                risen = 1.0 * ((at >= 0.4) & (at < 0.6))
        return np.asarray(self.base + (1 - self.base) * risen, float)

    def mean_level(self) -> float:
        return float(self._areas()[-1])

    def instants(self, shares: Sequence[float]) -> NDArray[np.float64]:
        """By when those shares of all orders are due."""
        areas = self._areas()
        return np.interp(shares, areas / areas[-1], np.linspace(0, 1, _SLICES + 1))

    def _areas(self) -> NDArray[np.float64]:
        levels = self.level_at((np.arange(_SLICES) + 0.5) / _SLICES)
        return np.append(0, levels.cumsum() / _SLICES)
