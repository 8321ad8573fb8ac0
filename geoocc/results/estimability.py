"""Which estimates the data leave to the prior, and which they cannot bound at all."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag

from geoocc.inference.mode import Singular, find_mode
from geoocc.inference.priors import Hyperparameter
from geoocc.model.blocks import hyperparameter
from geoocc.model.design import Design
from geoocc.model.fixed import sequence
from geoocc.model.model import Part
from geoocc.model.outliers import tamed
from geoocc.model.terms import Grouped
from geoocc.results.fit import Fit

_UNINFORMED = 0.8  # posterior SD over prior SD
_PULLED = 2.0  # posterior SDs between an estimate and where the data alone would put it
_SLIGHT = 0.3  # a term's SD in logits, under which it hardly changes a map
_WEAK = 0.7  # the same, under which no survey could tell its range or correlation
_BOUNDED = 0.15  # posterior SD over prior SD; a coefficient that only its prior holds back keeps more than this
_UNBOUNDED = 10.0  # standard error, in logits per SD of a column without its outliers
_PINNED = 7.0  # logits


def prior_scores(prior: Hyperparameter, values: np.ndarray) -> np.ndarray:
    """A hyperparameter's values on the scale where its prior is standard normal."""
    grid = np.linspace(-8, 8, 321)
    return np.interp(values, [prior.transform(score)[0] for score in grid.tolist()], grid)


def led_by_prior(design: Design, fit: Fit) -> tuple[list[str], list[str]]:
    """The estimates that the data hardly narrow, and those that their prior holds away from the data."""
    # The rows of the beliefs take each part's columns in the order in which they are made orthonormal.
    names = [
        f"{part.name} {part.coefficient_names[index]}"
        for part in design.model.parts.values()
        for index in [*sequence(part.fixed)[0], *[-1] * bool(part.autologistic)]
    ]
    scores = dict(zip(names, _standardised(design, fit), strict=True))
    uninformed, pulled = [], []
    for part, term in design.model.terms:
        # One presence or absence for each effect says nothing of their spread, however narrow an approximation is.
        if isinstance(term, Grouped) and part.name != "detection" and not term.by and term.size >= len(fit.cells):
            uninformed.append(f"{part.name} {term.name} sigma")
            continue
        values = {
            one.parameter: fit.hyperparameters[term.first_hyperparameter + row] for row, one in enumerate(term.priors)
        }
        size = np.median(values["sigma"])
        if term.by:
            weights = _predictor(design, part, slice(term.start, term.start + term.size), 1.0)
            size *= math.sqrt(np.mean(tamed(weights) ** 2))
        for statement in term.priors:
            own = prior_scores(hyperparameter(statement), values[statement.parameter])
            if statement.parameter == "sigma":
                matters = own.mean() > (-0.3 if size > _SLIGHT else 2)  # falling towards zero is an answer
            else:
                matters = statement.parameter != "mix" and size > _WEAK
            if matters:
                scores[f"{part.name} {term.name} {statement.parameter}"] = own
    for name, own in scores.items():
        mean, spread = abs(own.mean()), own.std()
        if mean > 1.5 and mean * spread > _PULLED * (1 - spread**2) and (spread < _UNINFORMED or mean > 2):
            pulled.append(name)
        elif spread > _UNINFORMED and mean < 1:
            uninformed.append(name)
    return uninformed, pulled


def _standardised(design: Design, fit: Fit) -> np.ndarray:
    """Draws of the coefficients' contrasts, on the scale where each prior has mean 0 and SD 1."""
    contrasts, location, logistic = design.beliefs
    offsets = contrasts @ fit.draws[: design.model.coefficients] - location[:, None]
    return offsets / np.where(logistic, math.pi / math.sqrt(3), 1)[:, None]


def _predictor(design: Design, part: Part, rows: slice, values: np.ndarray | float) -> np.ndarray:
    """What these effects alone add to a part's logit, wherever the part is evaluated."""
    histories, effects = design.histories, np.zeros(design.model.effects)
    effects[rows] = values
    if part.name == "detection":
        return histories.detection @ effects
    where = design.cells.of_part(part.name, dynamic=design.model.kind == "dynamic")
    return (-histories.from_occupied if part.name == "extinction" else histories.from_empty)[where] @ effects


def unbounded(design: Design, fit: Fit) -> tuple[dict[str, int], list[str]]:
    """The parts whose probability the data push to 0 or 1 everywhere, and other coefficients that they cannot bound.

    A prior hides separation, so where the posterior is wide the fixed effects are fitted again without one.
    """
    model, count = design.model, design.model.coefficients
    spread = (fit.draws[:count] if design.flat else _standardised(design, fit)).std(axis=1).max()
    if spread < (_UNBOUNDED / 3 if design.flat else _BOUNDED):
        return {}, []
    histories, leading = design.histories, sp.eye_array(model.effects, count, format="csr")
    fixed = {name: getattr(histories, name) @ leading for name in ("from_empty", "from_occupied", "detection")}
    problem = replace(design, histories=replace(histories, **fixed), flat=True).problem()
    start = fit.draws[:count].mean(axis=1, dtype=float)
    try:
        mode = find_mode(problem, problem.prior(np.zeros(0)), start, tolerance=1e-8)
    except Singular:
        return {}, [f"{part} {name}" for part, name, _ in model.parameters[:count]]
    axes, errors, _ = np.linalg.svd(mode.factor.backward(np.eye(count)))
    shares = (block_diag(*(part.transform for part in model.parts.values())) @ axes * errors) ** 2
    loose = shares @ (errors > _UNBOUNDED) > 10 * shares @ (errors <= _UNBOUNDED)
    pinned, names = {}, []
    for part in model.parts.values():
        own = slice(part.start, part.start + len(part.coefficient_names))
        if loose[own].any():
            logits = _predictor(design, part, own, mode.point.latent[own])
            if not part.autologistic and (logits.min() > _PINNED or logits.max() < -_PINNED):
                pinned[part.name] = int(logits[0] > 0)
            else:
                names += [f"{part.name} {name}" for name in np.array(part.coefficient_names)[loose[own]]]
    return pinned, names
