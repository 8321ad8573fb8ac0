"""A Gaussian that stands in for the unknowns' posterior at one value of the hyperparameters, and paths through it.

The likelihood is replaced by a quadratic, `pull @ y - y @ information @ y / 2`. With the prior that gives a precision
L Lᵀ and a mean, so the unknowns can be written as L⁻ᵀ(centre + noise). If the quadratic were exact the noise would be
white. What it leaves out is the *log weight*: the exact posterior of the noise is white noise times that weight.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from geoocc.inference.cholesky import Factor, add_product
from geoocc.inference.compiled import kernel
from geoocc.inference.fronts import solve_backward, solve_forward
from geoocc.inference.network import Network, differentiate, evaluate
from geoocc.inference.problem import Prior, Problem
from geoocc.inference.symbolic import Tree


class Rotation(NamedTuple):
    """From the coordinates of a Gaussian to the unknowns. They differ only for some space-time fields.

    The field that starts at `starts[k]` has `nodes` values in each season, and `axes[k]` mixes its seasons.
    """

    starts: np.ndarray
    nodes: int
    axes: np.ndarray

    def apply(self, vector: np.ndarray, *, inverse: bool = False) -> np.ndarray:
        if not len(self.starts):
            return vector
        out = np.empty(len(vector))
        _rotate(self.starts, self.nodes, self.axes, vector, out, inverse)
        return out


NO_ROTATION = Rotation(np.zeros(0, np.int64), 0, np.zeros((0, 0, 0)))


class Point(NamedTuple):
    """One value of the unknowns, with its noise under some Gaussian."""

    noise: np.ndarray
    latent: np.ndarray
    log_likelihood: float
    log_weight: float


@dataclass(frozen=True)
class Gaussian:
    """The prior at some hyperparameters times a quadratic. `information` and `pull` are in the rotated coordinates."""

    problem: Problem
    prior: Prior
    factor: Factor
    information: np.ndarray
    pull: np.ndarray
    centre: np.ndarray
    rotation: Rotation = NO_ROTATION

    @property
    def log_mass(self) -> float:
        """The log posterior of the hyperparameters' scores, if the log weight were always zero."""
        return self.prior.constant + float(self.centre @ self.centre - self.factor.log_determinant) / 2

    def under(self, prior: Prior) -> "Gaussian | None":
        """The same quadratic with another prior, or None if that is indefinite. Only for unrotated coordinates."""
        factor = self.problem.pattern.factorise(prior.precision + self.information)
        if factor is None or not math.isfinite(prior.constant):
            return None
        return replace(self, prior=prior, factor=factor, centre=factor.forward(self.pull))

    def whiten(self, latent: np.ndarray) -> np.ndarray:
        """The noise that gives these unknowns."""
        return self.factor.whiten(self.rotation.apply(latent, inverse=True)) - self.centre

    def at(self, noise: np.ndarray) -> Point:
        return self._follow(noise, noise, 0.0, 0, 0.0)

    def trajectory(
        self, start: Point, momentum: np.ndarray, length: float, steps: int, tempering: float = 1.0
    ) -> tuple[Point, float]:
        """The end of a Hamiltonian path, and the log of its Metropolis ratio.

        The path keeps the Gaussian times the weight to the power `tempering`. A length of pi / 2 forgets its start.
        """
        noise, moved = start.noise.copy(), momentum.copy()
        end = self._follow(noise, moved, length / steps, steps, tempering)
        squares = start.noise @ start.noise + momentum @ momentum - noise @ noise - moved @ moved
        log_ratio = tempering * (end.log_weight - start.log_weight) + float(squares) / 2
        return end, log_ratio if math.isfinite(log_ratio) else -math.inf

    def _follow(self, noise: np.ndarray, momentum: np.ndarray, step: float, steps: int, tempering: float) -> Point:
        likelihood, pattern = self.problem.likelihood, self.factor.pattern
        scratch = likelihood.scratch()
        log_likelihood, quadratic = _leapfrog(
            likelihood.network,
            pattern.tree,
            self.factor.panels,
            pattern.start,
            pattern.rows,
            self.information,
            self.problem.linear - self.pull,
            *self.rotation,
            self.centre,
            noise,
            momentum,
            step,
            steps,
            tempering,
            np.empty((4, len(noise))),
            scratch,
        )
        log_likelihood += likelihood.constant
        return Point(noise, scratch[0, : len(noise)].copy(), log_likelihood, log_likelihood + quadratic)


@kernel
def _rotate(
    starts: np.ndarray, nodes: int, axes: np.ndarray, source: np.ndarray, out: np.ndarray, transposed: bool
) -> None:
    for i in range(len(out)):
        out[i] = source[i]
    for field in range(len(starts)):
        for row in range(axes.shape[1]):
            target = out[starts[field] + row * nodes :]
            for i in range(nodes):
                target[i] = 0.0
            for column in range(axes.shape[1]):
                weight = axes[field, column, row] if transposed else axes[field, row, column]
                values = source[starts[field] + column * nodes :]
                for i in range(nodes):
                    target[i] += weight * values[i]


@kernel
def _leapfrog(
    network: Network,
    tree: Tree,
    panels: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    information: np.ndarray,
    linear: np.ndarray,
    starts: np.ndarray,
    nodes: int,
    axes: np.ndarray,
    centre: np.ndarray,
    noise: np.ndarray,
    momentum: np.ndarray,
    step: float,
    steps: int,
    tempering: float,
    vectors: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """Move the noise and momentum. The Gaussian's motion is an exact rotation, and only the log weight gives kicks.

    Returns the two parts of the log weight at the end, and leaves the unknowns at the head of `scratch[0]`. The prior's
    precision appears only through the factor, so its huge entries, when a sigma is near zero, cost no accuracy.
    """
    size = len(noise)
    rotated, force, spare, local = vectors[0], vectors[1], vectors[2], vectors[3]
    state, adjoint, inputs, sigmoid = scratch[0], scratch[1], scratch[2, size:], scratch[3, size:]
    value = 0.0
    for leap in range(steps + 1):
        if steps:
            angle = step if 0 < leap < steps else step / 2
            cosine, sine = math.cos(angle), math.sin(angle)
            for i in range(size):
                noise[i], momentum[i] = cosine * noise[i] + sine * momentum[i], cosine * momentum[i] - sine * noise[i]
        for i in range(size):
            spare[i] = centre[i] + noise[i]
            force[i] = linear[i]
        solve_backward(tree, panels, spare, rotated, local)
        _rotate(starts, nodes, axes, rotated, state[:size], False)
        value = evaluate(network, state, inputs, sigmoid)
        add_product(start, rows, information, rotated, 1.0, force)
        if leap < steps:
            differentiate(network, sigmoid, adjoint)
            _rotate(starts, nodes, axes, adjoint[:size], spare, True)
            for i in range(size):
                spare[i] += force[i]
            solve_forward(tree, panels, spare, force, local)
            for i in range(size):
                momentum[i] += tempering * step * force[i]
    quadratic = 0.0
    for i in range(size):
        quadratic += (linear[i] + force[i]) * rotated[i] / 2
    return value, quadratic
