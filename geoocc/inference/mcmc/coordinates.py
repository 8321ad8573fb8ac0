"""The coordinates in which the sampler's Gaussians are factorised.

Usually they are the unknowns themselves. A space-time field, though, is costly to factorise, and the sampler needs
thousands of factors. Its prior falls apart into one spatial field for each eigenvector of the seasons' correlation.
The likelihood links these *temporal modes* only weakly, so the Gaussian leaves those links out and is factorised one
mode at a time. The Gaussian only guides the chains, so their target is still the exact posterior.
"""

import numpy as np
import scipy.sparse as sp

from geoocc.inference.cholesky import Pattern
from geoocc.inference.gaussian import NO_ROTATION, Rotation
from geoocc.inference.mode import Singular
from geoocc.inference.priors import Separable
from geoocc.inference.problem import Prior, Problem

# The simpler Gaussian mixes more slowly, by up to about this factor, so it must save at least as much.
_LEAST_SAVING = 3.0


class Coordinates:
    """The unknowns as they are."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.pattern = problem, problem.pattern

    def precision(self, prior: Prior) -> np.ndarray:
        """The prior's precision, on `pattern`."""
        return prior.precision

    def rotation(self, prior: Prior) -> Rotation:
        return NO_ROTATION

    def convert(self, information: np.ndarray, prior: Prior) -> np.ndarray:
        """Take information from the problem's pattern to this one, at a typical prior."""
        return information

    def steady(self, information: np.ndarray, prior: Prior) -> np.ndarray:
        """As `convert`, but less closely, so that information that is never indefinite stays so."""
        return information


class TemporalModes(Coordinates):
    """Space-time fields as their temporal modes, and the other unknowns as they are.

    Other large terms keep their links with the first mode, which is near the mean over seasons. The few unknowns that
    have no place, such as the coefficients, form a *border* that is linked with everything.
    """

    def __init__(self, problem: Problem, fields: dict[int, Separable]) -> None:
        assert problem.positions is not None
        self.problem, self._fields = problem, fields
        self._starts = np.array([problem.starts[index] for index in fields], np.int64)
        first = next(iter(fields.values()))
        self._seasons, self._nodes = first.outer.size, first.inner.size
        self._mode = np.zeros(problem.size, int)
        for start in self._starts:
            self._mode[start : start + first.size] = np.repeat(np.arange(self._seasons), self._nodes)
        self._border = np.flatnonzero(np.isnan(problem.positions[:, 0]))
        self._mode[self._border] = -1

        matrices, offsets = [], []
        for index, (block, start) in enumerate(zip(problem.blocks, problem.starts, strict=False)):
            if index in fields:
                matrices += self._seasons * fields[index].inner.matrices
                each = len(fields[index].inner.matrices)
                offsets += np.repeat(start + self._nodes * np.arange(self._seasons), each).tolist()
            else:
                matrices += block.matrices
                offsets += [start] * len(block.matrices)
        every_mix = self._rotation_matrix(np.ones((len(fields), self._seasons, self._seasons)))
        links = problem.pattern.matrix(np.ones(len(problem.pattern.rows)))
        bordering = self._with_border(sp.csr_array(links.shape), np.ones((problem.size, len(self._border))))
        structure = self._within_modes(every_mix.T @ links @ every_mix) + bordering
        self.pattern = Pattern(structure, problem.positions * [1, 1, 0])  # every mode is cut alike, in space
        self._basis = self.pattern.basis(matrices, offsets)

    def _rotation_matrix(self, axes: np.ndarray) -> sp.csr_array:
        blocks = [sp.eye_array(block.size) for block in self.problem.blocks]
        for index, own in zip(self._fields, axes, strict=True):
            blocks[index] = sp.kron(own, sp.eye_array(self._nodes))
        return sp.block_diag(blocks, format="csr")

    def _within_modes(self, matrix: sp.sparray, *, border: bool = False) -> sp.csr_array:
        """The entries that link a mode with itself, and on request those that link the border with itself."""
        entries = sp.coo_array(matrix)
        kept = (self._mode[entries.row] == self._mode[entries.col]) & ((self._mode[entries.row] >= 0) | border)
        return sp.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), shape=matrix.shape)

    def _with_border(self, inner: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
        """The symmetric matrix that has these columns for the border, and `inner` elsewhere."""
        halved = columns.copy()
        halved[self._border] /= 2
        placed = sp.csr_array(halved) @ sp.eye_array(len(columns), format="csr")[self._border]
        return inner + placed + placed.T

    def precision(self, prior: Prior) -> np.ndarray:
        weights = [block.weights for block in prior.blocks]
        for index, field in self._fields.items():
            weights[index] = field.modal_weights(prior.values[index])
        return self._basis @ np.concatenate(weights)

    def rotation(self, prior: Prior) -> Rotation:
        axes = [field.temporal_modes(prior.values[index]) for index, field in self._fields.items()]
        return Rotation(self._starts, self._nodes, np.array(axes))

    def steady(self, information: np.ndarray, prior: Prior) -> np.ndarray:
        rotation = self._rotation_matrix(self.rotation(prior).axes)
        rotated = rotation.T @ self.problem.pattern.matrix(information) @ rotation
        return self.pattern.values(self._within_modes(rotated, border=True))

    def convert(self, information: np.ndarray, prior: Prior) -> np.ndarray:
        """The border is set so that its covariance, and its regression with all else, are those of the whole factor.

        An intercept and a field's mean can trade almost freely, and that must survive the links that are left out.
        """
        rotation, border = self._rotation_matrix(self.rotation(prior).axes), self._border
        inner = self._within_modes(rotation.T @ self.problem.pattern.matrix(information) @ rotation)
        precision = self.pattern.matrix(self.precision(prior))

        factor = self.problem.pattern.factorise(prior.precision + information)
        if factor is None:
            raise Singular
        units = np.zeros((self.problem.size, len(border)))
        units[border, np.arange(len(border))] = 1
        covariance = rotation.T @ factor.solve(units)
        marginal = np.linalg.inv(covariance[border])
        regression = covariance @ marginal
        regression[border] = 0
        columns = -((inner + precision) @ regression)
        columns[border] = marginal - regression.T @ columns - precision[border][:, border].toarray()
        return self.pattern.values(self._with_border(inner, columns))


def choose_coordinates(problem: Problem) -> Coordinates:
    """Temporal modes where there are space-time fields whose whole factor costs far more."""
    plain = Coordinates(problem)
    if problem.positions is None:
        return plain
    placed = ~np.isnan(problem.positions[:, 0])
    fields = {
        index: block
        for index, block in enumerate(problem.blocks)
        if isinstance(block, Separable) and block.inner.size > 1 and placed[problem.starts[index]]
    }
    if not fields:
        return plain
    modes = TemporalModes(problem, fields)
    return modes if problem.pattern.factor_cost > _LEAST_SAVING * modes.pattern.factor_cost else plain
