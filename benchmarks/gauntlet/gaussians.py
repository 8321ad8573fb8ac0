"""Draws of effects with sigma 1, written from the equations in docs/models.md. They share no code with the engine."""

import numpy as np
import shapely
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import geoocc

WAVES = 1000  # a sum of this many is Gaussian for all that a survey can tell


def wave_field(random: np.random.Generator, xy: np.ndarray, reach: float, copies: int) -> np.ndarray:
    """(copies, places) Matérn fields of smoothness 1 and range `reach`, with no mesh.

    The field's spectrum is a bivariate t distribution with two degrees of freedom, which the frequencies follow.
    """
    fields = np.empty((copies, len(xy)))
    for field in fields:
        frequencies = 8**0.5 / reach * random.normal(size=(2, WAVES)) / np.sqrt(random.chisquare(2, WAVES))
        phases = random.uniform(0, 2 * np.pi, WAVES)
        field[:] = (2 / WAVES) ** 0.5 * np.cos(xy @ frequencies + phases).sum(axis=1)
    return fields


def mesh_field(random: np.random.Generator, mesh: geoocc.Mesh, reach: float, copies: int) -> np.ndarray:
    """(copies, nodes) fields whose precision is `mesh.precision(reach)`, which is tau² K C⁻¹ K.

    Solving with K stays accurate at the prior's longest ranges, where the precision itself cannot be factorised.
    """
    kappa_squared = 8 / reach**2
    tau = (4 * np.pi * kappa_squared) ** -0.5
    mass = mesh.mass()
    noise = np.sqrt(mass.diagonal())[:, None] * random.normal(size=(len(mesh.nodes), copies))
    return splu(kappa_squared * mass + mesh.stiffness()).solve(noise).T / tau


def autoregress(independent: np.ndarray, rho: float) -> np.ndarray:
    """Independent rows made into a stationary series, with correlation `rho` from each row to the next."""
    series = independent.copy()
    for step in range(1, len(series)):
        series[step] = rho * series[step - 1] + (1 - rho**2) ** 0.5 * independent[step]
    return series


def intrinsic(random: np.random.Generator, structure: np.ndarray, free: int) -> np.ndarray:
    """A draw with this singular precision, less its `free` unbounded directions, scaled to unit typical variance."""
    values, vectors = np.linalg.eigh(structure)
    vectors, spreads = vectors[:, free:], values[free:] ** -0.5
    root = (vectors * spreads) @ vectors.T  # the symmetric root does not depend on LAPACK's choice of eigenvectors
    typical = np.exp(np.log((root**2).sum(axis=1)).mean())
    return root @ random.normal(size=len(structure)) / typical**0.5


def random_walk(random: np.random.Generator, knots: int) -> np.ndarray:
    """A second-order random walk about its straight line."""
    bends = np.diff(np.eye(knots), 2, axis=0)
    return intrinsic(random, bends.T @ bends, free=2)


def besag(random: np.random.Generator, polygons: np.ndarray) -> np.ndarray:
    """An intrinsic autoregression on the polygons that touch. Each component stands alone, as does an island."""
    touching = shapely.intersects(polygons[:, None], polygons) & ~np.eye(len(polygons), dtype=bool)
    structure = np.diag(touching.sum(axis=1)) - touching.astype(float)
    count, component = connected_components(touching)
    effects = random.normal(size=len(polygons))
    for members in (np.flatnonzero(component == one) for one in range(count)):
        if len(members) > 1:
            effects[members] = intrinsic(random, structure[np.ix_(members, members)], free=1)
    return effects
