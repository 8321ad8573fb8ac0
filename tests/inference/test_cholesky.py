import numpy as np
import pytest
import scipy.sparse as sp

from geoocc import limits
from geoocc.errors import GeooccError
from geoocc.inference.cholesky import Pattern


def lattice(side):
    line = sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line)), np.array([(i, j, 0.0) for i in range(side) for j in range(side)])


@pytest.mark.parametrize("seed", range(12))
def test_factor_matches_dense_algebra(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 300))
    root = sp.random_array((size, size), density=random.choice([0.002, 0.01, 0.05]), rng=random)
    matrix, positions = root @ root.T + sp.eye_array(size), [None, random.random((size, 3))][seed % 2]
    if seed % 3 == 0:
        matrix, positions = lattice(5 + seed)
        matrix, size = matrix @ matrix, len(positions)
        positions[:3] = np.nan
    pattern, dense = Pattern(matrix, positions), matrix.toarray()
    values = pattern.values(matrix)
    factor, inverse, block = pattern.factorise(values), np.linalg.inv(dense), random.normal(size=(size, 4))
    vector = block[:, 0].copy()
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(pattern.multiply(values, vector), dense @ vector, atol=1e-10)
    np.testing.assert_allclose(factor.solve(vector), inverse @ vector, atol=1e-10)
    np.testing.assert_allclose(factor.solve(block), inverse @ block, atol=1e-10)
    np.testing.assert_allclose(factor.selected_inverse(), inverse[pattern.rows, pattern.columns], atol=1e-10)
    colour = factor.backward(np.eye(size))
    np.testing.assert_allclose(colour @ colour.T, inverse, atol=1e-10)
    np.testing.assert_allclose(factor.whiten(colour @ vector), vector, atol=1e-10)
    product = block @ block[::-1].T
    np.testing.assert_allclose(
        pattern.outer(block, block[::-1]), (product + product.T)[pattern.rows, pattern.columns] / 2
    )


def test_indefinite_matrix_has_no_factor():
    matrix, positions = lattice(8)
    pattern = Pattern(matrix, positions)
    assert pattern.factorise(pattern.values(matrix - sp.eye_array(64))) is None
    assert pattern.factorise(pattern.values(matrix) * np.nan) is None


def test_dissection_work_grows_as_theory_says():
    small, large = (Pattern(*lattice(side)).operations for side in (50, 100))
    assert large / small < 10  # side cubed; a band would take side to the fourth


def test_oversized_factor_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FACTOR_BYTES", 1000)
    with pytest.raises(GeooccError, match="longer max_edge"):
        Pattern(*lattice(10))
