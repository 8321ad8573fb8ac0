"""Residuals and the posterior predictive test for surveys whose visits depended on what they found.

Each visit that was made is judged given those before it. That holds under any rule for stopping, and needs no guess at
the visits that would have followed a miss where the species was found.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from geoocc.inference.histories import Histories, softplus_and_sigmoid
from geoocc.results.residuals import (
    MOST_CLASSES,
    class_edges,
    class_names,
    compare_counts,
    compare_dispersion,
    excess_variance,
    replicate_draws,
)
from geoocc.surveys.stopping import Schedule

_TINY = 1e-300


class Search(NamedTuple):
    """For each step up to a first detection: its cell, its place there, whether it found the species, and chances.

    Attributes
    ----------
    presence
        The probability that the cell is occupied, given its chain's earlier seasons.
    reached, finding
        If it is occupied, the probability that all earlier steps miss, and that this one does not.
    """

    cell: np.ndarray
    position: np.ndarray
    found: np.ndarray
    presence: np.ndarray
    reached: np.ndarray
    finding: np.ndarray

    @property
    def hazard(self) -> np.ndarray:
        """The probability of a detection at this step, given none before it."""
        unfound = self.presence * self.reached
        return unfound * self.finding / np.maximum(unfound + 1 - self.presence, _TINY)


def presence_before(histories: Histories, latent: np.ndarray) -> np.ndarray:
    """Each cell's probability of presence given its chain's earlier seasons, for one draw."""
    column = latent.astype(float)[:, None]
    if len(histories.steps) == 1:
        return histories.forecast(column)[0][:, 0]
    emission, log_likelihood = histories.emission(column)[:, 0], histories.states(column).log_likelihood[:, 0]
    # A history with a detection has the probability of presence times its emission; a blank one adds that of absence.
    if_blank = np.expm1(log_likelihood) / np.minimum(np.expm1(emission), -_TINY)
    return np.where(histories.seen, np.exp(np.minimum(log_likelihood - emission, 0)), if_blank).clip(0, 1)


def search(histories: Histories, schedule: Schedule, latent: np.ndarray) -> Search:
    """The steps up to each first detection, with their chances under one draw."""
    softplus = softplus_and_sigmoid(histories.detection @ latent.astype(float))[0]
    # The cap changes no probability, and keeps one certain detection from swamping the running sum.
    log_miss = np.maximum(-schedule.trials * softplus[schedule.visit], np.log(_TINY))
    kept = schedule.searching
    cell = histories.cell[schedule.visit[kept]]
    return Search(
        cell=cell,
        position=schedule.position[kept],
        found=schedule.detections[kept] > 0,
        presence=presence_before(histories, latent)[cell],
        reached=np.exp(schedule.before(log_miss)[kept]),
        finding=-np.expm1(log_miss[kept]),
    )


def first_detection_residuals(
    histories: Histories, schedule: Schedule, latent: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A randomised quantile residual for how soon the species was found in each cell: positive for early.

    A cell with no detection ranks after every step that was made there. Cells with no visit get zero.
    """
    steps = search(histories, schedule, latent)
    final = np.append(steps.position[1:] == 0, True)
    presence, reached, finding = steps.presence[final], steps.reached[final], steps.finding[final]
    sooner, by_then = presence * (1 - reached), presence * (1 - reached * (1 - finding))
    low, high = np.where(steps.found[final], [sooner, by_then], [by_then, np.ones(len(by_then))])
    residuals = np.zeros(len(histories.step))
    residuals[steps.cell[final]] = -ndtri(random.uniform(low, high).clip(1e-12, 1 - 1e-12))
    return residuals


def sequential_test(
    histories: Histories, schedule: Schedule, draws: np.ndarray, random: np.random.Generator
) -> dict[str, Any]:
    """Compare the visits that were made with the same visits simulated from the draws.

    `first_detections` tabulates site-seasons by the visit that first found the species. If visits went on after that,
    `later_detections` tabulates those site-seasons by how many more detections they had, and `dispersion` is the
    variance of that number over the model's.
    """
    chosen = replicate_draws(draws, len(schedule.visit))
    position = schedule.position[schedule.searching]
    edges = _visit_edges(position + 1, schedule.detections[schedule.searching] > 0)
    classes = np.searchsorted(edges, position + 1, side="right") - 1
    simulated = []
    for latent in chosen.T:
        steps = search(histories, schedule, latent)
        simulated.append(np.bincount(classes, random.random(len(classes)) < steps.hazard))
    observed = np.bincount(classes, steps.found).astype(int)
    rows = compare_counts(observed, np.array(simulated))
    test = {
        "replicates": chosen.shape[1],
        "first_detections": [{"visit": name} | row for name, row in zip(class_names(edges), rows, strict=True)],
    }
    return test if schedule.searching.all() else test | _later_detections(histories, schedule, chosen, random)


def _visit_edges(number: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each visit number, or runs of them with about equally many first detections. The last class is open."""
    if number.max() <= MOST_CLASSES:
        return np.append(np.arange(1, number.max() + 1), np.inf)
    inner = np.quantile(number[found], np.arange(1, MOST_CLASSES) / MOST_CLASSES, method="higher")
    return np.unique([1, *inner, np.inf])


def _later_detections(
    histories: Histories, schedule: Schedule, chosen: np.ndarray, random: np.random.Generator
) -> dict[str, Any]:
    """After a detection the species is known to be there, so later visits test detection alone."""
    later = ~schedule.searching
    visit, trials = schedule.visit[later], schedule.trials[later].astype(np.int64)
    cell = np.unique(histories.cell[visit], return_inverse=True)[1]
    by_cell = sp.csr_array((np.ones(len(cell)), (cell, np.arange(len(cell)))))
    total = (by_cell @ schedule.detections[later]).astype(int)[:, None]
    chance = softplus_and_sigmoid(histories.detection[visit] @ chosen.astype(float))[1]
    simulated = by_cell @ random.binomial(trials[:, None], chance)
    variances = trials[:, None] * chance * (1 - chance)
    moments = (
        by_cell @ (trials[:, None] * chance),
        np.maximum(by_cell @ variances, 1e-9),
        by_cell @ (variances * (1 - 2 * chance)),
    )
    counted, edges = np.ones(total.shape, bool), class_edges(total[:, 0])
    table = np.array([np.histogram(one, edges)[0] for one in simulated.T])
    rows = compare_counts(np.histogram(total, edges)[0], table)
    return {
        **compare_dispersion(*(excess_variance(counts, counted, *moments) for counts in (total, simulated))),
        "later_detections": [{"detections": name} | row for name, row in zip(class_names(edges), rows, strict=True)],
    }
