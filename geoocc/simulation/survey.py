"""Draw a species' true states and the visits that look for it."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.special import expit, logit

from geoocc.errors import GeooccError, suggestion
from geoocc.files import PathLike
from geoocc.simulation.effects import Effect, Intercept, Memory, Setting, Truth
from geoocc.simulation.landscape import CELL, island
from geoocc.simulation.scenarios import SCENARIOS, Parts, Scenario

FIRST_YEAR, DEMO_SEED = 2019, 1
_MOST_SITES, _MOST_SEASONS, _MOST_VISITS, _MOST_ROWS = 1_000_000, 200, 1_000, 20_000_000
_MISSED, _OBSERVERS = 0.05, 15


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Simulation:
    """A simulated survey and the truth behind it.

    Attributes
    ----------
    surveys
        A row per visit made: `site`, `year` if there are several, `x` and `y` in EPSG:32628, `visit`, the
        conditions, and `detected` or a column for each species.
    parameters
        The true `value` of each `part`, `term` and `parameter`, named as in `summary.csv`, by `species`.
    psi
        The true `psi` and state (`occupied`) of each `site` and `season`, by `species`.
    surfaces
        For each column of detections, the true psi of each season and land cell.
    """

    model: str
    seed: int
    scenario: Scenario
    surveys: pd.DataFrame
    parameters: pd.DataFrame
    psi: pd.DataFrame
    surfaces: dict[str, np.ndarray]

    def __repr__(self) -> str:
        size = f"{self.scenario.sites:,} sites, {self.scenario.seasons} season(s), {len(self.surveys):,} visits"
        return f"Simulation('{self.model}', {size})"

    def write(self, folder: PathLike) -> Path:
        """Write a whole project, with its layers and the truth, and return the path of `project.toml`.

        Only files that an earlier simulation wrote, and that nobody has changed since, are ever replaced.
        """
        from geoocc.simulation.writing import write_project

        return write_project(self, folder)


def simulate(
    model: str = "spatial",
    *,
    sites: int | None = None,
    seasons: int | None = None,
    visits: int | None = None,
    detection: float | None = None,
    seed: int = 1,
) -> Simulation:
    """Simulate a survey of the simulated island.

    Parameters
    ----------
    model
        One of `MODELS`. It sets the true effects, and the defaults of the other arguments.
    sites, seasons, visits
        The design. Sites are placed at random, and one repeat visit in twenty is missed.
    detection
        The probability of detection on a visit to an occupied site, in average conditions.
    seed
        The same seed gives the same survey. The landscape is the same for every seed.
    """
    scenario = _scenario(model, sites=sites, seasons=seasons, visits=visits, detection=detection)
    _require_count("seed", seed, 0, 2**64 - 1)
    # Separate streams keep a seed's fields the same whatever the design.
    design, nature, chance = np.random.default_rng(int(seed)).spawn(3)
    cell, xy = _place_sites(design, scenario.sites)
    ids = np.array([f"S{number + 1:0{len(str(scenario.sites))}}" for number in range(scenario.sites)])
    years = FIRST_YEAR + np.arange(scenario.seasons)
    site, season, conditions = _make_visits(design, scenario)
    table = {"site": ids[site], "year": years[season], "x": xy[site, 0], "y": xy[site, 1], **conditions}
    finding = (Intercept(float(logit(scenario.detection))), *scenario.conditions)
    rows, states, surfaces = [], [], {}
    for name, parts in scenario.species.items():
        first, gain, stay, truth = _transitions(nature, parts, cell, years)
        surfaces[name], occupied = _run_chain(chance, first, gain, stay, cell)
        found, truth["detection"] = _add(finding, Setting(nature, conditions, conditions))
        table[name] = chance.binomial(conditions.get("days", 1), expit(found) * occupied[season, site])
        rows += [(name, part, *key, value) for part, values in truth.items() for key, value in values.items()]
        keys = {"species": name, "site": np.tile(ids, len(years)), "season": np.repeat(years, len(ids))}
        states.append(pd.DataFrame(keys | {"psi": surfaces[name][:, cell].ravel(), "occupied": occupied.ravel()}))
    unused = ["year", "season"] * (len(years) == 1) + ["species"] * (len(surfaces) == 1)
    surveys, parameters, psi = (
        frame.drop(columns=unused, errors="ignore")
        for frame in (
            pd.DataFrame(table),
            pd.DataFrame(rows, columns=["species", "part", "term", "parameter", "value"]),
            pd.concat(states, ignore_index=True),
        )
    )
    return Simulation(
        model=model, seed=seed, scenario=scenario, surveys=surveys, parameters=parameters, psi=psi, surfaces=surfaces
    )


def write_demo(folder: PathLike) -> Path:
    """Write the sample project, and return the path of its `project.toml`. See `Simulation.write`."""
    return simulate("spatial", seed=DEMO_SEED).write(folder)


def _scenario(model: str, **given: Any) -> Scenario:
    if model not in SCENARIOS:
        raise GeooccError(f"There is no model '{model}' to simulate. {suggestion(str(model), SCENARIOS)}")
    scenario = replace(SCENARIOS[model], **{name: value for name, value in given.items() if value is not None})
    _require_count("sites", scenario.sites, 10, _MOST_SITES)
    _require_count(f"seasons for '{model}'", scenario.seasons, min(SCENARIOS[model].seasons, 2), _MOST_SEASONS)
    _require_count("visits", scenario.visits, 1, _MOST_VISITS)
    if not isinstance(scenario.detection, Real) or not 0 < scenario.detection < 1:
        raise GeooccError(f"detection is {scenario.detection!r}, but it must be a probability above 0 and below 1.")
    if (rows := scenario.sites * scenario.seasons * scenario.visits) > _MOST_ROWS:
        raise GeooccError(f"That is {rows:,} visits, but the limit is {_MOST_ROWS:,}. Ask for fewer sites or seasons.")
    return scenario


def _require_count(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise GeooccError(f"The value of {name} is {value!r}, but it must be a whole number from {least} to {most:,}.")


def _place_sites(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each site's land cell and coordinates, from north to south."""
    land = island()
    cell = np.sort(random.choice(len(land.xy), count, replace=count > len(land.xy)))
    xy = (land.xy[cell] + random.uniform(-0.45, 0.45, (count, 2)) * CELL).round()
    dry = shapely.contains_xy(land.boundary, xy)
    return cell, np.where(dry[:, None], xy, land.xy[cell].round()).astype(int)


