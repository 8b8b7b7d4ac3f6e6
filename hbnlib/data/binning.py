"""Cut points that discretize continuous columns, one at a time or for all variables of a graph.

Bins are closed on the right. NaN is a missing value.
"""

import heapq
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from scipy.special import xlogy

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import MISSING

GRID_SIZE = 48  # the number of quantiles that are candidate cut points
COARSE_BIN_COUNT = 4
MAX_BINS = 16
MAX_BINNED_CPT_SIZE = 2**16  # cells in the CPT of a family with a discretized member

type ParentSets = Mapping[int, Sequence[int]]  # the parents of each variable


def assign_bins(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the bin index of each value, or MISSING for NaN.

    >>> assign_bins(np.array([1, 2, 3, np.nan]), np.array([2.0])).tolist()
    [0, 0, 1, -1]
    """
    return np.where(np.isnan(values), MISSING, cuts.searchsorted(values)).astype(np.int16)


def compute_uniform_cuts(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the cut points of equal-width bins."""
    return np.unique(np.linspace(np.nanmin(values), np.nanmax(values), bins + 1)[1:-1])


def compute_quantile_cuts(values: np.ndarray, bins: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the cut points of equal-frequency bins, as far as ties allow. No bin is empty.

    >>> compute_quantile_cuts(np.array([0, 0, 0, 0, 0, 0, 10, 20, 30]), 3).tolist()
    [5.0]
    """
    is_observed = ~np.isnan(values)
    totals: np.ndarray
    if weights is None:
        distinct, totals = np.unique(values[is_observed], return_counts=True)
    else:
        distinct, value_indices = np.unique(values[is_observed], return_inverse=True)
        totals = np.bincount(value_indices, weights[is_observed])
    if len(distinct) < 2:
        return np.empty(0)
    cdf = totals.cumsum()[:-1] / totals.sum()
    cdf_midpoints = (cdf[:-1] + cdf[1:]) / 2
    nearest = np.unique(cdf_midpoints.searchsorted(np.arange(1, bins) / bins))
    return np.array([_round_midpoint(distinct[i], distinct[i + 1]) for i in nearest], float)


def compute_entropy_cuts(values: np.ndarray, classes: np.ndarray, bins: int) -> np.ndarray:
    """Return the cut points of Fayyad and Irani (1993): recursive minimum-entropy splits with an MDL stopping rule.

    Splits are applied in order of decreasing gain, which matters only if they would give more than `bins` bins.
    """
    is_observed = ~np.isnan(values) & (classes != MISSING)
    distinct, value_indices = np.unique(values[is_observed], return_inverse=True)
    cumulative_counts = _compute_cumulative_counts(value_indices, len(distinct), classes[is_observed], None)
    cuts: list[float] = []
    splits = _find_mdl_split(cumulative_counts, 0, len(distinct))
    while splits and len(cuts) < bins - 1:
        _, start, middle, stop = heapq.heappop(splits)
        cuts.append(_round_midpoint(distinct[middle - 1], distinct[middle]))
        for split in _find_mdl_split(cumulative_counts, start, middle) + _find_mdl_split(
            cumulative_counts, middle, stop
        ):
            heapq.heappush(splits, split)
    return np.sort(cuts)


def compute_neighbor_cuts(
    values: np.ndarray, neighbors: Sequence[np.ndarray], bins: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the cut points, for at most `bins` bins, that minimize the description length of the `neighbors` codes.

    Each cut costs ln(GRID_SIZE) nats, plus the BIC penalty of one more distribution for each neighbor. Dynamic
    programming finds the exact optimum on the grid. Each neighbor is scored separately, so the running time does not
    grow with the number of their joint configurations.
    """
    grid = compute_quantile_cuts(values, GRID_SIZE, weights)
    cuts = _optimize_cuts_on_grid(values, grid, neighbors, bins, weights)
    if not len(cuts):
        return cuts
    # A discontinuity between two grid points would cost two cuts, so refine the grid around the selected cuts.
    cut_indices = grid.searchsorted(cuts)
    is_near_cut = np.isin(assign_bins(values, grid), [cut_indices, cut_indices + 1])
    refined_grid = compute_quantile_cuts(
        values[is_near_cut], GRID_SIZE, None if weights is None else weights[is_near_cut]
    )
    return _optimize_cuts_on_grid(values, np.union1d(cuts, refined_grid), neighbors, bins, weights)


def _optimize_cuts_on_grid(
    values: np.ndarray, grid: np.ndarray, neighbors: Sequence[np.ndarray], bins: int, weights: np.ndarray | None
) -> np.ndarray:
    """Return the subset of `grid` with the minimum description length, by dynamic programming."""
    cells = assign_bins(values, grid)
    n_cells = len(grid) + 1
    starts, stops = np.triu_indices(n_cells + 1, 1)
    cost = np.full((n_cells + 1, n_cells + 1), np.inf)  # [i, j]: of the bin between grid points i and j
    cost[starts, stops] = np.log(min(n_cells, GRID_SIZE))
    for codes in neighbors:
        is_observed = (cells != MISSING) & (codes != MISSING)
        cumulative_counts = _compute_cumulative_counts(
            cells[is_observed], n_cells, codes[is_observed], None if weights is None else weights[is_observed]
        )
        penalty = max(np.count_nonzero(cumulative_counts[-1]) - 1, 0) * np.log(max(cumulative_counts[-1].sum(), 1)) / 2
        cost[starts, stops] += _compute_code_length(cumulative_counts[stops] - cumulative_counts[starts]) + penalty
    min_costs = [cost[0]]
    backpointers = [np.zeros(n_cells + 1, int)]
    for _ in range(1, min(bins, n_cells)):
        candidate_costs = min_costs[-1][:, None] + cost
        min_costs.append(candidate_costs.min(axis=0))
        backpointers.append(candidate_costs.argmin(axis=0))
    boundaries = [n_cells]
    best_cut_count = int(np.argmin([cost_by_end[-1] for cost_by_end in min_costs]))
    for n_cuts in range(best_cut_count, 0, -1):
        boundaries.append(backpointers[n_cuts][boundaries[-1]])
    return grid[np.array(boundaries[:0:-1], int) - 1]


def _round_midpoint(low: float, high: float) -> float:
    """Return a number with few decimals near the midpoint of `low` and `high`, so that bin labels are readable."""
    middle = low / 2 + high / 2
    width = high - low
    rounded = round(float(middle), 1 - int(np.floor(np.log10(width))))
    return rounded if low < rounded < high else float(middle if middle < high else low)


def _compute_cumulative_counts(
    cells: np.ndarray, n_cells: int, classes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return an array whose entry [i, k] is the total weight of class k in the cells before i."""
    n_classes = int(classes.max(initial=0)) + 1
    counts = np.bincount((cells.astype(np.intp) + 1) * n_classes + classes, weights, (n_cells + 1) * n_classes)
    return counts.reshape(-1, n_classes).cumsum(axis=0)


def _compute_code_length(counts: np.ndarray) -> np.ndarray:
    """Return the total count times the entropy, in nats, of `counts` along the last axis."""
    totals = counts.sum(axis=-1)
    return xlogy(totals, totals) - xlogy(counts, counts).sum(axis=-1)


def _find_mdl_split(cumulative_counts: np.ndarray, start: int, stop: int) -> list[tuple[float, int, int, int]]:
    """Return the best split of a range of distinct values as [(-gain, start, middle, stop)], or [] if MDL rejects
    it.
    """
    if stop - start < 2:
        return []
    total_counts = cumulative_counts[stop] - cumulative_counts[start]
    left_counts = cumulative_counts[start + 1 : stop] - cumulative_counts[start]
    gains = (
        _compute_code_length(total_counts)
        - _compute_code_length(left_counts)
        - _compute_code_length(total_counts - left_counts)
    )
    best = int(gains.argmax())
    split_counts = np.array([total_counts, left_counts[best], total_counts - left_counts[best]])
    n_classes = np.count_nonzero(split_counts, axis=1)
    entropies = n_classes * _compute_code_length(split_counts) / split_counts.sum(axis=1)
    log_partition_count = n_classes[0] * np.log(3) + np.log1p(-2 * 3.0 ** -n_classes[0])  # ln(3^k - 2) without overflow
    penalty = np.log(total_counts.sum() - 1) + log_partition_count - (entropies[0] - entropies[1] - entropies[2])
    return [(-gains[best], start, start + 1 + best, stop)] if gains[best] > max(penalty, 1e-9) else []


def compute_max_bins(size: float) -> int:
    """Return the bin count for `size` observations by the cube root rule, before limits on CPT size apply."""
    return int(np.clip(round(size ** (1 / 3)), 2, MAX_BINS))


def allocate_bins(
    parents: ParentSets, state_counts: Mapping[int, int], max_bin_counts: Mapping[int, int], max_cells: float
) -> dict[int, int]:
    """Return the bin count of each variable in `max_bin_counts`.

    Counts are reduced until no CPT has more than `max_cells` cells, or its discretized members have two bins each.
    `state_counts` gives the number of states of every other variable.
    """
    counts = {**state_counts, **max_bin_counts}
    families = sorted(
        ([*parent_set, child] for child, parent_set in parents.items()), key=lambda family: (-len(family), family[-1])
    )
    for family in families:
        while prod(counts[v] for v in family) > min(max_cells, MAX_BINNED_CPT_SIZE):
            count, v = max(((counts[v], v) for v in family if v in max_bin_counts), default=(0, 0))
            if count <= 2:
                break
            counts[v] -= 1
    return {v: counts[v] for v in max_bin_counts}


def compute_variable_cuts(table: EncodedTable, parents: ParentSets, counts: Mapping[int, int]) -> dict[int, np.ndarray]:
    """Return the cut points of each continuous variable, for at most `counts[v]` bins.

    Supervised cuts against its parents and children come first, and median splits of its largest bins add the rest.
    """
    neighbors: dict[int, set[int]] = {v: set() for v in range(table.n_variables)}
    for child, parent_set in parents.items():
        for parent in parent_set:
            if child in neighbors and parent in neighbors:  # a latent node has no values yet
                neighbors[child].add(parent)
                neighbors[parent].add(child)
    codes = bin_coarsely(table)[0]
    cuts = {}
    for v, values in table.values.items():
        neighbor_codes = [codes[neighbor] for neighbor in sorted(neighbors[v])]
        supervised_cuts = compute_neighbor_cuts(values, neighbor_codes, counts[v], table.weights)
        cuts[v] = _split_largest_bins(values, supervised_cuts, counts[v], table.weights)
    return cuts


def _split_largest_bins(values: np.ndarray, cuts: np.ndarray, bins: int, weights: np.ndarray | None) -> np.ndarray:
    """Split the bin with the largest weight at its median, until there are `bins` bins or none can be split."""
    is_observed = ~np.isnan(values)
    distinct, value_indices = np.unique(values[is_observed], return_inverse=True)
    totals = np.bincount(value_indices, None if weights is None else weights[is_observed])
    while len(cuts) + 1 < min(bins, len(distinct)):
        codes = assign_bins(distinct, cuts)
        is_splittable = np.bincount(codes) > 1
        in_largest_bin = codes == (np.bincount(codes, totals) * is_splittable).argmax()
        cuts = np.union1d(cuts, compute_quantile_cuts(distinct[in_largest_bin], 2, totals[in_largest_bin]))
    return cuts


def bin_coarsely(table: EncodedTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes and state counts, with each continuous variable in COARSE_BIN_COUNT equal-frequency bins."""
    codes = table.codes.copy()
    n_states = table.n_states.copy()
    for v, values in table.values.items():
        cuts = compute_quantile_cuts(values, COARSE_BIN_COUNT, table.weights)
        codes[v] = assign_bins(values, cuts)
        n_states[v] = len(cuts) + 1
    return codes, n_states
