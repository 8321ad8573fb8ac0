"""The two kinds of truth: values fixed by an effect's size, and values drawn from the prior that the fit is given."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from benchmarks.gauntlet import gaussians
from benchmarks.gauntlet.layouts import Layout

SIZES = ("absent", "present", "huge")


class Value(NamedTuple):
    """A true value, with the prior that the fit must be given for it, or None for the default."""

    true: float
    prior: str | None = None


class Truth(ABC):
    """Chooses a study's parameters. Sizes are in logits."""

    def __init__(self, random: np.random.Generator, layout: Layout) -> None:
        self.random = random
        self.layout = layout

    @abstractmethod
    def intercept(self, centre: float) -> Value: ...

    @abstractmethod
    def slope(self, size: str) -> Value: ...

    @abstractmethod
    def sigma(self, size: str) -> Value: ...

    @abstractmethod
    def range(self) -> Value: ...

    @abstractmethod
    def rho(self) -> Value: ...

    @abstractmethod
    def line(self) -> float:
        """The slope of a smooth's straight line, per SD of its knots."""

    @abstractmethod
    def fields(self, reach: float, copies: int) -> np.ndarray:
        """(copies, places) independent fields with sigma 1."""

    def mix(self) -> Value:
        return Value(self.random.random())


_SLOPES = {"absent": (0, 0), "present": (0.3, 1.2), "huge": (2.5, 4)}
_SIGMAS = {"absent": (0, 0), "present": (0.5, 1.5), "huge": (2.5, 4)}
_EDGES_PER_RANGE = (4.5, 7)  # docs/meshes.md gives the error of a mesh at such ranges


class FixedTruth(Truth):
    """Values that owe nothing to the prior, and fields that owe nothing to the mesh. The fit has default priors."""

    def intercept(self, centre: float) -> Value:
        return Value(centre + self.random.uniform(-0.5, 0.5))

    def slope(self, size: str) -> Value:
        return Value(self.random.choice([-1, 1]) * self.random.uniform(*_SLOPES[size]))

    def sigma(self, size: str) -> Value:
        return Value(self.random.uniform(*_SIGMAS[size]))

    def range(self) -> Value:
        _, edge = self.layout.meshed
        return Value(edge * self.random.uniform(*_EDGES_PER_RANGE))

    def rho(self) -> Value:
        return Value(self.random.uniform(-0.3, 0.9))

    def line(self) -> float:
        return self.random.uniform(-2, 2)

    def fields(self, reach: float, copies: int) -> np.ndarray:
        return gaussians.wave_field(self.random, self.layout.xy, reach, copies)


_PRIOR_SCALES = {"absent": 0.2, "present": 1.0, "huge": 2.5}
_LINE_SD = 5.0  # stated in docs/models.md, and not an option


class PriorTruth(Truth):
    """Every value is a draw from the prior that comes with it. An effect's size sets the width of its prior."""

    def intercept(self, centre: float) -> Value:
        centre = round(centre, 2)
        if self.random.random() < 0.25:
            return Value(self.random.logistic(centre, 0.4), f"logistic({centre}, 0.4)")
        return Value(self.random.normal(centre, 0.7), f"normal({centre}, 0.7)")

    def slope(self, size: str) -> Value:
        spread = _PRIOR_SCALES[size]
        return Value(self.random.normal(0, spread), f"normal(0, {spread})")

    def sigma(self, size: str) -> Value:
        limit = _PRIOR_SCALES[size]
        return Value(self._distance(limit, 0.4), f"({limit}, 0.4)")

    def range(self) -> Value:
        _, edge = self.layout.meshed
        limit = round(5 * edge)
        return Value(1 / self._distance(1 / limit, 0.5), f"({limit}, 0.5)")

    def rho(self) -> Value:
        distance = self._distance(np.sqrt(-np.log(1 - 0.5**2)), 0.3)
        return Value(self.random.choice([-1, 1]) * np.sqrt(-np.expm1(-(distance**2))), "(0.5, 0.3)")

    def line(self) -> float:
        return self.random.normal(0, _LINE_SD)

    def fields(self, reach: float, copies: int) -> np.ndarray:
        mesh, _ = self.layout.meshed
        return gaussians.mesh_field(self.random, mesh, reach, copies) @ mesh.projector(self.layout.xy).T

    def _distance(self, limit: float, probability: float) -> float:
        """An exponential draw that exceeds the limit with this probability."""
        return self.random.exponential(-limit / np.log(probability))


TRUTHS: dict[str, type[Truth]] = {"fixed": FixedTruth, "prior": PriorTruth}
