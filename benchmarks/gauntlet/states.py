"""The state models: how each turns its parts' logits into occupancy. Arrays have a row for each season."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

Logits = Mapping[str, np.ndarray]
Transitions = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class StateModel:
    """`transitions` gives the probability of presence after an empty season and after an occupied one.

    Its second argument is the auto-logistic coefficient, which only a `lagged` model has. `changing` names the parts
    that are evaluated in more than one season.
    """

    weight: float
    seasons: tuple[int, int]
    parts: tuple[str, ...]
    changing: tuple[str, ...]
    transitions: Callable[[Logits, float], Transitions]
    lagged: bool = False


def _lagged(logits: Logits, alpha: float) -> Transitions:
    return expit(logits["occupancy"]), expit(logits["occupancy"] + alpha)


def _dynamic(logits: Logits, alpha: float) -> Transitions:
    after_empty = np.vstack([logits["occupancy"][:1], logits["colonisation"][1:]])
    return expit(after_empty), expit(-logits["extinction"])


_STATIC = ("occupancy", "detection")
_RATES = ("colonisation", "extinction")
STATE_MODELS = {
    "one season": StateModel(3, (1, 1), _STATIC, (), _lagged),
    "several seasons": StateModel(2, (2, 6), _STATIC, _STATIC, _lagged),
    "auto-logistic": StateModel(2, (2, 6), _STATIC, _STATIC, _lagged, lagged=True),
    "dynamic": StateModel(2, (3, 6), (*_STATIC, *_RATES), ("detection", *_RATES), _dynamic),
}


def run_chain(random: np.random.Generator, transitions: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """Psi, and a draw of the true state. Every place counts as empty before the first season."""
    after_empty, after_occupied = transitions
    psi = np.zeros((len(after_empty) + 1, after_empty.shape[1]))
    present = np.zeros(psi.shape, bool)
    for season, (gain, stay) in enumerate(zip(after_empty, after_occupied, strict=True)):
        psi[season + 1] = (1 - psi[season]) * gain + psi[season] * stay
        present[season + 1] = random.random(len(gain)) < np.where(present[season], stay, gain)
    return psi[1:], present[1:]
