"""The shape of study number `seed`: its model, its effects' sizes and its amount of data. Nothing is simulated here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.gauntlet.areas import AREAS
from benchmarks.gauntlet.layouts import Effort, slope_column
from benchmarks.gauntlet.observations import LIKELIHOODS
from benchmarks.gauntlet.states import STATE_MODELS, StateModel
from benchmarks.gauntlet.terms import TERMS
from benchmarks.gauntlet.truths import TRUTHS

LAG = "persistence"  # the auto-logistic coefficient's name


class Richness(NamedTuple):
    """Limits on the data. Seasons are cut, and then sites, to keep within `site_seasons`."""

    weight: float
    sites: tuple[int, int]
    site_seasons: int
    visits: tuple[int, int]
    detection: tuple[float, float]


RICHNESS = {
    "sparse": Richness(4.5, (60, 150), 400, (2, 3), (0.15, 0.4)),
    "moderate": Richness(4.5, (150, 400), 600, (3, 5), (0.3, 0.7)),
    "rich": Richness(1, (1500, 3000), 4500, (3, 4), (0.4, 0.7)),
}
_TERM_COUNTS = (0.18, 0.56, 0.19, 0.07)  # the chance of 0, 1, 2 and 3 latent terms
_TERM_SIZES = {"absent": 3, "present": 4, "huge": 3}
_SLOPE_SIZES = {"absent": 2, "present": 5, "huge": 1}
_OBSERVERS_BESIDE_FIELD = 0.07  # the share of studies with this pair, which is among the hardest to sample
# A sampler's cost grows with the nodes and with the hyperparameters, so studies with several terms get smaller meshes.
_NODES, _SHARED_NODES, _SEASONAL_NODES = (70, 240), (60, 110), (60, 60)


class Planned(NamedTuple):
    """An effect in one part: a key of `TERMS`, or the name of a coefficient."""

    part: str
    name: str
    size: str


@dataclass(frozen=True)
class Plan:
    """`truth`, `state`, `richness` and `likelihood` are keys of their tables. `detection` is a typical probability."""

    truth: str
    state: str
    richness: str
    likelihood: str
    detection: float
    effort: Effort
    slopes: tuple[Planned, ...]
    terms: tuple[Planned, ...]

    def traits(self) -> dict[str, list[str]]:
        """What the study is an example of, under the headings by which results are grouped."""
        return {
            "State model": [self.state],
            "Term": sorted({term.name for term in self.terms}) or ["none"],
            "Part with a term": sorted({term.part for term in self.terms}),
            "Size of a term": sorted({term.size for term in self.terms}),
            "Size of a slope": sorted({slope.size for slope in self.slopes}),
            "Data": [self.richness],
            "Visits": ["ragged" if self.effort.ragged else "even"],
            "Likelihood": [self.likelihood],
            "Covariates": ["heavy-tailed" if self.effort.heavy_tails else "normal"],
            "Area": [self.effort.area],
        }


def plan_study(seed: int, scale: float = 1.0) -> Plan:
    """`scale` multiplies the sites and the mesh's nodes, and changes nothing else in the plan."""
    random = np.random.default_rng([seed, 0])
    truth = _pick(random, dict.fromkeys(TRUTHS, 1))
    state = _pick(random, {name: one.weight for name, one in STATE_MODELS.items()})
    richness = _pick(random, {name: one.weight for name, one in RICHNESS.items()})
    likelihood = _pick(random, {name: one.weight for name, one in LIKELIHOODS.items()})
    model, limits = STATE_MODELS[state], RICHNESS[richness]

    seasons = min(_between(random, model.seasons), limits.site_seasons // limits.sites[0])
    sites = min(_between(random, limits.sites), limits.site_seasons // seasons)
    terms = _terms(random, model, seasons)
    nodes = _nodes(random, terms)
    effort = Effort(
        area=_pick(random, dict.fromkeys(AREAS, 1)),
        sites=round(scale * sites),
        seasons=seasons,
        visits=_between(random, limits.visits),
        ragged=random.random() < 0.4,
        heavy_tails=random.random() < 0.25,
        nodes=round(scale * nodes),
        districts=_between(random, (10, 60)),
    )
    detection = random.uniform(*limits.detection)
    return Plan(truth, state, richness, likelihood, detection, effort, _slopes(random, model, seasons), terms)


def _pick(random: np.random.Generator, weights: Mapping[str, float]) -> str:
    shares = np.array(list(weights.values()))
    return list(weights)[random.choice(len(shares), p=shares / shares.sum())]


def _between(random: np.random.Generator, limits: tuple[int, int]) -> int:
    return int(random.integers(*limits, endpoint=True))


def _nodes(random: np.random.Generator, terms: tuple[Planned, ...]) -> float:
    limits = _NODES if len(terms) < 2 else _SHARED_NODES
    if any(TERMS[term.name].seasonal_mesh for term in terms):
        limits = _SEASONAL_NODES
    return float(np.exp(random.uniform(*np.log(limits))))


def _slopes(random: np.random.Generator, model: StateModel, seasons: int) -> tuple[Planned, ...]:
    names = [(part, slope_column(part)) for part in model.parts]
    if model.lagged:
        names.append(("occupancy", LAG))
    if "occupancy" in model.changing and seasons > 2 and random.random() < 0.5:
        names.append(("occupancy", "trend"))
    return tuple(Planned(part, name, _pick(random, _SLOPE_SIZES)) for part, name in names)


def _terms(random: np.random.Generator, model: StateModel, seasons: int) -> tuple[Planned, ...]:
    count = random.choice(len(_TERM_COUNTS), p=_TERM_COUNTS)
    terms = []
    if random.random() < _OBSERVERS_BESIDE_FIELD:
        terms.append(Planned("occupancy", "spatial", "huge"))
        terms.append(Planned("detection", "iid observers", _pick(random, _TERM_SIZES)))
    while len(terms) < count:
        name = _pick(random, {name: term.weight for name, term in TERMS.items()})
        taken = [term.part for term in terms if term.name == name]
        parts = [part for part in _allowed_parts(name, model, seasons) if part not in taken]
        if parts:
            part = _pick(random, {part: 2 if part == "occupancy" else 1 for part in parts})
            terms.append(Planned(part, name, _pick(random, _TERM_SIZES)))
    return tuple(terms)


def _allowed_parts(name: str, model: StateModel, seasons: int) -> list[str]:
    term = TERMS[name]
    if seasons < term.seasons:
        return []
    parts = model.changing if term.seasons > 1 else model.parts
    return [part for part in parts if term.only in (None, part)]
