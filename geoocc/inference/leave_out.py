"""Predictions for groups of left-out cells, from one fit.

Each chain's log-likelihood is replaced by the quadratic with its mean gradient and curvature over the posterior's
draws. Unlike the expansion at the mode, that keeps the posterior's mean where the data are sparse. The prior and
these quadratics make a Gaussian, from which a group's terms can be taken out exactly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtri

from geoocc import progress
from geoocc.inference.cholesky import Factor, Pattern
from geoocc.inference.copies import Copier, Copies
from geoocc.inference.histories import Histories
from geoocc.inference.likelihood import Likelihood
from geoocc.inference.mode import MISSING_SHARES, Singular
from geoocc.inference.problem import Problem

DENSE = 800  # a group that touches more unknowns than this gets a sparse factor of its own
_SAMPLES = 400
_WORKING_VALUES = 4_000_000  # of one array


class Prediction(NamedTuple):
    """For each cell, the log probability of its history and the probability of presence."""

    log_score: np.ndarray
    psi: np.ndarray


@dataclass(frozen=True)
class Groups:
    """What to leave out, and what to predict then. Groups that follow each other should be close together.

    Attributes
    ----------
    pieces
        Pieces by cells: the cells of one site whose visits go together.
    members
        Groups by pieces: what each group leaves out. No two of a group's pieces are of one site.
    owner
        For each piece, the group that predicts it, in rising order, or -1. The piece is a member of that group.
    target
        For each cell, the piece in which it is predicted, or -1.
    """

    pieces: sp.csr_array
    members: sp.csr_array
    owner: np.ndarray
    target: np.ndarray


def predict(histories: Histories, hidden: np.ndarray, latent: np.ndarray) -> Prediction:
    """Average over the columns of `latent`, with the flagged cells' visits unknown. Only their scores count."""
    kept = histories.keep_visits(~hidden[histories.cell])
    present = kept.states(latent).occupied if len(kept.cell) else histories.forecast(latent)[0]
    log_chance = np.log(np.maximum(present, 1e-300)) + histories.emission(latent)
    blank = ~histories.seen
    log_chance[blank] = np.log(np.exp(log_chance[blank]) + (1 - present[blank]) + 1e-300)
    return Prediction(logsumexp(log_chance, axis=1) - np.log(latent.shape[1]), present.mean(axis=1))


def _quadratic(likelihood: Likelihood, draws: np.ndarray, missing: float) -> tuple[sp.csr_array, np.ndarray]:
    """The mean curvature over the columns of `draws`, and the linear term that then gives the mean gradient."""
    reach, gradient, curvature = likelihood.reach, np.zeros(likelihood.size), sp.csr_array((likelihood.size,) * 2)
    direct, lengths, steady = likelihood.network.layers[1], np.diff(reach.indptr), np.zeros(likelihood.nodes)

    def gram(slopes: np.ndarray, weights: np.ndarray, first: int, end: int) -> sp.csr_array:
        start, own = reach.indptr[first : end + 1], slice(reach.indptr[first], reach.indptr[end])
        layout, shape = (reach.indices[own], start - start[0]), (end - first, likelihood.size)
        weighted = slopes[own] * np.repeat(weights[first:end], lengths[first:end])
        return sp.csr_array((slopes[own], *layout), shape).T.tocsr() @ sp.csr_array((weighted, *layout), shape)

    for latent in draws.T:
        point = likelihood.at(latent)
        weights = point.weights(missing)
        gradient, steady = gradient + point.gradient, steady + weights
        curvature += gram(point.slopes, weights, direct, likelihood.nodes)
    curvature += gram(point.slopes, steady, 0, direct)  # the first layer's slopes are the same in every draw
    return curvature / draws.shape[1], (gradient + curvature @ draws.mean(axis=1)) / draws.shape[1]


class _Terms(NamedTuple):
    """A row for each piece or group: its curvature's flattened lower triangle, its linear term, and its unknowns."""

    information: sp.csr_array
    pull: sp.csr_array
    touched: sp.csr_array


class _Removal(NamedTuple):
    """One group's row of each of the terms: sorted unknowns, then places and values of curvature and linear term."""

    unknowns: np.ndarray
    entries: np.ndarray
    values: np.ndarray
    pulled: np.ndarray
    pull: np.ndarray


