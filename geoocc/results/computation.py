"""The checks of whether the posterior was computed accurately."""

from collections.abc import Iterator

from geoocc.inference.search import DOUBT
from geoocc.results.fit import Fit
from geoocc.results.verdicts import Check, verdict

R_HAT, EFFECTIVE_SIZE = 1.05, 100


def computation_checks(fit: Fit) -> list[Check]:
    return [_convergence(fit), *_approximation(fit)]


def _convergence(fit: Fit) -> Check:
    passed, found, detail = fit.record["converged"], fit.record["diagnostics"], ""
    if fit.record["method"] == "mcmc":
        passed = passed and found["r_hat"] < R_HAT and found["effective_size"] >= EFFECTIVE_SIZE
        detail = (
            f" The worst R-hat is {found['r_hat']:.3f} (it should be under {R_HAT}), and the least effective sample "
            f"size is {found['effective_size']:,.0f} (it should be {EFFECTIVE_SIZE} or more)."
        )
    advice = "Do not rely on these estimates. Remove the terms that the data say least about, or give firmer priors."
    if fit.record["requested_method"] != "mcmc":
        advice += ' Or try method = "mcmc", which keeps sampling for longer.'
    return verdict("convergence", passed, f"The fit {'converged' if passed else 'did not converge'}.{detail}", advice)


def _approximation(fit: Fit) -> Iterator[Check]:
    if fit.record["method"] == "laplace":
        passed = (doubt := fit.record["diagnostics"]["doubt"]) <= DOUBT
        yield verdict(
            "approximation",
            passed,
            f"The data are {'rich enough' if passed else 'too sparse'} for the Laplace approximation: its measure of "
            f"doubt is {doubt:.2f}, and the limit is {DOUBT}.",
            'Intervals may be too narrow. Set method = "mcmc", which is exact but slower.',
        )
