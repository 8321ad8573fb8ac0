"""Fits whose field loses nothing to interpolation, so that brute force on their draws gives every statistic."""

from dataclasses import replace


def with_a_rigid_field(fit):
    """The fit with its one term moving as a whole from draw to draw, about the same mean surface."""
    ((_, term),) = fit.model.terms
    draws = fit.draws.copy()
    field = draws[term.start : term.start + term.size]
    field[:] = field.mean(axis=1, keepdims=True) + field[0] - field[0].mean()
    return replace(fit, draws=draws)
