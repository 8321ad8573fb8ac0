"""A slice of the gauntlet holds, its scores can fail, and its studies have the shapes and truths that it claims."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import k1

import geoocc
from benchmarks.gauntlet import areas, build_study, gaussians, plan_study, ranks, run_study, targets
from benchmarks.gauntlet.command import main
from benchmarks.gauntlet.observations import LIKELIHOODS
from benchmarks.gauntlet.plans import RICHNESS
from benchmarks.gauntlet.scoring import Result
from benchmarks.gauntlet.soundness import find_flaws
from benchmarks.gauntlet.states import STATE_MODELS
from benchmarks.gauntlet.terms import TERMS
from benchmarks.gauntlet.truths import SIZES, TRUTHS

# Each study is the first seed with this truth, state model and data, and with just these terms.
SLICE = [
    ("fixed", "one season", "moderate", {"spatial": "absent"}),
    ("fixed", "one season", "rich", {"smooth": "absent"}),
    ("fixed", "several seasons", "sparse", {"spatial": "huge", "iid observers": "present"}),
    ("fixed", "dynamic", "moderate", {"iid by": "present"}),
    ("prior", "one season", "sparse", {"spatial by": "present"}),
    ("prior", "several seasons", "sparse", {"spatial ar1": "present"}),
    ("prior", "auto-logistic", "moderate", {"bym": "present"}),
    ("prior", "dynamic", "sparse", {"ar1": "huge"}),
]


def first_seed(truth, state, richness, terms):
    for seed in range(20_000):
        plan = plan_study(seed)
        sizes = sorted((term.name, term.size) for term in plan.terms)
        if (plan.truth, plan.state, plan.richness, sizes) == (truth, state, richness, sorted(terms.items())):
            return seed
    raise LookupError("No study has that shape.")


@pytest.fixture(scope="module")
def plain_seed():
    return first_seed("prior", "one season", "moderate", {})


@pytest.fixture(scope="module")
def plain(plain_seed):
    study = build_study(plain_seed)
    return study, geoocc.fit(study.surveys, **study.keywords)


def flaws(study, fit):
    return find_flaws(fit, fit.predict(study.places), study.tries)


def test_a_slice_of_studies_is_sound_and_covers_the_truth():
    results = [run_study(first_seed(*shape)) for shape in SLICE]
    assert {result.seed: result.flaws for result in results if result.flaws} == {}
    for quantity in ("psi", "coefficients"):
        shares = np.array([result.coverage[quantity] for result in results])
        assert shares.mean() + 2 * shares.std(ddof=1) / len(shares) ** 0.5 >= 0.92
        assert shares.mean() >= 0.8


def test_a_collapsed_interval_is_unsound(plain):
    study, fit = plain
    assert flaws(study, fit) == []
    trace = fit.trace.copy()
    trace[..., 1] = np.maximum(trace[..., 1], np.quantile(trace[..., 1], 0.6))
    assert flaws(study, replace(fit, trace=trace)) == ["an interval of no width"]
    one_draw = fit.draws[:, [0] * fit.draws.shape[1]]
    assert flaws(study, replace(fit, draws=one_draw)) == ["an interval of no width"]


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"converged": False}, "did not converge"),
        ({"waic": np.nan}, "WAIC not finite"),
        ({"log_marginal_likelihood": 5.0}, "impossible log marginal likelihood"),
        ({"log_marginal_likelihood": -1.0}, "impossible log marginal likelihood"),
        ({"log_marginal_likelihood": -1e6}, "impossible log marginal likelihood"),
        ({"log_marginal_likelihood": np.nan}, "impossible log marginal likelihood"),
        (
            {"checks": [{"name": "convergence", "passed": True}, {"name": "approximation", "passed": False}]},
            "failed the approximation check",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::geoocc.GeooccWarning")
def test_a_bad_record_is_unsound(plain, change, flaw):
    study, fit = plain
    assert flaws(study, replace(fit, record=fit.record | change)) == [flaw]


@pytest.mark.parametrize(
    ("bias", "width", "uniform"), [(0, 1, True), (0, 0.7, False), (0, 1.5, False), (0.4, 1, False)]
)
def test_ranks_are_uniform_only_for_the_right_posterior(bias, width, uniform):
    random, studies = np.random.default_rng(0), []
    for _ in range(300):
        truths = 0.9 * random.normal() + 0.19**0.5 * random.normal(size=4)  # correlated, as psi is between sites
        studies.append([ranks.rank_among(random, true, random.normal(bias, width, ranks.DRAWS)) for true in truths])
    p_value = ranks.uniformity(studies)
    assert p_value > 0.01 if uniform else p_value < 1e-4


@pytest.mark.parametrize(
    ("truth", "share", "holds"),
    [
        ("prior", 0.95, True),
        ("prior", 0.88, False),
        ("prior", 1.0, False),
        ("fixed", 1.0, True),
        ("fixed", 0.88, False),
    ],
)
def test_only_truths_from_the_prior_have_an_upper_target(truth, share, holds):
    shares = np.random.default_rng(0).binomial(20, share, 300) / 20
    results = [Result(seed, 1, "auto", truth, {}, {}, coverage={"psi": one}) for seed, one in enumerate(shares)]
    assert (targets.failures(results) == []) == holds


def test_a_run_resumes_from_its_file_and_reports_what_raised(plain_seed, tmp_path, monkeypatch, capsys):
    def refuse(*arguments, **keywords):
        raise geoocc.GeooccError("No fit today.")

    out = tmp_path / "runs.jsonl"
    options = ["--workers", "1", "--out", str(out)]
    assert main([str(plain_seed), *options]) == 0
    first = capsys.readouterr().out
    out.write_text(out.read_text() + '{"seed": 9')

    monkeypatch.setattr(geoocc, "fit", refuse)
    assert main([str(plain_seed), *options]) == 0
    assert capsys.readouterr().out == first
    assert main([str(plain_seed), str(plain_seed + 1), *options]) == 1
    assert json.loads(out.read_text().splitlines()[-1])["seed"] == plain_seed + 1
    capsys.readouterr()
    assert main(["--summarise", *options]) == 1
    assert "raised GeooccError: No fit today." in capsys.readouterr().out


def test_the_first_seeds_cover_every_shape():
    plans = [plan_study(seed) for seed in range(500)]
    terms = [(plan, term) for plan in plans for term in plan.terms]
    assert {(term.name, term.size) for _, term in terms} == set(itertools.product(TERMS, SIZES))
    assert {(term.name, plan.truth) for plan, term in terms} == set(itertools.product(TERMS, TRUTHS))
    assert {(term.part, term.size) for _, term in terms} == set(itertools.product(STATE_MODELS["dynamic"].parts, SIZES))
    crossed = {(plan.truth, plan.state, plan.richness) for plan in plans}
    assert crossed == set(itertools.product(TRUTHS, STATE_MODELS, RICHNESS))
    crossed = {(plan.likelihood, plan.effort.ragged, plan.effort.heavy_tails) for plan in plans}
    assert crossed == set(itertools.product(LIKELIHOODS, [False, True], [False, True]))
    assert {plan.effort.area for plan in plans} == set(areas.AREAS)


def test_a_seed_gives_one_study_and_scale_enlarges_it():
    seed = first_seed(*SLICE[0])
    study, again, larger = build_study(seed), build_study(seed), build_study(seed, scale=3)
    assert np.array_equal(study.psi, again.psi)
    assert np.array_equal(study.surveys.detections, again.surveys.detections)
    assert larger.formulas == study.formulas
    assert len(larger.surveys.site_ids) == 3 * len(study.surveys.site_ids)
    assert len(larger.keywords["mesh"].nodes) > 2 * len(study.keywords["mesh"].nodes)


def test_random_waves_have_the_matern_covariance():
    distances = np.array([0, 0.25, 0.5, 1, 2])
    fields = gaussians.wave_field(np.random.default_rng(0), np.column_stack([distances, 0 * distances]), 1.0, 3000)
    scaled = 8**0.5 * distances + 1e-9
    assert fields[:, 0] @ fields / len(fields) == pytest.approx(scaled * k1(scaled), abs=0.08)


def test_fields_on_a_mesh_have_its_precision():
    mesh, edge = areas.coarse_mesh(areas.outline("disc"), 60)
    fields = gaussians.mesh_field(np.random.default_rng(0), mesh, 5 * edge, 20_000)
    white = fields @ np.linalg.cholesky(mesh.precision(5 * edge, 1.0).toarray())
    assert np.abs(np.cov(white.T) - np.eye(len(mesh.nodes))).max() < 0.05
