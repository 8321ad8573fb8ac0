"""The quadratic that stands in for the likelihood in the sampler, learnt from the chains' own draws.

It has the likelihood's mean curvature and mean gradient over those draws. The curvature at a mode can be nearly
singular, as when a site with no detection may be either empty or badly observed. Its mean over draws is steady.
"""

import math
from dataclasses import dataclass

import numpy as np

from geoocc.inference.gaussian import Gaussian
from geoocc.inference.mcmc.coordinates import Coordinates
from geoocc.inference.mode import Singular
from geoocc.inference.problem import Prior, Problem

# Shares of the missing information to take off the complete-data information. With none it is never indefinite.
_MISSING_SHARES = (1.0, 0.85, 0.7, 0.5, 0.0)
# A share is safe if the precision stays positive with this much of the prior's, which is every sigma doubled.
_PRIOR_MARGIN = 0.25


class Moments:
    """Running sums over draws of what a quadratic is learnt from."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.count = problem, 0
        self.complete, self.observed = np.zeros((2, len(problem.pattern.rows)))
        self.latent, self.gradient = np.zeros((2, problem.size))

    def add(self, latent: np.ndarray) -> None:
        point = self.problem.likelihood.at(latent)
        self.complete += point.information(self.problem.pattern, missing=0.0)
        self.observed += point.information(self.problem.pattern)
        self.latent += latent
        self.gradient += point.gradient
        self.count += 1


@dataclass(frozen=True)
class Quadratic:
    """Pairs of information, in the sampler's coordinates, and pull. The second serves where the first is indefinite."""

    coordinates: Coordinates
    choices: list[tuple[np.ndarray, np.ndarray]]

    def gaussian(self, prior: Prior) -> Gaussian | None:
        """The Gaussian at these hyperparameters, or None if even their prior cannot be factorised."""
        if not math.isfinite(prior.constant):
            return None
        coordinates = self.coordinates
        precision, rotation = coordinates.precision(prior), coordinates.rotation(prior)
        for information, pull in self.choices:
            if factor := coordinates.pattern.factorise(precision + information):
                rotated = rotation.apply(pull, inverse=True)
                centre = factor.forward(rotated)
                return Gaussian(coordinates.problem, prior, factor, information, rotated, centre, rotation)
        return None


def learn(coordinates: Coordinates, moments: list[Moments], prior: Prior, most_missing: float = 1.0) -> Quadratic:
    """Pool the chains' moments. `prior` is at a typical value of the hyperparameters."""
    problem, pattern = coordinates.problem, coordinates.problem.pattern
    count = sum(one.count for one in moments)
    complete = np.sum([one.complete for one in moments], axis=0) / count
    observed = np.sum([one.observed for one in moments], axis=0) / count
    latent = np.sum([one.latent for one in moments], axis=0) / count
    gradient = np.sum([one.gradient for one in moments], axis=0) / count + problem.linear
    rotation = coordinates.rotation(prior)

    def with_pull(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        restoring = coordinates.pattern.multiply(information, rotation.apply(latent, inverse=True))
        return information, gradient + rotation.apply(restoring)

    for share in _MISSING_SHARES:
        information = complete + share * (observed - complete)
        if share <= most_missing and pattern.factorise(_PRIOR_MARGIN * prior.precision + information):
            return Quadratic(
                coordinates,
                [with_pull(coordinates.convert(information, prior)), with_pull(coordinates.steady(complete, prior))],
            )
    raise Singular
