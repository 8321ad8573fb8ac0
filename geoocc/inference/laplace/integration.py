"""The Laplace approximation, integrated over the hyperparameters, with a measurement of its own error.

The work goes in rounds. Each samples the hyperparameters from a surrogate through the points evaluated so far, picks
anchors that stand for that sample, and evaluates the approximation afresh at each anchor. The anchors give the
unknowns' draws. They are also a test that the surrogate has not seen, and their pilot chains test the Gaussians.
If the surrogate is at fault, the next round's has a better base and has learnt from the anchors.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from geoocc import parallel, progress
from geoocc.inference.frame import Frame
from geoocc.inference.laplace.anchors import REPEATS, Anchors, Draws
from geoocc.inference.laplace.approximation import Approximation, approximate
from geoocc.inference.laplace.pilot import Z_95, Pilot, interval_error, latent_errors, pooled, run_pilot, worst
from geoocc.inference.laplace.search import Peak, fit_frame
from geoocc.inference.laplace.surrogate import Correction, NormalBase, QuadraticBase, Surrogate
from geoocc.inference.mode import Singular
from geoocc.inference.problem import DRAWS, Posterior, Problem

# The most by which an end of a 95% interval may be off, in posterior SDs. At the sampler's effective size of 400 such
# an end has a standard error of 0.134, so an approximation within twice that is as accurate as a converged chain.
TOLERANCE = 0.27
NEAR_MISS = 2 * TOLERANCE
BREAKDOWN = Z_95  # an end is off by the interval's whole half-width, so the approximation says nothing
# The largest errors, in SDs, that are corrected as well as measured: of the unknowns, and of the hyperparameters.
_MOST_CORRECTED, _MOST_TILT = 1.0, 3.0
_QUANTILE_ERROR = 2.67  # of a 2.5% quantile, in SDs, times the root of the effective size
_STAGE_SECONDS = 0.25  # nominal; points beyond the fewest that will do are evaluated only while a stage costs less
_MOST_SIMPLICES = 4
_BOUNDARY_SCORE = -2.0  # a sigma at its prior's 2% quantile, where its term has all but vanished
_RIDGE_RADIUS = 3.5  # in SDs at the peak; the skewed upper end of an interval lies about this far out
_NEGLIGIBLE = 12.0  # log density below the peak's, past which a point says nothing of where the mass is
_PAIRS = 64  # of pilot draws in a round, which measure an error to about a quarter of the tolerance
_MOST_ROUNDS = 3
# Nominal seconds for the factors that the unknowns are drawn with: in the first round, and in any later one.
_FIRST_DRAWING, _LATER_DRAWING = 0.1, 1.0
_DRAWING_OVERHEAD = 2e-4  # of each factor, outside compiled code
_QUADRATIC_BASE_SECONDS = 20.0  # the most that a later round spends on the better base

Visit = tuple[Approximation, Pilot]


@dataclass(frozen=True)
class Round:
    """A whole approximate posterior, with its interval errors by their source."""

    problem: Problem
    draws: Draws
    log_evidence: float
    pilots: list[Pilot]
    of_gaussians: dict[str, float]
    of_integration: dict[str, float]

    @property
    def gaussian_error(self) -> float:
        return max(self.of_gaussians.values())

    @property
    def integration_error(self) -> float:
        return max(self.of_integration.values(), default=0.0)

    @property
    def error(self) -> float:
        return max(self.gaussian_error, self.integration_error)

    @property
    def converged(self) -> bool:
        """Whether the integration did. The Gaussians may still be poor."""
        return self.integration_error <= TOLERANCE

    @property
    def broke_down(self) -> bool:
        return not self.converged and self.error > BREAKDOWN

    def posterior(self) -> Posterior:
        draws, values = self.draws, self.problem.natural(self.draws.anchors.sample)
        trace = np.hstack([draws.coefficients.reshape(-1, self.problem.coefficients), np.tile(values, (REPEATS, 1))])
        diagnostics = {"interval_error": self.error, "interval_errors": self.of_gaussians | self.of_integration}
        if self.broke_down:
            return Posterior("laplace", False, draws.latent, values.T, trace[None], diagnostics)
        diagnostics["log_marginal_likelihood"] = float(self.log_evidence)
        return Posterior(
            "laplace", self.converged, draws.latent, values.T, trace[None], diagnostics, pooled(self.pilots)
        )


def best_of(rounds: list[Round]) -> Round:
    """One that converged if any did, and then the one with the least error."""
    return min(rounds, key=lambda one: (max(one.integration_error, TOLERANCE), one.error))


class Integrator:
    """Evaluates the approximation around its peak at once, and gives a first measure of its error as `first_error`."""

    def __init__(self, problem: Problem, peak: Peak, random: np.random.Generator) -> None:
        self.problem, self.peak, self.random, self.frame = problem, peak, random, peak.frame
        self._visits: list[Visit] = []
        self._hard = False  # whether the normal base has failed
        self._extra_pull = np.zeros(problem.size)
        count = len(self.frame.centre)
        self._affordable = int(_STAGE_SECONDS / (4 * problem.pattern.factor_cost + 30 * problem.step_cost))
        simplices = int(np.clip(self._affordable // (count + 1), 1, _MOST_SIMPLICES))
        design = self.frame.restore(_design(count, simplices))
        visits = self._evaluate(np.vstack([design, *self._boundaries(), *self._ridges()]))[: len(design)]
        self.frame = fit_frame(peak.best, [found for found, _ in visits])
        self.first_error = max(latent_errors(problem, [pilot for _, pilot in visits]).values())
        # The pilots' corrections are of first order. Far from the exact posterior they would do more harm than good.
        tilt = np.abs(np.array([pilot.gradient for _, pilot in visits]) @ self.frame.axes).max(initial=0)
        self._correcting = self.first_error < _MOST_CORRECTED and tilt < _MOST_TILT
        if self._correcting:
            self._extra_pull = np.mean([pilot.pull for _, pilot in visits], axis=0)

    def integrate(self, *, patient: bool) -> Round:
        """The first round whose error is within bounds, or else the best.

        A near miss may be the pilots' own noise, so it gets one more round, with more of them. A `patient` caller also
        gets further rounds, on the better base, for as long as the integration has not converged.
        """
        found = [self._round(first=True)]
        while len(found) < _MOST_ROUNDS and found[-1].error > TOLERANCE:
            if found[-1].broke_down and (len(found) > 1 or self.first_error > NEAR_MISS):
                break  # the fault is not the normal base's
            if patient and not found[-1].converged:
                self._hard = True
            elif len(found) > 1 or found[-1].error > NEAR_MISS:
                break
            found.append(self._round(first=False))
        return best_of(found)

    def _evaluate(self, places: np.ndarray, draws: Draws | None = None, pairs: int = _PAIRS) -> list[Visit]:
        """Approximate and run pilots at each row. A place that cannot be factorised gives way to the peak."""
        problem, peak, streams = self.problem, self.peak, self.random.spawn(len(places))

        def visit(index: int) -> Visit:
            found, gaussian = peak.best, peak.gaussian
            with suppress(Singular):
                found, gaussian = approximate(
                    problem,
                    places[index],
                    found.mode,
                    gaussian.factor,
                    missing=peak.missing,
                    extra_pull=self._extra_pull,
                )
            if draws is not None:
                draws.fill(index, gaussian, streams[index])
            return found, run_pilot(found, gaussian, pairs / len(places), streams[index])

        visits = []
        for one in parallel.each(visit, range(len(places)), most=problem.threads_for(problem.pattern)):
            visits.append(one)
            progress.report("Drawing" if draws else "Integrating", len(visits) / len(places))
        self._visits += visits
        return visits

    def _boundaries(self) -> list[np.ndarray]:
        """Scores at which one term vanishes, unless the peak's Gaussian shows that the data rule that out.

        The posterior there is the prior's, however narrow it is at the peak, so it can hold mass that no axis meets.
        """
        problem, gaussian = self.problem, self.peak.gaussian

        def without(index: int) -> np.ndarray | None:
            scores = np.where(np.array(problem.owners) == problem.owners[index], 0.0, self.frame.centre)
            scores[index] = min(_BOUNDARY_SCORE, self.frame.centre[index] - 2 * self.frame.spread[index])
            there = gaussian.under(problem.prior(scores))
            return scores if there and there.log_mass > gaussian.log_mass - _NEGLIGIBLE else None

        found = parallel.each(without, problem.sigmas, most=problem.threads_for(problem.pattern))
        return [scores for scores in found if scores is not None]

    def _ridges(self) -> list[np.ndarray]:
        """Scores far along the ridge on which a sigma grows with its term's range or correlation: its long tail."""
        owners, frame = self.problem.owners, self.frame
        shared = [index for index in self.problem.sigmas if owners.count(owners[index]) > 1]
        return [frame.restore(_RIDGE_RADIUS * frame.axes[index] / frame.spread[index]) for index in shared]

    def _round(self, *, first: bool) -> Round:
        problem, pattern, count = self.problem, self.problem.pattern, len(self.frame.centre)
        if not count:
            draws = Draws(problem, Anchors.of(np.zeros((DRAWS, 0)), 1, self.random), factors_each=1)
            found, pilot = self._evaluate(draws.anchors.scores, draws)[0]
            self._recentre(draws, [pilot])
            return Round(problem, draws, found.value + pilot.value, [pilot], latent_errors(problem, [pilot]), {})

        affordable = QuadraticBase.candidates * pattern.factor_cost <= _QUADRATIC_BASE_SECONDS
        base = QuadraticBase(self.peak.gaussian) if affordable and self._hard else NormalBase(self.frame)
        passed = [one for one in self.peak.path if one.value > self.peak.best.value - _NEGLIGIBLE]
        surrogate = Surrogate(base, self.frame, passed + [found for found, _ in self._visits])
        correction = Correction(self.frame, self._visits).value if self._correcting else _no_correction
        sample = surrogate.sample(correction, DRAWS)

        wanted = int(np.clip(self._affordable, count + 3, 2 * count + 4)) if first else 4 * count + 4
        anchors = Anchors.of(sample.scores, wanted, self.random)
        each = pattern.factor_cost + 4 * pattern.solve_cost + _DRAWING_OVERHEAD
        seconds = _FIRST_DRAWING if first else _LATER_DRAWING
        draws = Draws(problem, anchors, factors_each=int(seconds / each / len(anchors.scores)))
        visits = self._evaluate(anchors.scores, draws, _PAIRS if first else 3 * _PAIRS)

        # The draws came from the surrogate and the old correction. Their own values and all the pilots know better.
        places, place = np.unique(draws.scores, axis=0, return_inverse=True)
        missed = _values_at_draws(draws, visits) - surrogate.value(places)[place]
        improvement = (Correction(self.frame, self._visits).value(places) - correction(places))[place]
        self.frame, pilots = Frame.of_sample(sample.scores), [pilot for _, pilot in visits]
        of_integration = {
            "surrogate": _reweighting_error(draws.scores, missed, self.frame),
            "resampling": worst(_QUANTILE_ERROR / np.sqrt([sample.effective_size])),
            "anchors": draws.finish(),
        }
        self._recentre(draws, pilots)
        of_gaussians = latent_errors(problem, pilots)
        of_gaussians["hyperparameters"] = _reweighting_error(draws.scores, missed + improvement, self.frame)
        log_evidence = sample.log_evidence + float(np.median(missed + improvement))
        return Round(problem, draws, log_evidence, pilots, of_gaussians, of_integration)

    def _recentre(self, draws: Draws, pilots: list[Pilot]) -> None:
        """The means were corrected by earlier pilots, and these are at least as many, so they get half a say."""
        if not self._correcting:
            return
        exact, twins = pooled(pilots)
        shift = (exact - twins).mean(axis=1) / 2
        draws.move(shift)
        for pilot in pilots:
            pilot.twins[:] += shift[:, None]
        self._extra_pull = self._extra_pull + np.mean([pilot.pull for pilot in pilots], axis=0) / 2


