"""One Markov chain on the exact posterior, with the true states summed out.

The unknowns are x = L⁻ᵀ(m + w), where L and m come from a Gaussian that depends on the hyperparameters. If it were
the true conditional, w would be white noise and independent of them. It is only close, and Metropolis tests make up
the difference: Hamiltonian moves update w, and other moves update the hyperparameters while w is held.
"""

import math
from typing import NamedTuple

import numpy as np

from geoocc.inference.cholesky import Factor, add_product
from geoocc.inference.compiled import kernel
from geoocc.inference.fronts import solve_backward, solve_forward
from geoocc.inference.importance import student_log_density
from geoocc.inference.linearised import Frame, Linearised
from geoocc.inference.network import Network, differentiate, evaluate
from geoocc.inference.problem import Prior, Problem
from geoocc.inference.symbolic import Tree

FREEDOM = 7.0


@kernel
def _travel(
    network: Network,
    tree: Tree,
    factor: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    precision: np.ndarray,
    linear: np.ndarray,
    vectors: np.ndarray,
    states: np.ndarray,
    step: float,
    count: int,
) -> float:
    """Follow a Hamiltonian path. The Gaussian's motion is an exact rotation, and only the remainder gives kicks.

    `vectors` holds m, w and the momentum, then scratch. Returns the fall in energy and leaves x in `states[0]`.
    """
    centre, noise, momentum, force, spare, local = (
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
        vectors[5],
    )
    size = len(noise)
    state, adjoint, inputs, sigmoid = states[0], states[1], states[2, size:], states[3, size:]
    cosine, sine, gain = math.cos(step), math.sin(step), 0.0
    for leap in range(count + 1):
        for i in range(size):
            spare[i] = centre[i] + noise[i]
            force[i] = linear[i]
        solve_backward(tree, factor, spare, state, local)
        value = evaluate(network, state, inputs, sigmoid)
        differentiate(network, sigmoid, adjoint)
        add_product(start, rows, precision, state, -1.0, force)
        for i in range(size):
            value += (linear[i] + force[i]) * state[i] / 2
            spare[i] = adjoint[i] + force[i]
        solve_forward(tree, factor, spare, force, local)
        if leap == 0:
            gain = -value
            for i in range(size):
                gain += momentum[i] ** 2 / 2
        kick = step if 0 < leap < count else step / 2
        for i in range(size):
            momentum[i] += kick * (force[i] + noise[i])
        if leap == count:
            gain += value
            for i in range(size):
                gain -= momentum[i] ** 2 / 2
        else:
            for i in range(size):
                noise[i], momentum[i] = cosine * noise[i] + sine * momentum[i], cosine * momentum[i] - sine * noise[i]
    return gain


class Position(NamedTuple):
    """Hyperparameters and unknowns, with the Gaussian that relates the unknowns to their noise."""

    prior: Prior
    factor: Factor
    centre: np.ndarray
    noise: np.ndarray
    latent: np.ndarray
    density: float  # log posterior of the scores and the noise


