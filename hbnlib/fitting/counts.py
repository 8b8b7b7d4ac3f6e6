"""Sufficient statistics of all CPTs of a network, from the observed values."""

import numpy as np

from hbnlib.inference.factors import Factors
from hbnlib.utils.jit import jit


def count_observed_cells(factors: Factors, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the weighted count of each cell, over the rows in which all members of its factor are observed."""
    counts = np.zeros(factors.starts[-1])
    row_weights = np.ones(codes.shape[1]) if weights is None else weights.copy()
    _accumulate_counts(factors, np.ascontiguousarray(codes), row_weights, counts)
    return counts


@jit(allocates=True)
def _accumulate_counts(factors: Factors, codes: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    cells = np.empty(len(weights), np.int32)
    for factor in range(len(factors.children)):
        for row in range(len(cells)):
            cells[row] = 0
        for member_index in range(factors.bounds[factor], factors.bounds[factor + 1]):
            states = codes[factors.members[member_index]]
            width = factors.n_states[factors.members[member_index]]
            for row in range(len(cells)):
                cells[row] = -1 if states[row] < 0 or cells[row] < 0 else cells[row] * width + states[row]
        table = counts[factors.starts[factor] :]
        for row in range(len(cells)):
            if cells[row] >= 0:
                table[cells[row]] += weights[row]
