"""What the draws say of each surveyed site-season, and the information criteria, with the true state summed out."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

from geoocc import parallel, progress
from geoocc.inference.histories import Histories, distinct_rows, softplus_and_sigmoid
from geoocc.inference.methods import EXACT_RUN
from geoocc.model.design import Design

_PILOT_PAIRS = 32
_BATCH_VALUES = 400_000  # of one array, so that a batch of draws stays in the processor's cache


def batches(rows: int, draws: int) -> list[slice]:
    """Even runs of draws, sized for arrays with this many rows."""
    size = int(np.clip(_BATCH_VALUES // (2 * rows), 4, 50)) * 2
    return [slice(start, min(start + size, draws)) for start in range(0, draws, size)]


@dataclass(frozen=True)
class PilotCorrection:
    """What an approximation misses of each cell's scores, from exact draws and the approximate ones paired with them.

    Without it WAIC differs by tens between methods, even where their intervals agree.
    """

    log_likelihood: np.ndarray
    penalty: np.ndarray
    waic: np.ndarray
    waic_error: float  # the standard error of the total

    @classmethod
    def of(cls, histories: Histories, exact: np.ndarray, twins: np.ndarray) -> "PilotCorrection":
        def log_likelihood(latent: np.ndarray) -> np.ndarray:
            runs = batches(len(histories.step), min(latent.shape[1], _PILOT_PAIRS))
            chosen = latent[:, np.linspace(0, latent.shape[1] - 1, runs[-1].stop).astype(int)]
            return np.hstack([histories.states(chosen[:, run]).log_likelihood.astype(np.float32) for run in runs])

        def shares(values: np.ndarray) -> np.ndarray:
            """Each draw's first-order share in each cell's mean, variance and log mean likelihood."""
            mean, ratio = values.mean(axis=1, keepdims=True), np.exp(values - values.max(axis=1, keepdims=True))
            level = ratio.mean(axis=1, keepdims=True)
            log_mean = values.max(axis=1, keepdims=True) + np.log(level) + ratio / level - 1
            return np.array([values, (values - mean) ** 2, log_mean])

        ours, theirs = parallel.each(lambda latent: shares(log_likelihood(latent)), (exact, twins))
        mean, penalty, log_mean = ours - theirs
        waic = -2 * (log_mean - penalty)
        # Half of the draws mirror the others, so only half are independent.
        error = waic.sum(axis=0, dtype=float).std() / math.sqrt(waic.shape[1] / 2)
        mean, penalty, waic = (one.mean(axis=1, dtype=float) for one in (mean, penalty, waic))
        return cls(mean, penalty, waic, float(error))


def score_cells(
    design: Design, draws: np.ndarray, correction: PilotCorrection | None = None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row per surveyed site-season, and WAIC and DIC.

    In a chain, a site-season's likelihood is conditional on the site's earlier seasons, so the terms add up to the
    whole, and static and dynamic models are scored on the same units.
    """
    histories, cells, total = design.histories, design.cells, draws.shape[1]
    centre = histories.states(draws.mean(axis=1, dtype=float)[:, None])
    if design.flat and 4 * len(draws) < EXACT_RUN and len(cells.site) > 2000:
        total = EXACT_RUN  # with so much data psi is nearly linear in the coefficients
    # The record's likelihood costs several times what psi does, and its errors average out over a large survey.
    scored = int(min(max(2e6 / (histories.pooled[0].shape[0] + len(cells.site)), 240), total))
    runs = batches(len(histories.step), total)
    scored = min(run.stop for run in runs if run.stop >= scored)

    def sums(run: slice) -> np.ndarray:
        latent, out = draws[:, run].astype(float), np.zeros((6, len(histories.step)))
        if run.start < scored:
            psi, occupied, log_likelihood = histories.states(latent)
            excess = log_likelihood - centre.log_likelihood
            out[2], out[3], out[4] = occupied.sum(axis=1), excess.sum(axis=1), np.einsum("ij,ij->i", excess, excess)
            out[5] = np.exp(np.minimum(excess, 600)).sum(axis=1)
        else:
            psi = histories.forecast(latent)[0]
        out[0], out[1] = psi.sum(axis=1), np.einsum("ij,ij->i", psi, psi)
        return out

    totals = np.zeros((6, len(histories.step)))
    for run, found in zip(runs, parallel.each(sums, runs), strict=True):
        totals += found
        progress.report("Scoring", run.stop / total)
    psi, square, occupied, excess, excess_square, ratio = (totals.T / ([total] * 2 + [scored] * 4))[cells.surveyed].T
    at_mean, penalty = centre.log_likelihood[cells.surveyed, 0], (excess_square - excess**2) * scored / (scored - 1)
    pointwise = -2 * (at_mean + np.log(ratio) - penalty)
    if correction is not None:
        excess += correction.log_likelihood[cells.surveyed]
        penalty += correction.penalty[cells.surveyed]
        pointwise += correction.waic[cells.surveyed]
    counts = {"detections": histories.detections, "trials": histories.trials}
    table = {
        "site": cells.site[cells.surveyed],
        "season": cells.season[cells.surveyed],
        **{
            name: np.bincount(histories.cell, one, len(cells.site))[cells.surveyed].astype(int)
            for name, one in counts.items()
        },
        "psi": psi,
        "psi_sd": np.sqrt((square - psi**2).clip(0)),
        "occupied": occupied,
        "waic": pointwise,
    }
    scores = {
        "waic": pointwise.sum(),
        "waic_parameters": penalty.sum(),
        "dic": -2 * at_mean.sum() - 4 * excess.sum(),
        "dic_parameters": -2 * excess.sum(),
    }
    return pd.DataFrame(table), {name: float(score) for name, score in scores.items()}