def _make_visits(random: np.random.Generator, scenario: Scenario) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """The site and season of each visit that was made, and the conditions that the model uses."""
    site, season, visit = np.indices((scenario.sites, scenario.seasons, scenario.visits)).reshape(3, -1)
    made = (visit == 0) | (random.random(len(visit)) > _MISSED)
    site, season, visit = site[made], season[made], visit[made]
    conditions = {
        "wind": random.binomial(6, 0.4, len(visit)),
        "day": (100 + 90 * (visit + random.random(len(visit))) / scenario.visits).astype(int),
        "observer": random.choice([chr(ord("A") + number) for number in range(_OBSERVERS)], len(visit)),
    }
    used = {name: values for name, values in conditions.items() if name in scenario.formulas["detection"]}
    if scenario.trials:
        used["days"] = random.integers(scenario.trials // 4, scenario.trials, len(visit), endpoint=True)
    return site, season, {"visit": visit + 1, **used}


def _add(effects: tuple[Effect, ...], setting: Setting) -> tuple[Any, Truth]:
    pieces, truths = zip(*(effect.draw(setting) for effect in effects), strict=True)
    return sum(pieces), {key: value for truth in truths for key, value in truth.items()}


def _transitions(
    random: np.random.Generator, parts: Parts, cell: np.ndarray, years: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Truth]]:
    """For each land cell: first-season occupancy, and by season the chance of being occupied if empty or not before."""
    land, dynamic, logits, truth = island(), "colonisation" in parts, {}, {}
    columns = {"elev": land.elevation[land.land].astype(float), "cover": land.cover[land.land], "year": years[:, None]}
    for part, effects in parts.items():
        own = years if not dynamic else years[:1] if part == "occupancy" else years[1:]
        surveyed = {"elev": np.tile(columns["elev"][cell], len(own)), "year": np.repeat(own, len(cell))}
        total, truth[part] = _add(effects, Setting(random, columns, surveyed))
        logits[part] = np.broadcast_to(total, (len(years), len(land.xy)))
    level = logits["occupancy"]
    if dynamic:
        return expit(level[0]), expit(logits["colonisation"]), expit(-logits["extinction"]), truth
    memory = sum(effect.value for effect in parts["occupancy"] if isinstance(effect, Memory))
    return expit(level[0]), expit(level), expit(level + memory), truth


def _run_chain(
    random: np.random.Generator, first: np.ndarray, gain: np.ndarray, stay: np.ndarray, cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By season, psi in every land cell and the states of the sites."""
    psi, states = [first], [random.binomial(1, first[cell])]
    for from_empty, from_occupied in zip(gain[1:], stay[1:], strict=True):
        psi.append(psi[-1] * from_occupied + (1 - psi[-1]) * from_empty)
        states.append(random.binomial(1, np.where(states[-1], from_occupied[cell], from_empty[cell])))
    return np.array(psi, np.float32), np.array(states)
