"""Small random occupancy problems, and their likelihood by enumerating every sequence of states."""

from itertools import product
from math import comb

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from geoocc.inference.histories import Histories


def random_histories(seed, lengths=(1, 4, 3, 5, 2, 1, 4), size=9):
    random = np.random.default_rng(seed)
    step = np.concatenate([np.arange(length) for length in lengths])
    cell = np.repeat(np.arange(len(step)), random.integers(0, 4, len(step)))
    trials = random.integers(1, 4, len(cell))

    def design(rows):
        return sp.csr_array(random.normal(size=(rows, size)) * (random.random((rows, size)) < 0.4))

    detection = design(6)[random.integers(0, 6, len(cell))]
    return Histories(step, design(len(step)), design(len(step)), detection, cell, random.binomial(trials, 0.15), trials)


def enumerate_states(histories, latent):
    """The log-likelihood, and each cell's probability of presence given its chain's record."""
    presence = expit([histories.from_empty @ latent, histories.from_occupied @ latent])
    emission = np.ones((2, len(histories.step)))
    for cell, p, y, n in zip(
        histories.cell, expit(histories.detection @ latent), histories.detections, histories.trials, strict=True
    ):
        emission[:, cell] *= [y == 0, comb(n, y) * p**y * (1 - p) ** (n - y)]
    total, occupied = 0.0, []
    for cells in np.split(np.arange(len(histories.step)), np.flatnonzero(histories.step == 0)[1:]):
        paths = np.array(list(product([0, 1], repeat=len(cells))))
        chance = presence[np.pad(paths[:, :-1], ((0, 0), (1, 0))), cells]
        weight = (np.where(paths, chance, 1 - chance) * emission[paths, cells]).prod(axis=1)
        total += np.log(weight.sum())
        occupied += list(weight @ paths / weight.sum())
    return total, np.array(occupied)


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )
