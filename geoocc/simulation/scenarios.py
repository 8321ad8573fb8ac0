"""The models that can be simulated, with their true values and default survey designs."""

from collections.abc import Mapping
from dataclasses import dataclass

from geoocc.simulation.effects import Cover, Districts, Effect, Field, Groups, Hump, Intercept, Memory, Slope

Parts = Mapping[str, tuple[Effect, ...]]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A truth and a design.

    Attributes
    ----------
    species
        For each column of detections, the effects in each part but detection. All species have the same terms.
    conditions
        The effects on detection, besides its intercept.
    detection
        The probability of detection on one visit (or one trial) in average conditions.
    trials
        The most tries in a visit, if detections are counts.
    """

    description: str
    species: Mapping[str, Parts]
    conditions: tuple[Effect, ...] = (Slope("wind", -0.5),)
    sites: int = 400
    seasons: int = 1
    visits: int = 4
    detection: float = 0.5
    trials: int | None = None

    @property
    def formulas(self) -> dict[str, str]:
        parts = {"occupancy": (), "detection": self.conditions, **next(iter(self.species.values()))}
        return {part: " + ".join(one.term for one in parts[part] if one.term != "1") or "1" for part in parts}


def _one(*occupancy: Effect, **transitions: tuple[Effect, ...]) -> dict[str, Parts]:
    return {"detected": {"occupancy": occupancy, **transitions}}


_HABITAT = Intercept(0.1), Slope("elev", 0.5), Slope("elev", -0.7, 2), Cover((1.2, 0.3, -0.8))
_FIELD = Field(18_000, 1.2)
_GOOD_AND_BAD_YEARS = Groups("year", 0.25)

SCENARIOS = {
    "static": Scenario(description="One season, with elevation and land cover", species=_one(*_HABITAT)),
    "spatial": Scenario(
        description="One season, with elevation, land cover and a spatial field",
        species=_one(*_HABITAT, _FIELD),
        sites=600,
        detection=0.6,
    ),
    "smooth": Scenario(
        description="Curves of any shape for elevation and date, and observers who differ",
        species=_one(Intercept(-0.4), Hump("elev", 220, 110, 3.0)),
        conditions=(Hump("day", 140, 18, 1.6), Groups("observer", 0.6)),
        sites=500,
    ),
    "counts": Scenario(
        description="Camera traps: days with a detection, out of the days that each camera ran",
        species=_one(*_HABITAT),
        conditions=(),
        visits=1,
        detection=0.15,
        trials=28,
    ),
    "space-time": Scenario(
        description="A spatial field that drifts from year to year",
        species=_one(Intercept(-0.2), Slope("elev", -0.8), Field(24_000, 1.3, rho=0.75)),
        sites=300,
        seasons=4,
        visits=3,
        detection=0.65,
    ),
    "varying-coefficient": Scenario(
        description="A trend over the years that differs from place to place",
        species=_one(
            Intercept(0.2),
            Slope("elev", -0.6),
            Slope("year", -0.3),
            _FIELD,
            Field(25_000, 0.8, "trend", "year"),
            _GOOD_AND_BAD_YEARS,
        ),
        sites=300,
        seasons=6,
        visits=3,
    ),
    "regional": Scenario(
        description="A level and a trend for each district, which neighbours share",
        species=_one(
            Intercept(0.1),
            Slope("elev", -0.6),
            Slope("year", -0.3),
            Districts(0.9, 0.7, "level"),
            Districts(0.6, 0.7, "trend", "year"),
            _GOOD_AND_BAD_YEARS,
        ),
        sites=300,
        seasons=5,
        visits=3,
    ),
    "autologistic": Scenario(
        description="Sites that were occupied last year tend to stay so",
        species=_one(Intercept(-1.2), Slope("elev", -0.7), Memory(2.0)),
        sites=250,
        seasons=6,
        visits=3,
    ),
    "spatial-autologistic": Scenario(
        description="Last year's state, together with a spatial field",
        species=_one(Intercept(-1.0), Slope("elev", -0.6), Memory(1.6), _FIELD),
        sites=300,
        seasons=5,
        visits=3,
    ),
    "dynamic": Scenario(
        description="Colonisation and extinction, each with its own covariates",
        species=_one(
            Intercept(0.6),
            Slope("elev", -0.5),
            colonisation=(Intercept(-1.5), Slope("elev", 0.7)),
            extinction=(Intercept(-0.8), Slope("elev", -0.8)),
        ),
        sites=250,
        seasons=6,
        visits=3,
    ),
    "species": Scenario(
        description="Three species from the same visits, each with its own habitat",
        species={
            name: {"occupancy": (Intercept(level), Slope("elev", slope), Cover(cover))}
            for name, level, slope, cover in (
                ("warbler", -1.0, -0.4, (2.2, 0.2, 0.0)),
                ("pipit", -0.3, 0.9, (-1.2, 1.0, 0.8)),
                ("lapwing", 0.3, -1.0, (-1.8, -0.6, 0.6)),
            )
        },
    ),
}

MODELS = {name: scenario.description for name, scenario in SCENARIOS.items()}
"""The name of each model that `simulate` knows, with a line about it."""
