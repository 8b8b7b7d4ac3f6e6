"""Accumulated local effects (ALE): how a node's model responds to one parent.

Each step along the parent is evaluated only on the rows nearest to it, so the other parents keep values that occur
there. Partial dependence would evaluate every row at every value, far from the data if the parents are dependent.

References
----------
Apley and Zhu (2020), Visualizing the effects of predictor variables in black box supervised learning models, Journal
of the Royal Statistical Society B 82.
"""

import numpy as np
from scipy.special import ndtri

from hbnlib.cpds.base import ContinuousModel, DiscreteModel, Parents
from hbnlib.inference.network_parts import NetworkParts

_GRID_SIZE = 41
_NEIGHBOR_COUNT = 100  # rows for each step along a continuous parent
_RANGE_TOLERANCE = 0.02  # proportion of the child's range by which a saturating curve may exceed that range
_NOISE_QUANTILES = ndtri((np.arange(1000) * 618 % 1000 + 0.5) / 1000)  # in a low-discrepancy order


def compute_response_curve(
    network: NetworkParts, samples: list[np.ndarray], parent: int, child: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of parent values, and the child's response at each.

    The response is the mean with the 5% and 95% quantiles, or the probability of each state. Local effects that were
    computed from the training rows take precedence over those from `samples`, which are drawn from the network.
    """
    numbering = network.numbering
    curve = network.curves.get((numbering.order[parent], numbering.order[child]))
    if curve is None:
        curve = compute_local_effects(network, parent, child, [samples[member] for member in numbering.families[child]])
    values = curve[:, 0]
    table = curve[:, 1:]
    if discretizer := numbering.discretizers.get(child):
        quantiles = [
            np.interp([0.05, 0.95], levels, discretizer.grid) for levels in table @ discretizer.cdfs(discretizer.grid).T
        ]
        return values, np.column_stack([table @ discretizer.state_means, quantiles])
    return values, table


def compute_local_effects(network: NetworkParts, parent: int, child: int, family: Parents) -> np.ndarray:
    """Return one row per grid value: the parent's value, then the response as in `compute_response_curve`.

    `family` has the values of the parents, followed by those of the child.
    """
    model = network.numbering.models[child]
    index = network.numbering.families[child].index(parent)
    state_count = network.numbering.n_states[parent]
    *parents, child_values = family
    values = parents[index]
    grid: np.ndarray
    if state_count:
        grid = np.arange(state_count)
        is_ordered = network.schema[network.numbering.order[parent]].order is not None
        neighbor_count = max(2 * len(values) // state_count, _NEIGHBOR_COUNT) if is_ordered else len(values)
    else:
        first, last = np.quantile(values, [0.01, 0.99])
        grid = np.linspace(first, last, _GRID_SIZE)
        neighbor_count = _NEIGHBOR_COUNT

    def select_neighbors(centers: np.ndarray) -> list[np.ndarray]:
        nearest = np.argsort(abs(values - centers[:, None]), axis=1, kind="stable")[:, :neighbor_count]
        return [column[nearest] for column in parents]

    def compute_means(columns: Parents) -> np.ndarray:
        if isinstance(model, ContinuousModel):
            return model.compute_mean(columns).mean(axis=-1)[..., None]
        assert isinstance(model, DiscreteModel)
        return np.exp(model.log_probabilities(columns)).mean(axis=-2)

    neighbors = select_neighbors((grid[:-1] + grid[1:]) / 2)
    neighbors[index] = np.stack([grid[:-1], grid[1:]])[..., None]
    lower, upper = compute_means(np.broadcast_arrays(*neighbors))
    curve = np.vstack([np.zeros(lower.shape[1]), (upper - lower).cumsum(axis=0)])
    indices = np.arange(len(grid))
    positions = np.interp(values, grid, indices)  # in two stages, so that no ratio of units overflows
    curve += compute_means(parents) - [np.interp(positions, indices, column).mean() for column in curve.T]

    low, high = (0, 1) if model.n_states else (child_values.min(), child_values.max())
    excess = abs(curve - curve.clip(low, high)).max(axis=1)
    is_kept = (excess <= max(_RANGE_TOLERANCE * (high - low), np.sort(excess)[:2].max())) | bool(state_count)
    if model.n_states:
        curve = curve.clip(0)
        return np.column_stack([grid, curve / curve.sum(axis=1, keepdims=True)])[is_kept]
    neighbors = select_neighbors(grid)
    neighbors[index] = grid[:, None]
    row_indices = np.arange(len(_NOISE_QUANTILES)) % min(neighbor_count, len(values))
    draws = model.from_noise(_NOISE_QUANTILES, [column.take(row_indices, axis=1, mode="clip") for column in neighbors])
    band = np.quantile(draws, [0.05, 0.95], axis=1).T - compute_means(neighbors) + curve
    return np.column_stack([grid, np.hstack([curve, band]).clip(low, high)])[is_kept]
