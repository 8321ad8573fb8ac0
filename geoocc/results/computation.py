"""The checks of whether the posterior was computed accurately."""

from geoocc.inference.laplace.integration import TOLERANCE
from geoocc.inference.mcmc.sampler import LEAST_EFFECTIVE_SIZE, WORST_R_HAT
from geoocc.inference.problem import Posterior
from geoocc.results.verdicts import Check, verdict

_SOURCES = {
    "coefficients": "a coefficient",
    "cliffs": "a coefficient",
    "logits": "a typical site's or visit's probability",
    "mean probabilities": "a probability's mean over the surveys",
    "hyperparameters": "a range, sigma or correlation",
    "surrogate": "a range, sigma or correlation",
    "resampling": "a range, sigma or correlation",
    "anchors": "a coefficient",
}


def computation_checks(posterior: Posterior) -> list[Check]:
    if posterior.method == "laplace":
        return [_convergence(posterior), _approximation(posterior)]
    return [_convergence(posterior)]


def _convergence(posterior: Posterior) -> Check:
    found = posterior.diagnostics
    message = "The fit converged." if posterior.converged else "The fit did not converge."
    advice = "Do not rely on these estimates. Remove the terms that the data say least about, or give firmer priors."
    if posterior.method == "mcmc":
        message += (
            f" The worst R-hat is {found['r_hat']:.3f} (it should be under {WORST_R_HAT}), and the least effective "
            f"sample size is {found['effective_size']:,.0f} (it should be {LEAST_EFFECTIVE_SIZE} or more)."
        )
    elif posterior.method == "laplace":
        advice = 'Do not rely on these estimates. Set method = "auto" or "mcmc", which sample the exact posterior.'
    return verdict("convergence", posterior.converged, message, advice)


def _approximation(posterior: Posterior) -> Check:
    source, error = max(posterior.diagnostics["interval_errors"].items(), key=lambda item: item[1])
    return verdict(
        "approximation",
        error <= TOLERANCE,
        f"The Laplace approximation's largest measured error moves an end of the 95% interval of {_SOURCES[source]} "
        f"by {error:.2f} SD. The limit is {TOLERANCE}.",
        'Intervals may be too narrow or off centre. Set method = "mcmc", which is exact but slower.',
    )
