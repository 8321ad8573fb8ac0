"""A problem with one grouped effect, and its posterior by quadrature."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

from geoocc.inference.histories import Histories
from geoocc.inference.priors import Constant, Hyperparameter, Scaled
from geoocc.inference.problem import Problem

SIGMA = Hyperparameter.penalised("sigma", 1, 0.3)


def grouped(groups, each, seed=3, effects=True, sigma=1.2):
    """Sites with four tries each, an intercept for each part, and an occupancy effect for each group."""
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), each)
    present = random.random(len(group)) < expit(random.normal(0, sigma, groups))[group]
    seen, ones = random.binomial(4, 0.4 * present), np.ones((len(group), 1))
    members = np.eye(groups)[group][:, : groups * effects]
    state, detection = (
        sp.csr_array(np.hstack(row)) for row in ([ones, 0 * ones, members], [0 * ones, ones, 0 * members])
    )
    histories = Histories(0 * group, state, state, detection, np.arange(len(group)), seen, np.full(len(group), 4))
    blocks = [Constant(sp.eye_array(2), 0.0)] + [Scaled(sp.eye_array(groups), SIGMA)] * effects
    return Problem(histories, blocks), seen.reshape(groups, each)


def quadrature(seen, effects=True, sigma_step=0.2):
    """The log evidence, and the mean and SD of both intercepts and of sigma."""
    a, b = np.linspace(-4, 4, 41), np.linspace(-2, 1.2, 65)
    sigma = (np.arange(30) + 0.5) * sigma_step if effects else np.zeros(1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    psi, p = expit(a[:, None, None] + sigma[:, None] * nodes), expit(b)
    total = norm.logpdf(a)[:, None, None] + np.log(0.2 * 0.05) + norm.logpdf(b) + 0 * sigma[:, None]
    if effects:
        total += (np.log(SIGMA.rate * sigma_step) - SIGMA.rate * sigma)[:, None]
    for row in seen:
        hits = row[row > 0]
        blank = (1 - psi[..., None] * (1 - (1 - p) ** 4)) ** (row == 0).sum()
        total += np.log(np.einsum("asn,asnb->asb", psi ** len(hits) * weights / weights.sum(), blank))
        total += hits.sum() * np.log(p) + (4 - hits).sum() * np.log(1 - p) + np.log([1, 4, 6, 4, 1])[hits].sum()
    weight, moments = softmax(total), []
    for values in (a[:, None, None], b, sigma[:, None])[: 2 + effects]:
        mean = (weight * values).sum()
        moments.append((mean, np.sqrt((weight * (values - mean) ** 2).sum())))
    return logsumexp(total), *np.array(moments).T
