"""A proposal for one coefficient that follows its earlier draws, however many modes and scales they have."""

import math

import numpy as np

_BINS = 40
_TAIL = 0.5  # of the draws' whole spread, that the outermost bins reach beyond them


class Histogram:
    """A density that is constant within bins of equal probability, so that its bins are narrow where a spike is."""

    def __init__(self, draws: np.ndarray) -> None:
        edges, reach = np.quantile(draws, np.linspace(0, 1, _BINS - 1)), _TAIL * np.ptp(draws) + 1e-9
        self._edges = np.unique([edges[0] - reach, *edges, edges[-1] + reach])

    def draw(self, random: np.random.Generator) -> float:
        chosen = random.integers(len(self._edges) - 1)
        return random.uniform(self._edges[chosen], self._edges[chosen + 1])

    def log_density(self, value: float) -> float:
        """Up to a constant."""
        above = int(np.searchsorted(self._edges, value, "right"))
        if not 0 < above < len(self._edges):
            return -math.inf
        return -math.log(self._edges[above] - self._edges[above - 1])
