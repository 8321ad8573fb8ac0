"""Compiled derivatives, up to the third, of a network of softplus nodes.

The state vector holds the unknowns and then softplus(u) for each node, where a node's input u is a sparse linear
function of what comes before it. The output is linear in the state. Every occupancy log-likelihood has this form.
"""

from math import factorial
from typing import NamedTuple

import numpy as np

from geoocc.inference.compiled import kernel


class Network(NamedTuple):
    """Nodes' inputs as the rows of a sparse matrix over the state, in layers that depend only on earlier ones."""

    start: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    layers: np.ndarray
    output: np.ndarray


class Slopes(NamedTuple):
    """The pattern of the gradients of the nodes' inputs: by row, and by column as places in the rows."""

    start: np.ndarray
    columns: np.ndarray
    column_start: np.ndarray
    nodes: np.ndarray
    places: np.ndarray


_EXP = tuple(1 / factorial(power) for power in range(14, -1, -1))
_ATANH = tuple(2 / power for power in range(29, 0, -2))


@kernel
def activate(inputs: np.ndarray, softplus: np.ndarray, sigmoid: np.ndarray) -> None:
    """log(1 + exp(u)) and its derivative, to 1e-14. Series vectorise, where libm's calls would take most of a fit."""
    for i in range(len(inputs)):
        u = inputs[i]
        reduced, small = -min(abs(u), 40.0) / 64, 0.0
        for coefficient in _EXP:
            small = small * reduced + coefficient
        for _ in range(6):
            small *= small
        shared = 1 / ((2 + small) * (1 + small))
        ratio, series = small * (1 + small) * shared, 0.0
        for coefficient in _ATANH:
            series = series * (ratio * ratio) + coefficient
        softplus[i] = (u + abs(u)) / 2 + ratio * series
        sigmoid[i] = (1.0 if u > 0 else small) * (2 + small) * shared


@kernel
def evaluate(network: Network, state: np.ndarray, inputs: np.ndarray, sigmoid: np.ndarray) -> float:
    """Complete a state that holds the unknowns, and return the output."""
    start, columns, weights, offset, layers, output = network
    size = len(state) - len(inputs)
    for layer in range(len(layers) - 1):
        begin, end = layers[layer], layers[layer + 1]
        for node in range(np.uint64(begin), np.uint64(end)):
            total = offset[node]
            for entry in range(start[node], start[node + np.uint64(1)]):
                total += weights[entry] * state[columns[entry]]
            inputs[node] = total
        activate(inputs[begin:end], state[size + begin : size + end], sigmoid[begin:end])
    total = 0.0
    for i in range(len(state)):
        total += output[i] * state[i]
    return total


