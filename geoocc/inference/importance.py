"""Exact draws for models with few unknowns and no hyperparameters, by Pareto-smoothed importance resampling."""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from geoocc import parallel
from geoocc.inference.frame import student_log_density
from geoocc.inference.laplace.search import Peak
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.weights import effective_size, pareto_smooth, resample


def reweigh(problem: Problem, peak: Peak, random: np.random.Generator) -> Posterior | None:
    """Draws from a Student proposal that is refitted until the weights are safe, or None if they never are."""
    size, prior = problem.size, problem.prior(np.zeros(0))
    precision = problem.pattern.matrix(prior.precision).toarray()
    centre, root = peak.best.mean, peak.gaussian.factor.backward(np.eye(size))
    count = 2 * int(np.clip(0.05 / problem.step_cost, DRAWS, 4 * DRAWS))
    for freedom in (10.0 + size, 7.0, 5.0, 5.0):
        half = random.standard_normal((count // 2, size)) * np.sqrt(
            freedom / random.chisquare(freedom, (count // 2, 1))
        )
        noise = np.vstack([half, -half])
        draws = centre + noise @ root.T
        values = np.concatenate(list(parallel.each(problem.likelihood.values, np.array_split(draws, 8))))
        values += prior.constant + draws @ problem.linear - (draws @ precision * draws).sum(axis=1) / 2
        proposal = student_log_density((noise**2).sum(axis=1), size, freedom) + size / 2 * math.log(2 * math.pi)
        log_weights, shape = pareto_smooth(values - proposal + np.linalg.slogdet(root)[1])
        effective = effective_size(log_weights)
        if shape < 0.55 and effective > 1.2 * DRAWS:
            break
        if effective < 3 * size:
            return None
        weights = softmax(log_weights)
        centre = weights @ draws
        root = np.linalg.cholesky((draws - centre).T * weights @ (draws - centre) + 0.02 * root @ root.T)
        count = max(count, min(int(2 * DRAWS * count / effective) // 2 * 2, 40 * DRAWS))
    else:
        return None
    diagnostics = {
        "log_marginal_likelihood": float(logsumexp(log_weights) - math.log(count)),
        "pareto_k": shape,
        "effective_size": effective,
    }
    latent = draws[random.permutation(resample(log_weights, DRAWS))].T.astype(np.float32, order="C")
    trace = draws[random.permutation(resample(log_weights, 8 * DRAWS))][None]
    return Posterior("importance", True, latent, np.zeros((0, DRAWS)), trace, diagnostics)