class _Gaussian:
    """The whole Gaussian, and the terms in it that belong to each piece."""

    def __init__(self, problem: Problem, scores: np.ndarray, copier: Copier, draws: np.ndarray, missing: float) -> None:
        self.pattern = pattern = problem.pattern
        found = []
        for run in copier.runs:
            progress.report("Preparing to leave out", run[0] / len(copier.whole.indptr))
            found.append(self._terms(copier.copy(run), run, draws, missing))
        information, pulls, touched = (sp.vstack(blocks, format="csr") for blocks in zip(*found, strict=True))
        # A detection cuts a chain in two, so hiding one can link unknowns that the problem's pattern keeps apart.
        self.keys = np.union1d(_keys(pattern), information.indices)
        places = information.data, np.searchsorted(self.keys, information.indices), information.indptr
        self.terms = _Terms(sp.csr_array(places, shape=(pulls.shape[0], len(self.keys))), pulls, touched)
        progress.report("Preparing to leave out", 1)
        prior, (curvature, pull) = problem.prior(scores).precision, _quadratic(problem.likelihood, draws, missing)
        self.precision, self.pull = prior + pattern.values(curvature), pull + problem.linear
        self.factor = pattern.factorise(self.precision)
        # Curvature is negative at some sites, so what a group leaves can be far wider than the prior.
        prior[pattern.diagonal[: problem.coefficients]] += 1e-9  # logistic priors are part of the likelihood
        alone = pattern.factorise(prior) if missing else None
        self.widest = 3 * alone.selected_inverse()[pattern.diagonal] if alone else np.full(problem.size, np.inf)

    def _terms(self, copies: Copies, run: np.ndarray, draws: np.ndarray, missing: float) -> _Terms:
        pattern, histories, local = self.pattern, copies.histories, draws[copies.unknown]
        curvature, pull = _quadratic(Likelihood(histories), local, missing)
        kept = histories.keep_visits(~copies.hidden[histories.cell])
        if len(kept.cell):
            others = _quadratic(Likelihood(kept), local, missing)
            curvature, pull = curvature - others[0], pull - others[1]
        lower, piece, size = sp.coo_array(sp.tril(curvature)), copies.unknown_piece - run[0], pattern.size
        keys = copies.unknown[lower.col] * size + copies.unknown[lower.row]
        return _Terms(
            sp.csr_array((lower.data, (piece[lower.row], keys)), shape=(len(run), size * size)),
            sp.csr_array((pull, (piece, copies.unknown)), shape=(len(run), size)),
            sp.csr_array((np.ones(len(piece), bool), (piece, copies.unknown)), shape=(len(run), size)),
        )

    def without(
        self, members: sp.csr_array, noise: np.ndarray, random: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray] | None]:
        """For each group, the unknowns that it touches and their draws without it, or None if there are none."""
        if self.factor is None:
            yield from [None] * members.shape[0]
            return
        mean, touched = self.factor.solve(self.pull), (members @ self.terms.touched).sorted_indices()
        for run, shared in _batches(touched):
            covariance, weights = _covariance(self.factor, shared), members[run].astype(float)
            information, pull = weights @ self.terms.information, weights @ self.terms.pull
            for row, group in enumerate(run):
                unknowns = _row(touched, group)[0]
                removal = _Removal(unknowns, *_row(information, row), *_row(pull, row))
                if len(unknowns) > DENSE:
                    draws = self._refactorise(removal, random)
                else:
                    place, white = (
                        np.searchsorted(shared, unknowns),
                        noise[random.choice(len(noise), len(unknowns), replace=False)],
                    )
                    draws = self._downdate(removal, mean[unknowns], covariance[np.ix_(place, place)], white)
                sound = draws is not None and (draws[:, :100].var(axis=1) < self.widest[unknowns]).all()
                yield (unknowns, draws) if sound and draws is not None else None

    def _downdate(
        self, removal: _Removal, mean: np.ndarray, covariance: np.ndarray, noise: np.ndarray
    ) -> np.ndarray | None:
        """Work in the coordinates that whiten the whole Gaussian, where a wide prior costs no accuracy."""
        unknowns, entries, values, pulled, pull = removal
        count, information = len(unknowns), np.zeros_like(covariance)
        row, column = np.searchsorted(unknowns, np.divmod(self.keys[entries], self.pattern.size))
        information[row, column] = information[column, row] = values
        force = information @ mean
        force[np.searchsorted(unknowns, pulled)] -= pull
        try:
            root = np.linalg.cholesky(covariance + np.diag(1e-13 * covariance.diagonal()))
            left = np.linalg.cholesky((1 + 1e-9) * np.eye(count) - root.T @ information @ root)
        except np.linalg.LinAlgError:
            return None
        spread = solve_triangular(left, root.T, lower=True, check_finite=False).T
        return (mean + spread @ (force @ spread))[:, None] + spread @ noise

    @cached_property
    def _full_pattern(self) -> Pattern:
        if len(self.keys) == len(self.pattern.rows):
            return self.pattern
        columns, rows = np.divmod(self.keys, self.pattern.size)
        return Pattern(sp.csr_array((np.ones(len(rows)), (rows, columns))))

    def _refactorise(self, removal: _Removal, random: np.random.Generator) -> np.ndarray | None:
        unknowns, entries, values, pulled, pull = removal
        precision, linear = np.zeros(len(self.keys)), self.pull.copy()
        precision[np.searchsorted(self.keys, _keys(self.pattern))] = self.precision
        precision[entries] -= values
        linear[pulled] -= pull
        if (factor := self._full_pattern.factorise(precision)) is None:
            return None
        runs = np.array_split(np.arange(_SAMPLES // 2), 1 + factor.pattern.size * _SAMPLES // _WORKING_VALUES)
        offsets = np.hstack(
            [factor.backward(random.standard_normal((len(linear), len(run))))[unknowns] for run in runs]
        )
        return factor.solve(linear)[unknowns, None] + np.hstack([offsets, -offsets])


def _keys(pattern: Pattern) -> np.ndarray:
    return pattern.columns * pattern.size + pattern.rows


def _row(matrix: sp.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    own = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[own], matrix.data[own]


def _batches(touched: sp.csr_array) -> Iterator[tuple[list[int], np.ndarray]]:
    """Runs of groups with the unknowns that their small groups touch, whose covariance and terms fit in memory."""
    run: list[int] = []
    shared: set[int] = set()
    entries = 0
    for group in range(touched.shape[0]):
        unknowns = _row(touched, group)[0]
        run.append(group)
        shared.update(unknowns.tolist() if len(unknowns) <= DENSE else ())
        entries += len(unknowns) * min(len(unknowns), 50)
        if len(shared) > 2 * DENSE or entries > _WORKING_VALUES or group == touched.shape[0] - 1:
            yield run, np.array(sorted(shared), int)
            run, shared, entries = [], set(), 0


def _covariance(factor: Factor, unknowns: np.ndarray) -> np.ndarray:
    size, covariance = factor.pattern.size, np.empty((len(unknowns),) * 2)
    for run in np.array_split(np.arange(len(unknowns)), 1 + size * len(unknowns) // _WORKING_VALUES):
        units = np.zeros((size, len(run)))
        units[unknowns[run], np.arange(len(run))] = 1
        covariance[:, run] = factor.solve(units)[unknowns]
    return covariance


def leave_out(
    problem: Problem, scores: np.ndarray, draws: np.ndarray, groups: Groups, random: np.random.Generator
) -> Prediction:
    """Predict each target cell without its group, with the hyperparameters held at `scores`.

    `draws` has a column for each posterior draw of the unknowns. A group whose removal leaves no proper Gaussian is
    tried again with less of the missing information, and with none it always leaves one.
    """
    copier, cells = Copier(problem.histories, groups.pieces), len(groups.target)
    result = Prediction(np.full(cells, np.nan), np.full(cells, np.nan))
    work = (copier.whole.nnz / cells + 1) * problem.likelihood.reach.nnz
    draws = draws[:, : 2 * int(np.clip(2e7 / work, 12, 100))].astype(float)
    quantiles = ndtri(0.5 + (np.arange(_SAMPLES // 2) + 0.5) / _SAMPLES)
    half = random.permuted(np.tile(quantiles / np.sqrt(np.mean(quantiles**2)), (DENSE, 1)), axis=1)
    half *= random.choice([-1, 1], half.shape)
    noise, pending = np.hstack([half, -half]), np.ones(groups.members.shape[0], bool)
    for missing in MISSING_SHARES:
        chosen = np.flatnonzero(pending)
        stream = _Gaussian(problem, scores, copier, draws, missing).without(groups.members[chosen], noise, random)
        current, found = -1, None
        for run in copier.runs:
            if not (run := run[np.isin(groups.owner[run], chosen)]).size:
                continue
            copies = copier.copy(run)
            latent, owner = np.zeros((len(copies.unknown), _SAMPLES)), groups.owner[copies.unknown_piece]
            for group in np.unique(groups.owner[run]):
                if group != current:
                    current, found = group, next(stream)
                if found:
                    own = slice(*np.searchsorted(owner, [group, group + 1]))
                    latent[own], pending[group] = found[1][np.searchsorted(found[0], copies.unknown[own])], False
            wanted = groups.target[copies.cell] == copies.cell_piece
            for out, values in zip(result, predict(copies.histories, copies.hidden, latent), strict=True):
                out[copies.cell[wanted]] = values[wanted]
            progress.report("Leaving out", (run[-1] + 1) / len(groups.owner))
        if not pending.any():
            return result
    raise Singular