@kernel
def evaluate_each(network: Network, draws: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    size = draws.shape[1]
    for draw in range(len(draws)):
        for i in range(size):
            scratch[0, i] = draws[draw, i]
        out[draw] = evaluate(network, scratch[0], scratch[1, size:], scratch[2, size:])


@kernel
def differentiate(network: Network, sigmoid: np.ndarray, adjoint: np.ndarray) -> None:
    """The output's derivative with respect to each entry of the state; the gradient comes first."""
    start, columns, weights, _, _, output = network
    size = len(adjoint) - len(sigmoid)
    for i in range(len(adjoint)):
        adjoint[i] = output[i]
    for node in range(len(sigmoid) - 1, -1, -1):
        pull = adjoint[size + node] * sigmoid[node]
        for entry in range(start[node], start[node + 1]):
            adjoint[columns[entry]] += weights[entry] * pull


@kernel
def propagate(network: Network, slopes: Slopes, sigmoid: np.ndarray, values: np.ndarray, work: np.ndarray) -> None:
    """The gradient of each input past the first layer, whose gradients are constant. `work` is zero."""
    size = len(work)
    for node in range(network.layers[1], len(sigmoid)):
        for entry in range(network.start[node], network.start[node + 1]):
            child = np.int64(network.columns[entry]) - size
            if child < 0:
                work[network.columns[entry]] += network.weights[entry]
            else:
                weight = network.weights[entry] * sigmoid[child]
                for place in range(slopes.start[child], slopes.start[child + 1]):
                    work[slopes.columns[place]] += weight * values[place]
        for place in range(slopes.start[node], slopes.start[node + 1]):
            values[place] = work[slopes.columns[place]]
            work[slopes.columns[place]] = 0.0


@kernel
def gram(
    slopes: Slopes,
    values: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """The weighted sum of each gradient's outer product, on a pattern's lower triangle. `work` is zero."""
    for j in range(len(work)):
        for entry in range(slopes.column_start[j], slopes.column_start[j + 1]):
            node, own = slopes.nodes[entry], slopes.places[entry]
            weight = weights[node] * values[own]
            for place in range(own, slopes.start[node + 1]):
                work[slopes.columns[place]] += weight * values[place]
        for entry in range(start[j], start[j + 1]):
            out[entry] = work[rows[entry]]
            work[rows[entry]] = 0.0


@kernel
def spread(
    slopes: Slopes,
    values: np.ndarray,
    covariance: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add the covariance times each gradient, on that gradient's own pattern, to `out`."""
    for j in range(len(work)):
        for entry in range(start[j], start[j + 1]):
            work[rows[entry]] = covariance[entry]
        for entry in range(slopes.column_start[j], slopes.column_start[j + 1]):
            own = slopes.places[entry]
            total = work[j] * values[own]
            for place in range(own + np.uint64(1), slopes.start[slopes.nodes[entry] + 1]):
                total += work[slopes.columns[place]] * values[place]
                out[place] += work[slopes.columns[place]] * values[own]
            out[own] += total


@kernel
def third_derivative(
    network: Network,
    slopes: Slopes,
    sigmoid: np.ndarray,
    adjoint: np.ndarray,
    values: np.ndarray,
    spreads: np.ndarray,
    variance: np.ndarray,
    trace: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
    missing: float,
) -> None:
    """Add the gradient of tr(S ∇²output) to the head of `out`, by a reverse sweep.

    `spreads` holds S times each gradient, and is overwritten by that gradient's adjoint. `variance` is scratch for
    each input's variance, `trace` for tr(S ∇²u), and the tail of `out` for the adjoint of u. The curvature of nodes
    past the first layer is scaled by `missing`.
    """
    size = len(work)
    for node in range(len(sigmoid)):
        bend = sigmoid[node] * (1 - sigmoid[node])
        total, share = 0.0, 1.0 if node < network.layers[1] else missing
        for place in range(slopes.start[node], slopes.start[node + 1]):
            total += values[place] * spreads[place]
            spreads[place] *= 2 * share * adjoint[size + node] * bend
        variance[node] = share * total
        total = 0.0
        for entry in range(network.start[node], network.start[node + 1]):
            child = np.int64(network.columns[entry]) - size
            if child >= 0:
                slope = sigmoid[child]
                total += network.weights[entry] * slope * (trace[child] + (1 - slope) * variance[child])
        trace[node] = total
        out[size + node] = adjoint[size + node] * bend * (total + (1 - 2 * sigmoid[node]) * variance[node])
    for node in range(len(sigmoid) - 1, -1, -1):
        for place in range(slopes.start[node], slopes.start[node + 1]):
            work[slopes.columns[place]] = spreads[place]
        for entry in range(network.start[node], network.start[node + 1]):
            child, weight = np.int64(network.columns[entry]) - size, network.weights[entry]
            total = out[size + node]
            if child >= 0:
                weight *= sigmoid[child]
                for place in range(slopes.start[child], slopes.start[child + 1]):
                    total += (1 - sigmoid[child]) * values[place] * work[slopes.columns[place]]
                    spreads[place] += weight * work[slopes.columns[place]]
            out[network.columns[entry]] += weight * total
