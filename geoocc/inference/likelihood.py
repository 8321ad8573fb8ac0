"""The exact log-likelihood of occupancy chains with the true states summed out, and its derivatives.

Write sp for softplus, a(s) for the logit of presence after state s, and e for a cell's log probability if occupied.
Going backwards along a chain, let r be the log odds that the later cells lend to presence, and b(s) = a(s) + e + r.
After state s, a cell contributes f(s) = sp(b(s)) - sp(a(s)), or b(s) - sp(a(s)) if the species was seen. The cell
before it has r = f(1) - f(0), and the log-likelihood is the sum of all f(0). So it is a network of softplus nodes.
The first layer's curvature is the complete-data information, and the others' is the missing information.
"""

import threading
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from geoocc.inference import network
from geoocc.inference.cholesky import Pattern
from geoocc.inference.histories import Histories


@dataclass(frozen=True)
class Logistic:
    """Standard logistic priors on `design @ x - location`. Each acts as one success in two trials."""

    design: sp.csr_array
    location: np.ndarray


class Likelihood:
    """The log-likelihood as a function of the unknowns, with any logistic priors included."""

    def __init__(self, histories: Histories, logistic: Logistic | None = None) -> None:
        self.size = histories.detection.shape[1]
        logistic = logistic or Logistic(sp.csr_array((0, self.size)), np.zeros(0))
        self.inputs, output, layers = _wire(histories, logistic.design)
        self.nodes = self.inputs.shape[0]
        offset = np.concatenate([-logistic.location, np.zeros(self.nodes - len(logistic.location))])
        self.constant = float(histories.log_arrangements.sum() - logistic.location.sum())
        start, columns = self.inputs.indptr.astype(np.uint64), self.inputs.indices.astype(np.uint32)
        self.network = network.Network(start, columns, self.inputs.data, offset, layers, output)
        self.cost = 1e-9 * (1.2 * self.inputs.nnz + 4 * self.nodes)  # nominal seconds for a value and gradient
        self._scratch = threading.local()

    def scratch(self) -> np.ndarray:
        """This thread's four rows for the network's state, adjoint, inputs and sigmoids."""
        if not hasattr(self._scratch, "rows"):
            self._scratch.rows = np.empty((4, self.size + self.nodes))
        return self._scratch.rows

    @cached_property
    def reach(self) -> sp.csr_array:
        """The unknowns that each node depends on."""
        links, layers = self.inputs.astype(bool), self.network.layers
        found = [links[: layers[1], : self.size]]
        for layer, (begin, end) in enumerate(pairwise(layers[1:]), 1):
            rows = links[begin:end]
            reach = rows[:, : self.size]
            for source in {0, layer - 1}:
                reach = reach + rows[:, self.size + layers[source] : self.size + layers[source + 1]] @ found[source]
            found.append(reach)
        return sp.vstack(found, format="csr").sorted_indices()

    @cached_property
    def slopes(self) -> network.Slopes:
        reach = self.reach
        by_column = sp.csr_array(
            (np.arange(reach.nnz, dtype=np.uint64), reach.indices, reach.indptr), reach.shape
        ).tocsc()
        start, column_start = reach.indptr.astype(np.uint64), by_column.indptr.astype(np.uint64)
        columns, nodes = reach.indices.astype(np.uint32), by_column.indices.astype(np.uint32)
        return network.Slopes(start, columns, column_start, nodes, by_column.data)

    def structure(self) -> sp.csr_array:
        """Where the Hessian has entries."""
        return self.reach.T.tocsr() @ self.reach

    def value(self, latent: np.ndarray) -> float:
        return float(self.values(latent[None])[0])

    def values(self, draws: np.ndarray) -> np.ndarray:
        """The value at each row of `draws`."""
        out = np.empty(len(draws))
        network.evaluate_each(self.network, np.ascontiguousarray(draws, float), self.scratch(), out)
        return out + self.constant

    def at(self, latent: np.ndarray) -> "Expansion":
        state, inputs, sigmoid = np.empty(self.size + self.nodes), np.empty(self.nodes), np.empty(self.nodes)
        state[: self.size] = latent
        return Expansion(self, latent, network.evaluate(self.network, state, inputs, sigmoid) + self.constant, sigmoid)