def steady_state(gain: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """Equilibrium occupancy, from the probabilities of colonisation and of persistence."""
    return gain / np.maximum(gain + (1 - stay), 1e-30)


def equilibrium(design: Design, draws: np.ndarray) -> dict[str, dict[str, float]]:
    """Equilibrium occupancy averaged over the sites' transitions, and with every covariate and effect at zero."""
    histories, parts = design.histories, design.model.parts
    later = np.flatnonzero(histories.step > 0)
    # Where covariates do not change, a site's transitions are all alike, and are computed once.
    first, kind = distinct_rows(sp.hstack([histories.from_empty[later], histories.from_occupied[later]], format="csr"))
    designs, shares = (histories.from_empty[later[first]], histories.from_occupied[later[first]]), np.bincount(kind)

    def average(run: slice) -> np.ndarray:
        return shares @ steady_state(*(softplus_and_sigmoid(rows @ draws[:, run])[1] for rows in designs)) / len(later)

    def coefficient(part: str, name: str | None) -> np.ndarray:
        names, start = parts[part].coefficient_names, parts[part].start
        return np.array([one == name for one in names]) @ parts[part].transform @ draws[start : start + len(names)]

    if design.model.kind == "dynamic":
        gain, stay = coefficient("colonisation", "Intercept"), -coefficient("extinction", "Intercept")
    else:
        gain = coefficient("occupancy", "Intercept")
        stay = gain + coefficient("occupancy", parts["occupancy"].autologistic)
    samples = {
        "over_sites": np.concatenate(list(parallel.each(average, batches(len(first), draws.shape[1])))),
        "at_zero_covariates": steady_state(expit(gain), expit(stay)),
    }
    return {name: {key: float(value) for key, value in statistics(one).items()} for name, one in samples.items()}


def statistics(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, SD and 95% interval along the last axis."""
    lower, median, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=-1)
    return {"mean": draws.mean(axis=-1), "sd": draws.std(axis=-1), "lower": lower, "median": median, "upper": upper}