def _no_correction(scores: np.ndarray) -> np.ndarray:
    return np.zeros(len(scores))


def _design(count: int, simplices: int) -> np.ndarray:
    """Standardised points on the corners of regular simplices: one, its mirror image, and then a wider, turned pair.

    With their gradients, the corners of a single simplex already fix a normal distribution.
    """
    if not count:
        return np.zeros((1, 0))
    corners = helmert(count + 1).T * math.sqrt((count + 1) / count)
    corners *= max(math.sqrt(count), 1.6)  # where a normal distribution's mass lies, but no nearer than its shoulder
    turned = 1.5 * corners @ np.linalg.qr(np.vander(np.linspace(-1, 1, count), increasing=True))[0]
    return np.vstack([corners, -corners, turned, -turned][:simplices])


def _values_at_draws(draws: Draws, visits: list[Visit]) -> np.ndarray:
    """An anchor's value is carried to the places near it by its Gaussian's mass, with the gradient put right."""
    owner = draws.anchors.owner
    tilts = np.array([found.gradient - found.gaussian_gradient for found, _ in visits])[owner]
    values = np.array([found.value for found, _ in visits])[owner]
    return values + draws.log_mass + (tilts * (draws.scores - draws.anchors.scores[owner])).sum(axis=1)


def _reweighting_error(scores: np.ndarray, log_weights: np.ndarray, frame: Frame) -> float:
    """The most that the weights move an end of a hyperparameter's interval."""
    weights, standard = softmax(log_weights), (scores - frame.centre) / frame.spread
    mean = weights @ standard
    spread = np.sqrt(weights @ (standard - mean) ** 2) + 1e-9
    return worst(interval_error(mean - standard.mean(axis=0), np.log(spread / (standard.std(axis=0) + 1e-9))))
