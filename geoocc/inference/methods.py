"""The methods of fitting, and the rule by which `auto` chooses among them."""

from dataclasses import replace

import numpy as np

from geoocc import limits, progress
from geoocc.errors import GeooccError
from geoocc.inference.importance import reweigh
from geoocc.inference.laplace.integration import NEAR_MISS, TOLERANCE, Integrator, best_of
from geoocc.inference.laplace.search import STEADY_SHARE, Peak, find_peak
from geoocc.inference.mcmc.coordinates import Coordinates, choose_coordinates
from geoocc.inference.mcmc.sampler import expected_cost, sample
from geoocc.inference.mode import Singular, find_mode
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.weights import stratified_noise

METHODS = ("auto", "laplace", "mcmc", "ml")
FEW_UNKNOWNS = 60
EXACT_RUN = 100  # under ml with few coefficients, each run of this many draws has the exact mean and covariance
CHEAP_SECONDS = 4.0  # nominal; where sampling costs no more, nobody would notice what an approximation saved
_DEAR_SECONDS = 600.0  # nominal; where sampling costs less, `auto` prefers it to further rounds of integration


def solve(problem: Problem, method: str, seed: int) -> Posterior:
    """Draw from the posterior. Its `diagnostics["reason"]` says why that method ran."""
    random = np.random.default_rng(seed)
    try:
        if method == "ml":
            return _because(_maximise(problem, random), "it was asked for")
        peak = find_peak(problem)
        if method == "auto":
            return _choose(problem, peak, random)
        if method == "laplace":
            return _approximate(problem, peak, random)
        return _because(sample(choose_coordinates(problem), peak.frame, peak.best.mode, random), "it was asked for")
    except Singular:
        raise GeooccError(
            "The model's precision matrix is singular to machine accuracy. Look for a prior that is extreme for the "
            "data, such as a range in the wrong units, or a `by=` covariate with huge values that needs scale()."
        ) from None


def _because(posterior: Posterior, reason: str) -> Posterior:
    return replace(posterior, diagnostics=posterior.diagnostics | {"reason": reason})


def _choose(problem: Problem, peak: Peak, random: np.random.Generator) -> Posterior:
    """The quickest method whose own measure of its error is within bounds."""
    few = not problem.hyperparameters and problem.size <= FEW_UNKNOWNS
    if few and (exact := reweigh(problem, peak, random)):
        return _because(exact, "the unknowns are few")
    reason = "the model is small"
    if (usual := expected_cost(Coordinates(problem))) > CHEAP_SECONDS:
        integrator = Integrator(problem, peak, random)
        # The first points are off centre and their means uncorrected, so only a plain failure there counts.
        if (error := integrator.first_error) <= 3 * TOLERANCE:
            found = integrator.integrate(patient=usual > _DEAR_SECONDS and error <= NEAR_MISS)
            if (error := found.error) <= TOLERANCE:
                return _because(found.posterior(), "its measured error was small")
        reason = f"the Laplace approximation's measured error was {error:.2g} SD, over the limit of {TOLERANCE}"
    coordinates = choose_coordinates(problem)
    if (cost := expected_cost(coordinates)) > limits.SAMPLING_SECONDS:
        raise GeooccError(
            f"This model needs exact sampling, because {reason}. That would take about {progress.duration(cost)} on "
            f"one core, and the limit for the default method is {progress.duration(limits.SAMPLING_SECONDS)}. Use a "
            'coarser mesh (a longer max_edge) or fewer terms; or set method = "mcmc" to sample anyway; or set '
            'method = "laplace" to take the approximation, with its failed check.'
        )
    return _because(_sample_within_budget(coordinates, peak, random), reason)


def _approximate(problem: Problem, peak: Peak, random: np.random.Generator) -> Posterior:
    """The Laplace approximation, however poor, unless it gives no usable posterior at all and sampling can."""
    integrator = Integrator(problem, peak, random)
    rounds = [integrator.integrate(patient=True)] if integrator.first_error <= NEAR_MISS else []
    if not rounds or rounds[0].error > NEAR_MISS:
        peak = find_peak(problem, STEADY_SHARE)
        rounds.append(Integrator(problem, peak, random).integrate(patient=True))
    found = best_of(rounds)
    if found.broke_down:
        coordinates = choose_coordinates(problem)
        if expected_cost(coordinates) <= limits.SAMPLING_SECONDS:
            reason = f"the Laplace approximation broke down, with a measured error of {found.error:.2g} SD"
            return _because(_sample_within_budget(coordinates, peak, random), reason)
    return _because(found.posterior(), "it was asked for")


def _sample_within_budget(coordinates: Coordinates, peak: Peak, random: np.random.Generator) -> Posterior:
    """Chains that mix more slowly than expected get twice the budget before they are stopped."""
    return sample(coordinates, peak.frame, peak.best.mode, random, budget=2 * limits.SAMPLING_SECONDS)


def _maximise(problem: Problem, random: np.random.Generator) -> Posterior:
    """Maximum likelihood, with draws from the estimate's asymptotic normal. Chains can have several maxima."""
    prior, size = problem.prior(np.zeros(0)), problem.size
    extra = 3 if len(problem.histories.steps) > 1 else 0
    starts = [np.zeros(size), *random.normal(0, 0.7, (extra, size))]
    modes = [find_mode(problem, prior, start, tolerance=1e-10) for start in starts]
    mode = max(modes, key=lambda one: round(one.value, 6))
    estimate, root = mode.point.latent + mode.step, mode.factor.backward(np.eye(size))
    runs = np.split(stratified_noise(size, DRAWS // 2, random), DRAWS // EXACT_RUN, axis=1)
    if 2 * size < EXACT_RUN // 2:
        runs = [np.linalg.solve(np.linalg.cholesky(run @ run.T / run.shape[1]), run) for run in runs]
    noise = np.hstack(runs)
    latent = estimate[:, None] + root @ np.stack([noise, -noise], axis=2).reshape(size, DRAWS)
    diagnostics = {
        "log_likelihood": mode.point.value,
        "aic": 2 * (size - mode.point.value),
        "estimate": estimate.tolist(),
        "covariance": (root @ root.T).tolist(),
    }
    return Posterior("ml", mode.converged, latent.astype(np.float32), np.zeros((0, DRAWS)), latent.T[None], diagnostics)
