"""The pass-or-fail list that follows every fit."""

from geoocc.model.design import Design
from geoocc.results.fit import Fit


def run_checks(design: Design, fit: Fit) -> None:
    """Fill `fit.record["checks"]`."""
    passed = fit.record["converged"]
    message, advice = ("The fit converged.", "") if passed else ("The fit did not converge.", "Simplify the model.")
    fit.record["checks"].append({"name": "convergence", "passed": passed, "message": message, "advice": advice})
