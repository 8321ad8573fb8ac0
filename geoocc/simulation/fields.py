"""Random fields, drawn without the meshes and sparse matrices that fit them, so that each tests the other."""

import numpy as np
import shapely
from scipy import fft


def matern(random: np.random.Generator, shape: tuple[int, int], reach: float, smoothness: float = 1.0) -> np.ndarray:
    """A Matérn field of unit variance on a grid, from its spectrum. `reach` is its range, in cells."""
    # The transform wraps round, so the far sides are kept two ranges apart.
    padded = [fft.next_fast_len(int(side + 2 * reach), real=True) for side in shape]
    down, across = (2 * np.pi * fft.fftfreq(side) for side in padded)
    spectrum = (8 * smoothness / reach**2 + down[:, None] ** 2 + across**2) ** -(smoothness + 1)
    amplitude = np.sqrt(spectrum / spectrum.mean())[:, : padded[1] // 2 + 1]
    return fft.irfft2(amplitude * fft.rfft2(random.standard_normal(padded)), padded)[: shape[0], : shape[1]]


def besag_york_mollie(random: np.random.Generator, polygons: np.ndarray, mix: float) -> np.ndarray:
    """An effect of typical variance 1 for each polygon, of which the share `mix` follows its neighbours."""
    from scipy.sparse.csgraph import connected_components, laplacian

    touching = shapely.intersects(polygons[:, None], polygons) & ~np.eye(len(polygons), dtype=bool)
    count, component = connected_components(touching)
    structured = random.standard_normal(len(polygons))
    for members in (np.flatnonzero(component == one) for one in range(count)):
        if len(members) > 1:
            values, vectors = np.linalg.eigh(laplacian(1.0 * touching[np.ix_(members, members)]))
            root = vectors[:, 1:] / np.sqrt(values[1:]) @ vectors[:, 1:].T
            typical = np.exp(np.log((root**2).sum(axis=1)).mean())
            structured[members] = root @ structured[members] / np.sqrt(typical)
    return np.sqrt(mix) * structured + np.sqrt(1 - mix) * random.standard_normal(len(polygons))
