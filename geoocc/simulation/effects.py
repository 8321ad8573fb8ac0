"""The pieces of a simulated predictor. Each knows its place in a formula, so that truth and model cannot differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from geoocc.simulation.fields import besag_york_mollie, matern
from geoocc.simulation.landscape import CELL, COVER, SHAPE, island

Truth = dict[tuple[str, str], float]
"""Values by term and parameter, as `summary.csv` names them."""


@dataclass(frozen=True)
class Setting:
    """Where a predictor is drawn: on seasons by land cells, or on visits.

    Attributes
    ----------
    columns
        Covariates, which broadcast to that shape.
    surveyed
        Their values in the rows that a fit would scale them by.
    """

    random: np.random.Generator
    columns: Mapping[str, np.ndarray]
    surveyed: Mapping[str, np.ndarray]

    def scaled(self, name: str | None) -> np.ndarray | float:
        if name is None:
            return 1.0
        return (self.columns[name] - self.surveyed[name].mean()) / self.surveyed[name].std(ddof=1)


class Effect(Protocol):
    @property
    def term(self) -> str:
        """As written in a formula."""

    def draw(self, setting: Setting) -> tuple[np.ndarray | float, Truth]:
        """Its part of the logit, and the parameters that a fit should find."""


@dataclass(frozen=True)
class Intercept:
    value: float
    term = "1"

    def draw(self, setting: Setting) -> tuple[float, Truth]:
        return self.value, {("Intercept", "coefficient"): self.value}


@dataclass(frozen=True)
class Slope:
    """The coefficient of a scaled column, or of a power of it."""

    column: str
    value: float
    power: int = 1

    @property
    def term(self) -> str:
        return f"scale({self.column})" if self.power == 1 else f"I(scale({self.column}) ** {self.power})"

    def draw(self, setting: Setting) -> tuple[np.ndarray | float, Truth]:
        return self.value * setting.scaled(self.column) ** self.power, {(self.term, "coefficient"): self.value}


@dataclass(frozen=True)
class Cover:
    """How each later class of land cover differs from the first."""

    values: tuple[float, float, float]
    term = "cover"

    def draw(self, setting: Setting) -> tuple[np.ndarray, Truth]:
        names = [(f"cover[T.{name}]", "coefficient") for name in list(COVER.values())[1:]]
        return np.array([0, *self.values])[setting.columns["cover"] - 1], dict(zip(names, self.values, strict=True))


@dataclass(frozen=True)
class Hump:
    """A bell-shaped response. It is centred over the surveyed range, as `smooth` is, to leave the intercept alone."""

    column: str
    peak: float
    width: float
    height: float

    @property
    def term(self) -> str:
        return f"smooth({self.column})"

    def draw(self, setting: Setting) -> tuple[np.ndarray, Truth]:
        def curve(values: np.ndarray) -> np.ndarray:
            return self.height * np.exp(-(((values - self.peak) / self.width) ** 2) / 2)

        seen = setting.surveyed[self.column]
        return curve(setting.columns[self.column]) - curve(np.linspace(seen.min(), seen.max(), 35)).mean(), {}


@dataclass(frozen=True)
class Groups:
    """An independent effect for each value of a column."""

    column: str
    sigma: float

    @property
    def term(self) -> str:
        return f"iid({self.column}, name='{self.column}s')"

    def draw(self, setting: Setting) -> tuple[np.ndarray, Truth]:
        groups, index = np.unique(setting.columns[self.column], return_inverse=True)
        effects = setting.random.normal(0, self.sigma, len(groups))
        return effects[index.reshape(setting.columns[self.column].shape)], {(f"{self.column}s", "sigma"): self.sigma}


@dataclass(frozen=True)
class Field:
    """A Matérn field with its range in metres: fixed, the slope of a column, or autoregressive over the seasons."""

    range: float
    sigma: float
    name: str = "field"
    by: str | None = None
    rho: float | None = None

    @property
    def term(self) -> str:
        options = f"by=scale({self.by}), " * bool(self.by) + "time='ar1', " * (self.rho is not None)
        return f"spatial({options}name='{self.name}')"

    def draw(self, setting: Setting) -> tuple[np.ndarray, Truth]:
        def fresh() -> np.ndarray:
            return self.sigma * matern(setting.random, SHAPE, self.range / CELL)[island().land]

        fields, truth = [fresh()], {(self.name, "range"): self.range, (self.name, "sigma"): self.sigma}
        if self.rho is not None:
            truth[self.name, "rho"] = self.rho
            for _ in setting.columns["year"][1:]:
                fields.append(self.rho * fields[-1] + np.sqrt(1 - self.rho**2) * fresh())
        return np.array(fields) * setting.scaled(self.by), truth


@dataclass(frozen=True)
class Districts:
    """A level, or the slope of a column, for each district."""

    sigma: float
    mix: float
    name: str
    by: str | None = None

    @property
    def term(self) -> str:
        return f"bym(district, {f'by=scale({self.by}), ' * bool(self.by)}name='{self.name}')"

    def draw(self, setting: Setting) -> tuple[np.ndarray, Truth]:
        effects = self.sigma * besag_york_mollie(setting.random, island().districts, self.mix)
        truth = {(self.name, "sigma"): self.sigma, (self.name, "mix"): self.mix}
        return effects[island().district] * setting.scaled(self.by), truth


@dataclass(frozen=True)
class Memory:
    """What being occupied last season adds to the logit. The chain of states applies it."""

    value: float
    term = "autologistic()"

    def draw(self, setting: Setting) -> tuple[float, Truth]:
        return 0.0, {("autologistic", "coefficient"): self.value}
