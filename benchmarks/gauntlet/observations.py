"""The likelihoods: what a visit records, given the state and the probability of detection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Likelihood:
    """`observe` gives the visits' columns, with the detections in `seen`. `reading` adds to `read_surveys`."""

    weight: float
    observe: Callable[[np.random.Generator, np.ndarray, np.ndarray], Columns]
    reading: dict[str, Any] = field(default_factory=dict)


def _binary(random: np.random.Generator, present: np.ndarray, detection: np.ndarray) -> Columns:
    return {"seen": random.binomial(1, present * detection)}


def _counts(random: np.random.Generator, present: np.ndarray, detection: np.ndarray) -> Columns:
    trials = random.integers(1, 6, len(present))
    return {"seen": random.binomial(trials, present * detection), "trials": trials}


LIKELIHOODS = {
    "binary": Likelihood(4, _binary),
    "counts": Likelihood(1, _counts, {"trials": "trials"}),
}
