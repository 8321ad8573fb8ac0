"""The methods of fitting, and the rule by which `auto` chooses among them."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from geoocc.errors import GeooccError
from geoocc.inference.importance import reweigh
from geoocc.inference.integration import Peak, find_peak, integrate
from geoocc.inference.laplace import Singular, find_mode
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.sampler import iteration_cost, sample

METHODS = ("auto", "laplace", "mcmc", "ml")
DOUBT = 0.5  # logit variance above which the approximation is not trusted
FEW_UNKNOWNS = 60
# Nominal seconds of one core, counted from operations and never from the clock.
_CHEAP, _AFFORDABLE, _PATIENT = 3.0, 120.0, 3600.0
_USUAL_ITERATIONS = 2000


def solve(problem: Problem, method: str, seed: int) -> Posterior:
    """Draw from the posterior. Its `diagnostics["reason"]` says why that method ran."""
    random = np.random.default_rng(seed)
    try:
        if method == "ml":
            return _because(_maximise(problem, random), "it was asked for")
        peak = find_peak(problem)
        if method == "auto":
            return _choose(problem, peak, random)
        asked = sample(problem, peak, random, _PATIENT) if method == "mcmc" else integrate(problem, peak, random)
        return _because(asked, "it was asked for")
    except Singular:
        raise GeooccError(
            "The model's precision matrix is singular to machine accuracy. Look for a prior that is extreme for the "
            "data, such as a range in the wrong units, or a `by=` covariate with huge values that needs scale()."
        ) from None


def _because(posterior: Posterior, reason: str) -> Posterior:
    return replace(posterior, diagnostics=posterior.diagnostics | {"reason": reason})


def _choose(problem: Problem, peak: Peak, random: np.random.Generator) -> Posterior:
    if not problem.hyperparameters and problem.size <= FEW_UNKNOWNS and (exact := reweigh(problem, peak, random)):
        return _because(exact, "the unknowns are few")
    cost = _USUAL_ITERATIONS * iteration_cost(problem)
    doubtful = peak.best.doubt > DOUBT or not peak.converged
    if doubtful and cost <= _AFFORDABLE:
        return _because(sample(problem, peak, random, 2 * _AFFORDABLE), "the Laplace approximation was in doubt")
    if cost <= _CHEAP:
        return _because(sample(problem, peak, random, _AFFORDABLE), "the model is small")
    reason = "the model is too large to sample by default" if doubtful else "the data are rich enough for it"
    return _because(integrate(problem, peak, random), reason)


def _maximise(problem: Problem, random: np.random.Generator) -> Posterior:
    """Maximum likelihood, with draws from the estimate's asymptotic normal. Chains can have several maxima."""
    prior, size = problem.prior(np.zeros(0)), problem.size
    extra = 3 if len(problem.histories.steps) > 1 else 0
    starts = [np.zeros(size), *random.normal(0, 0.7, (extra, size))]
    modes = [find_mode(problem, prior, start, tolerance=1e-10) for start in starts]
    mode = max(modes, key=lambda one: round(one.value, 6))
    estimate, root = mode.point.latent + mode.step, mode.factor.backward(np.eye(size))
    noise = random.permuted(np.tile(ndtri((np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2)), (size, 1)), axis=1)
    latent = estimate[:, None] + root @ np.stack([noise, -noise], axis=2).reshape(size, DRAWS)
    diagnostics = {
        "log_likelihood": mode.point.value,
        "aic": 2 * (size - mode.point.value),
        "estimate": estimate.tolist(),
        "covariance": (root @ root.T).tolist(),
    }
    return Posterior("ml", mode.converged, latent.astype(np.float32), np.zeros((0, DRAWS)), latent.T[None], diagnostics)
