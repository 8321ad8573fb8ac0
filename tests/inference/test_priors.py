import numpy as np
import pytest
import scipy.sparse as sp
import shapely
from chains import differences
from scipy.special import ndtri

from geoocc import build_mesh
from geoocc.gis.regions import read_regions
from geoocc.inference.priors import Hyperparameter
from geoocc.model.blocks import TREND_SD, prior_block
from geoocc.model.terms import Grouped, Regional, Serial, Smooth, Spatial, Statement

MESH = build_mesh(shapely.box(0, 0, 10, 10), max_edge=(3, 6))
NODES = len(MESH.nodes)
# A block of six, a pair, and an island.
BOXES = [(x, y) for x in range(3) for y in range(2)] + [(5, 0), (6, 0), (9, 9)]
REGIONS = {"r": read_regions([shapely.box(x, y, x + 1, y + 1) for x, y in BOXES])}
RANGE, SIGMA, RHO, MIX = (Statement(name) for name in ("range", "sigma", "rho", "mix"))
TERMS = {
    "field": (Spatial(name="", size=NODES, priors=[RANGE, SIGMA]), [4.0, 1.3]),
    "ar1 field": (Spatial(name="", size=3 * NODES, time="ar1", priors=[RANGE, SIGMA, RHO]), [7.0, 0.6, -0.4]),
    "iid field": (Spatial(name="", size=2 * NODES, time="iid", priors=[RANGE, SIGMA]), [30.0, 0.6]),
    "smooth": (Smooth(name="", size=12, expression="x", low=0, high=1, priors=[SIGMA]), [0.7]),
    "iid": (Grouped(name="", size=4, group="g", labels=list("abcd"), priors=[SIGMA]), [2.0]),
    "ar1": (Serial(name="", size=5, group="t", priors=[SIGMA, RHO]), [1.5, 0.6]),
    "bym": (Regional(name="", size=9, group="r", labels=list("123456789"), priors=[SIGMA, MIX]), [1.5, 0.7]),
}


def dense(precision, values):
    pairs = zip(precision.weigh(list(values)).weights, precision.matrices, strict=True)
    return sum(weight * sp.csr_array(matrix).toarray() for weight, matrix in pairs)


def covariance(name):
    term, values = TERMS[name]
    block = prior_block(term, MESH, REGIONS)
    return block.basis @ np.linalg.inv(dense(block.precision, values)) @ block.basis.T


@pytest.mark.parametrize("name", TERMS)
def test_determinant_and_slopes_match_dense_algebra(name):
    term, values = TERMS[name]
    precision, values = prior_block(term, MESH, REGIONS).precision, np.array(values)
    found = precision.weigh(list(values))
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(dense(precision, values))[1], abs=1e-5)
    slopes = differences(lambda at: np.linalg.slogdet(dense(precision, at))[1], values, 1e-4)
    np.testing.assert_allclose(found.determinant_slopes, slopes, rtol=1e-4, atol=1e-4)
    slopes = differences(lambda at: precision.weigh(list(at)).weights, values)
    np.testing.assert_allclose(found.weight_slopes, slopes, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", TERMS)
def test_carrying_takes_one_prior_to_another(name):
    term, old = TERMS[name]
    precision, new = prior_block(term, MESH, REGIONS).precision, [0.6 * value for value in old]
    carried = precision.carry(np.linalg.cholesky(np.linalg.inv(dense(precision, old))), old, new)
    np.testing.assert_allclose(carried.T @ dense(precision, new) @ carried, np.eye(precision.size), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "rho"), [("ar1 field", [-0.9]), ("ar1 field", [0.0]), ("ar1 field", [0.99]), ("iid field", [])]
)
def test_temporal_modes_split_a_space_time_prior(name, rho):
    field, values = prior_block(TERMS[name][0], MESH, REGIONS).precision, [7.0, 0.6, *rho]
    rotation, matrices = np.kron(field.temporal_modes(values), np.eye(NODES)), field.inner.matrices
    weights = field.modal_weights(values).reshape(-1, len(matrices))
    split = sp.block_diag(
        [sum(weight * matrix for weight, matrix in zip(row, matrices, strict=True)) for row in weights]
    )
    np.testing.assert_allclose(rotation.T @ dense(field, values) @ rotation, split.toarray(), atol=1e-8)


def test_a_smooth_keeps_its_line_as_sigma_vanishes():
    block, line = prior_block(TERMS["smooth"][0], MESH, REGIONS), (np.arange(12) - 5.5) / np.arange(12).std()
    root = np.linalg.inv(np.linalg.cholesky(dense(block.precision, [1e-8]))) @ block.basis.T
    np.testing.assert_allclose(root.T @ root, TREND_SD**2 * np.outer(line, line), rtol=1e-6)


def test_fields_and_series_have_their_stated_covariance():
    lags = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    np.testing.assert_allclose(covariance("ar1"), 1.5**2 * 0.6**lags)
    space = np.linalg.inv(MESH.precision(7.0, 0.6).toarray())
    np.testing.assert_allclose(covariance("ar1 field"), np.kron((-0.4) ** lags[:3, :3], space), atol=1e-10)


def test_bym_is_scaled_and_centred_in_each_component():
    adjacency, structured = REGIONS["r"].adjacency().toarray(), np.eye(9)
    for members in (slice(0, 6), slice(6, 8)):
        links = adjacency[members, members]
        inverse = np.linalg.pinv(np.diag(links.sum(axis=1)) - links)
        structured[members, members] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    np.testing.assert_allclose(covariance("bym"), 1.5**2 * (0.7 * structured + 0.3 * np.eye(9)), atol=1e-10)


def test_smooth_is_centred_with_unit_typical_variance_about_its_line():
    found, line = covariance("smooth"), np.arange(12) - 5.5
    np.testing.assert_allclose(found.sum(axis=0), 0, atol=1e-8)
    detrend = np.eye(12) - np.outer(line, line) / (line @ line)
    assert np.exp(np.log((detrend @ found @ detrend).diagonal()).mean()) == pytest.approx(0.7**2)


@pytest.mark.parametrize(
    ("kind", "value", "holds"),
    [("range", 300.0, lambda v: v < 300), ("sigma", 2.0, lambda v: v > 2), ("rho", 0.6, lambda v: abs(v) > 0.6)],
)
def test_penalised_priors_mean_what_they_say(kind, value, holds):
    hyperparameter = Hyperparameter.penalised(kind, value, 0.15)
    values = np.array([hyperparameter.transform(score)[0] for score in ndtri((np.arange(4000) + 0.5) / 4000)])
    assert holds(values).mean() == pytest.approx(0.15, abs=1e-3)
    for score in (-2.0, -0.3, 0.4, 1.5):
        slope = differences(lambda at: hyperparameter.transform(at[0])[0], np.array([score]))[0]
        assert hyperparameter.transform(score)[1] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("reach", [1e3, 1e6, 1e9, 1e12])
def test_a_field_of_any_range_has_a_proper_prior(reach):
    precision = prior_block(TERMS["field"][0], MESH, REGIONS).precision
    assert np.linalg.eigvalsh(dense(precision, [reach, 1.0])).min() > 0
