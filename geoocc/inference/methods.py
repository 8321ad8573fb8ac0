"""The methods of fitting, and the rule by which `auto` chooses among them."""

from dataclasses import replace

import numpy as np

from geoocc.errors import GeooccError
from geoocc.inference.importance import reweigh
from geoocc.inference.integration import integrate
from geoocc.inference.laplace import Singular, find_mode
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.sampler import iteration_cost, sample
from geoocc.inference.search import DOUBT, explore, find_peak
from geoocc.inference.weights import stratified_noise

METHODS = ("auto", "laplace", "mcmc", "ml")
FEW_UNKNOWNS = 60
EXACT_RUN = 100  # under ml with few coefficients, each run of this many draws has the exact mean and covariance
# Nominal seconds of one core, counted from operations and never from the clock.
_CHEAP, _SOON, _AFFORDABLE, _PATIENT = 4.0, 16.0, 600.0, 3600.0
_USUAL_ITERATIONS = 2000


def solve(problem: Problem, method: str, seed: int) -> Posterior:
    """Draw from the posterior. Its `diagnostics["reason"]` says why that method ran."""
    random = np.random.default_rng(seed)
    try:
        if method == "ml":
            return _because(_maximise(problem, random), "it was asked for")
        peak = find_peak(problem)
        few = not problem.hyperparameters and problem.size <= FEW_UNKNOWNS
        if method == "auto" and few and (exact := reweigh(problem, peak, random)):
            return _because(exact, "the unknowns are few")
        star, cost = explore(problem, peak, random), _USUAL_ITERATIONS * iteration_cost(problem)
        exactly, reason = _choose(star.doubt, cost) if method == "auto" else (method == "mcmc", "it was asked for")
        if not exactly:
            return _because(integrate(problem, peak, star, random), reason)
        soon, latest = (_SOON, max(120.0, 2 * cost)) if method == "auto" else (_PATIENT, _PATIENT)
        return _because(sample(problem, star, random, soon=soon, latest=latest), reason)
    except Singular:
        raise GeooccError(
            "The model's precision matrix is singular to machine accuracy. Look for a prior that is extreme for the "
            "data, such as a range in the wrong units, or a `by=` covariate with huge values that needs scale()."
        ) from None


def _because(posterior: Posterior, reason: str) -> Posterior:
    return replace(posterior, diagnostics=posterior.diagnostics | {"reason": reason})


def _choose(doubt: float, cost: float) -> tuple[bool, str]:
    """Whether to sample, and why."""
    if doubt <= DOUBT:
        return (True, "the model is small") if cost <= _CHEAP else (False, "the data are rich enough for it")
    if cost <= _AFFORDABLE:
        return True, "the Laplace approximation was in doubt"
    return False, "the model is too large to sample by default"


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
