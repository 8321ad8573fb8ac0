"""A covariate as it would be without its outliers, from which default priors take their centre and scale.

The likelihood always sees the real values. Everything here commutes with a change of units, origin or sign, and does
not depend on the order of the rows.
"""

from typing import NamedTuple

import numpy as np

# The spread is this quantile of the distances from the median. The median distance would collapse for a covariate
# that is zero in just under half of the rows.
_SPREAD_QUANTILE = 0.75
# Outliers lie more than this many spreads from the median, which is 3.5 SDs of a normal covariate.
_FENCE = 3.0
# Outliers are left alone unless they multiply the covariate's size by this. An exponential tail does so by about 1.8.
_DOMINANCE = 2.0
# A covariate that leaves its usual value in a smaller share of the rows is scaled as if it did so in this share.
# That holds the prior SD of an indicator's effect under 7 logits, however rare it is.
_RARE_SHARE = 0.1
# Distances under this share of a large one are rounding errors, such as resampling leaves in a layer of zeros.
_ROUNDING = 1e-6
_LARGE_QUANTILE = 0.95


class Bulk(NamedTuple):
    """Where most values lie: their `median`, their `spread` about it, and the `share` that differ from it."""

    median: float
    spread: float
    share: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Bulk":
        """Values equal to the median are left out of the spread, so it is zero only for a constant."""
        known = values[np.isfinite(values)]
        if not known.size:
            return cls(0.0, 0.0, 0.0)
        median = float(np.median(known))
        distances = np.abs(known - median)
        distances = distances[distances > _ROUNDING * np.quantile(distances, _LARGE_QUANTILE, method="lower")]
        if not distances.size:
            return cls(median, 0.0, 0.0)
        spread = float(np.quantile(distances, _SPREAD_QUANTILE, method="lower"))
        return cls(median, spread, distances.size / known.size)

    def outlying(self, values: np.ndarray) -> np.ndarray:
        """Which values lie beyond the fences."""
        return np.isfinite(values) & (np.abs(values - self.median) > _FENCE * self.spread)


def has_heavy_tail(values: np.ndarray) -> bool:
    """Whether outliers set the size of the values. The size is a fourth moment, since a formula may square them."""
    bulk = Bulk.of(values)
    if not bulk.outlying(values).any():
        return False
    known = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        whole = np.mean(((known - bulk.median) / bulk.spread) ** 4)
    folded = np.mean(((_fold(known, bulk) - bulk.median) / bulk.spread) ** 4)
    return bool(whole > _DOMINANCE**4 * folded)


def without_outliers(values: np.ndarray) -> np.ndarray:
    """The values themselves, or if they have a heavy tail, with that tail folded back among the rest."""
    return _fold(values, Bulk.of(values)) if has_heavy_tail(values) else values


def tamed(values: np.ndarray) -> np.ndarray:
    """Values whose mean and SD are not set by a few rows, whether those are wild or are the only ones to differ."""
    bulk, values = Bulk.of(values), without_outliers(values)
    if not 0 < bulk.share < _RARE_SHARE:
        return values
    stretch = np.sqrt(_RARE_SHARE * (1 - _RARE_SHARE) / (bulk.share * (1 - bulk.share)))
    return bulk.median + stretch * (values - bulk.median)


def _fold(values: np.ndarray, bulk: Bulk) -> np.ndarray:
    """A value on a fence stays there, and one further out moves further in, so the wildest count for nothing."""
    outlying, fence = bulk.outlying(values), _FENCE * bulk.spread
    folded = np.array(values, float)
    folded[outlying] = bulk.median + fence * (fence / (values[outlying] - bulk.median)) ** 3
    return folded
