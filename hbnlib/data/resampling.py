"""Resampling the rows of an encoded table, and permuting its variables."""

from dataclasses import replace
from math import isqrt

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.weights import are_counts
from hbnlib.graphs.knowledge import Constraints


def resample(table: EncodedTable, fraction: float, with_replacement: bool, rng: np.random.Generator) -> EncodedTable:
    """Draw a `fraction` of the observations, by blocks for a time series, or of the clusters. Row order is kept."""
    if table.clusters is not None:
        cluster_count = table.clusters.max() + 1
        drawn = rng.choice(cluster_count, max(1, round(fraction * cluster_count)), replace=with_replacement)
        return table.take(np.arange(table.n_rows).repeat(np.bincount(drawn, minlength=cluster_count)[table.clusters]))
    if table.timeline:
        time_order = table.timeline.in_order(table.rows)
        return table.take(np.sort(_sample_blocks(time_order, fraction, with_replacement, rng)))
    if table.weights is None or not are_counts(table.weights):  # each row keeps its sampling weight
        size = max(1, round(fraction * table.n_rows))
        return table.take(np.sort(rng.choice(table.n_rows, size, replace=with_replacement, shuffle=False)))
    counts = table.weights.astype(np.int64)
    sampled_counts = np.zeros_like(counts)
    while not sampled_counts.any():
        sampled_counts = rng.poisson(fraction * counts) if with_replacement else rng.binomial(counts, fraction)
    return replace(table, weights=sampled_counts.astype(float)).take(np.flatnonzero(sampled_counts))


def _sample_blocks(
    time_order: np.ndarray, fraction: float, with_replacement: bool, rng: np.random.Generator
) -> np.ndarray:
    """Draw blocks of consecutive rows, which preserve the autocorrelation that the lags do not explain.

    The n rows are rotated by a random offset and split into sqrt(n) blocks.
    """
    blocks = np.array_split(np.roll(time_order, rng.integers(len(time_order))), isqrt(len(time_order)))
    block_indices = rng.choice(len(blocks), max(1, round(fraction * len(blocks))), replace=with_replacement)
    return np.concatenate([blocks[k] for k in block_indices])


def is_usable(table: EncodedTable) -> np.ndarray:
    """Return, for each variable, whether it has an observed state, or two distinct values if it is continuous.

    Values that an intervention set do not count.
    """
    is_included = np.broadcast_to(True, table.codes.shape) if table.is_intervened is None else ~table.is_intervened
    usable = table.codes.max(axis=1, initial=-1, where=is_included) >= 0
    for v, values in table.values.items():
        included = values[is_included[v]]
        usable[v] = np.fmin.reduce(included, initial=np.inf) < np.fmax.reduce(included, initial=-np.inf)
    return usable


def reorder_variables(
    table: EncodedTable, constraints: Constraints, order: np.ndarray
) -> tuple[EncodedTable, Constraints]:
    """Return `table` and `constraints` with variable `order[i]` as variable i. `order` may omit variables."""
    submatrix_indices = np.ix_(order, order)
    return table.of_variables(order.tolist()), Constraints(
        *(np.ascontiguousarray(mask[submatrix_indices]) for mask in constraints)
    )