class Expansion:
    """The log-likelihood at one point, with derivatives on demand."""

    def __init__(self, likelihood: Likelihood, latent: np.ndarray, value: float, sigmoid: np.ndarray) -> None:
        self.likelihood, self.latent, self.value, self.sigmoid = likelihood, latent, value, sigmoid
        self._adjoint: np.ndarray | None = None
        self._slopes: np.ndarray | None = None

    # functools.cached_property holds one lock for all instances in Python 3.11, which would serialise the threads.
    @property
    def adjoint(self) -> np.ndarray:
        if self._adjoint is None:
            self._adjoint = np.empty(self.likelihood.size + self.likelihood.nodes)
            network.differentiate(self.likelihood.network, self.sigmoid, self._adjoint)
        return self._adjoint

    @property
    def slopes(self) -> np.ndarray:
        """The gradients of the nodes' inputs, on the pattern `Likelihood.reach`."""
        if self._slopes is None:
            wiring, slopes = self.likelihood.network, self.likelihood.slopes
            self._slopes, direct = np.empty(len(slopes.columns)), wiring.start[wiring.layers[1]]
            self._slopes[:direct] = wiring.weights[:direct]
            network.propagate(wiring, slopes, self.sigmoid, self._slopes, np.zeros(self.likelihood.size))
        return self._slopes

    @property
    def gradient(self) -> np.ndarray:
        return self.adjoint[: self.likelihood.size]

    def weights(self, missing: float = 1.0) -> np.ndarray:
        """Each node's share of the negative Hessian, with the missing information scaled by `missing`."""
        weights = self.adjoint[self.likelihood.size :] * self.sigmoid * (self.sigmoid - 1)
        weights[self.likelihood.network.layers[1] :] *= missing
        return weights

    def information(self, pattern: Pattern, missing: float = 1.0) -> np.ndarray:
        """The negative Hessian. With `missing` = 0 it is the complete-data information, which is never indefinite."""
        out, work = np.empty(len(pattern.rows)), np.zeros(pattern.size)
        network.gram(self.likelihood.slopes, self.slopes, self.weights(missing), pattern.start, pattern.rows, out, work)
        return out

    def skew(self, pattern: Pattern, covariance: np.ndarray, missing: float = 1.0) -> np.ndarray:
        """The gradient of tr(covariance times the Hessian), with the missing information scaled by `missing`."""
        likelihood, spreads, work = self.likelihood, np.zeros(len(self.slopes)), np.zeros(pattern.size)
        network.spread(likelihood.slopes, self.slopes, covariance, pattern.start, pattern.rows, spreads, work)
        variance, trace, out = np.empty(likelihood.nodes), np.empty(likelihood.nodes), np.zeros(len(self.adjoint))
        network.third_derivative(
            likelihood.network,
            likelihood.slopes,
            self.sigmoid,
            self.adjoint,
            self.slopes,
            spreads,
            variance,
            trace,
            out,
            work,
            missing,
        )
        return out[: pattern.size]


def _wire(histories: Histories, priors: sp.csr_array) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """The nodes' inputs, the output's weights and the layers' bounds, as the module's docstring derives them."""
    design, detections, trials = histories.pooled
    step, seen, cells, size = histories.step, histories.seen, len(histories.step), design.shape[1]
    later = np.flatnonzero(step > 0)
    blank = np.flatnonzero(~seen)
    hidden = np.concatenate([blank, cells + np.intersect1d(blank, later)])  # the b(0), then the b(1)
    hidden = hidden[np.argsort(-step[hidden % cells], kind="stable")]
    direct = [priors, design, histories.from_empty, histories.from_occupied[later]]
    bounds = size + np.cumsum([0] + [rows.shape[0] for rows in direct])
    width = bounds[-1] + len(hidden)

    def widened(rows: sp.csr_array, shift: int = 0) -> sp.csr_array:
        return sp.csr_array((rows.data, rows.indices + shift, rows.indptr), shape=(rows.shape[0], width))

    def picker(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
        return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)

    # Each of these has a row per cell after absence, then a row per cell after presence.
    logit = widened(sp.vstack([histories.from_empty, histories.from_occupied], format="csr"))
    own = np.concatenate([np.arange(cells), cells + later])
    settled = sp.diags_array(np.tile(seen, 2).astype(float))
    share = (
        settled @ logit
        + picker(hidden, np.arange(bounds[-1], width), logit.shape)
        - picker(own, np.arange(bounds[2], bounds[4]), logit.shape)
    )
    # Where the species was seen, e + r is in both f(0) and f(1), so it cancels in the r of the cell before.
    lent = picker(later - 1, later, (cells, cells)) @ (share[cells:] - share[:cells])
    evidence = widened(sp.csr_array(detections @ design)) - widened(trials, bounds[1]) + lent
    output = share[:cells].sum(axis=0) + seen.astype(float) @ evidence + widened(priors).sum(axis=0)
    output[bounds[0] : bounds[1]] = -2
    inputs = sp.vstack([*map(widened, direct), logit[hidden] + evidence[hidden % cells]], format="csr")
    inputs.sum_duplicates()
    inputs.eliminate_zeros()
    counts = np.unique(step[hidden % cells], return_counts=True)[1][::-1]
    return inputs, output, np.cumsum([0, bounds[-1] - size, *counts])