def sweeps(problem: Problem) -> int:
    """How many times one iteration updates the unknowns and the hyperparameters."""
    return min(1 + len(problem.hyperparameters) // 2, 4)


class Chain:
    """A chain's position, its random numbers and its step sizes, which adapt only during warm-up."""

    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self.problem, self.random = problem, random
        self.step, self.stride, self.learning = 0.3, 0.5, 0.0
        self._vectors = np.zeros((6, problem.size))
        self._states = np.zeros((4, problem.size + problem.likelihood.nodes))
        self.position: Position
        self.linearised: Linearised
        self.rota: list[Linearised]  # the Gaussian for each iteration, over and over
        self.proposal: Frame
        self._iterations = 0

    def advance(self) -> None:
        """One iteration."""
        if (turn := self.rota[self._iterations % len(self.rota)]) is not self.linearised:
            self.adopt(turn)
        self._iterations += 1
        for _ in range(sweeps(self.problem)):
            self.move_unknowns()
            if self.problem.hyperparameters:
                self.move_hyperparameters()

    def place(self, scores: np.ndarray, noise: np.ndarray | None) -> Position | None:
        """The position with these scores and this noise, or with the chain's present unknowns if it is None."""
        problem = self.problem
        prior = problem.prior(scores)
        if not math.isfinite(prior.constant) or not (found := self.linearised.gaussian(prior)):
            return None
        factor, precision, centre = found
        if noise is None:
            noise = factor.forward(problem.pattern.multiply(precision, self.position.latent)) - centre
        latent = factor.backward(centre + noise)
        density = problem.likelihood.at(latent).value + problem.log_prior(prior, latent) - factor.log_determinant / 2
        return Position(prior, factor, centre, noise, latent, density) if math.isfinite(density) else None

    def independent(self) -> Position | None:
        """A draw from the Student proposal and the Gaussian."""
        count, random = len(self.proposal.centre), self.random
        standard = random.standard_normal(count) * math.sqrt(FREEDOM / random.chisquare(FREEDOM))
        return self.place(self.proposal.restore(standard), random.standard_normal(self.problem.size))

    def log_ratio(self, position: Position | None) -> float:
        """The log of the posterior over the density of `independent` draws."""
        if position is None:
            return -math.inf
        standard = self.proposal.standardise(position.prior.scores)
        proposal = student_log_density(standard @ standard, len(standard), FREEDOM) - self.proposal.log_volume
        return position.density + float(position.noise @ position.noise / 2 - proposal)

    def move_unknowns(self) -> None:
        problem, here, vectors = self.problem, self.position, self._vectors
        # An occasional short step frees a chain from a tail that is stiffer than the Gaussian.
        step = self.step * (self.random.uniform(0.7, 1.2) if self.random.random() < 0.85 else 0.3)
        count = min(math.ceil(self.random.uniform(1.2, 2.4) / step), 60)
        momentum = self.random.standard_normal(problem.size)
        vectors[0], vectors[1], vectors[2] = here.centre, here.noise, momentum
        pattern = problem.pattern
        matrices = pattern.tree, here.factor.panels, pattern.start, pattern.rows, here.prior.precision, problem.linear
        gain = _travel(problem.likelihood.network, *matrices, vectors, self._states, step, count)
        chance = math.exp(min(gain, 0)) if math.isfinite(gain) else 0.0
        if self.random.random() < chance:
            density = here.density + gain + float(vectors[2] @ vectors[2] - momentum @ momentum) / 2
            latent = self._states[0, : problem.size].copy()
            self.position = Position(here.prior, here.factor, here.centre, vectors[1].copy(), latent, density)
        self.step = min(max(self.step * math.exp(self.learning * (chance - 0.8)), 0.01), 1.0)

    def propose(self, stride: float, random: np.random.Generator) -> tuple[Position | None, float]:
        """Other hyperparameters with the same noise, and the chance of accepting them.

        The proposal is autoregressive and preserves the Student. At a stride of 1 it is nearly independent.
        """
        here = self.position
        standard = self.proposal.standardise(here.prior.scores)
        count, squares = len(standard), standard @ standard
        scale = math.sqrt((FREEDOM + squares) / random.chisquare(FREEDOM + count))
        moved = math.sqrt(1 - stride**2) * standard + stride * scale * random.standard_normal(count)
        if not (there := self.place(self.proposal.restore(moved), here.noise)):
            return None, 0.0
        correction = (FREEDOM + count) / 2 * math.log((FREEDOM + moved @ moved) / (FREEDOM + squares))
        return there, math.exp(min(there.density - here.density + correction, 0))

    def move_hyperparameters(self) -> None:
        there, chance = self.propose(min(self.stride * math.exp(self.random.uniform(-1.0, 0.8)), 1.0), self.random)
        if there and self.random.random() < chance:
            self.position = there
        self.stride = min(max(self.stride * math.exp(self.learning * (chance - 0.4)), 0.02), 1.2)

    def adopt(self, linearised: Linearised) -> None:
        """Change the Gaussian but not the unknowns, unless the new one has no factor here."""
        before, self.linearised = self.linearised, linearised
        if position := self.place(self.position.prior.scores, None):
            self.position = position
        else:
            self.linearised = before
