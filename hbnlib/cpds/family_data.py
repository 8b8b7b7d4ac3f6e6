"""The weighted training data of one family (a child and its parents)."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy.linalg.blas import dnrm2

from hbnlib.cpds.base import Parents
from hbnlib.cpds.terms import Design

# The BIC penalty for 400 rows. With a lower one, the best of many candidate forms too often fits noise.
MIN_PARAMETER_PENALTY = 3.0


@dataclass(frozen=True, eq=False)
class FamilyData:
    """The values of a child and its parents with row weights, and a cache of design matrices."""

    child: np.ndarray
    parents: Parents
    weights: np.ndarray
    design_effect: float = 1.0  # the ratio of the row count to the effective sample size
    parents_selected: bool = False  # whether the parents were selected on these rows
    _columns: dict[Design, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def from_arrays(cls, child: np.ndarray, parents: Parents, weights: np.ndarray | None) -> FamilyData:
        """Build the data without the rows of weight 0. `weights` defaults to 1 for each row."""
        if weights is None:
            return cls(child, list(parents), np.ones(len(child)))
        rows = cls(child, list(parents), np.asarray(weights, float))
        return rows if rows.weights.all() else rows.take(rows.weights > 0)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def parameter_penalty(self) -> float:
        """The BIC penalty per parameter, for a log-likelihood that treats the rows as independent."""
        effective_size = max(self.total_weight / self.design_effect, 1)
        return self.design_effect * max(np.log(effective_size) / 2, MIN_PARAMETER_PENALTY)

    def take(self, selection: np.ndarray | slice) -> FamilyData:
        parents = [parent[selection] for parent in self.parents]
        return replace(self, child=self.child[selection], parents=parents, weights=self.weights[selection])

    def subsample(self, max_row_count: int) -> FamilyData:
        """Return a fixed random sample of `max_row_count` rows, or `self` if there are no more than that."""
        if len(self.child) <= max_row_count:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.child), max_row_count, replace=False)))

    def aggregate_duplicates(self, shape: tuple[int, ...]) -> FamilyData:
        """Merge duplicate rows of a discrete family and sum their weights. `shape` has the state counts, child last."""
        variables = (*self.parents, self.child)
        if prod(shape) > 2**62 or len(shape) > 32 or any(cells.dtype.kind != "i" for cells in variables):
            return self
        cells, weights = count_values(np.ravel_multi_index(variables, shape), self.weights)
        *parents, child = np.unravel_index(cells, shape)
        return replace(self, child=child, parents=parents, weights=weights)

    def get_design_columns(self, design: Design) -> np.ndarray:
        if design not in self._columns:
            self._columns[design] = design.build_columns(self.parents, self.child.shape)
        return self._columns[design]

    def mean(self, x: np.ndarray) -> float:
        """Return the weighted mean of `x` [row]."""
        return float(x @ self.weights) / self.total_weight

    def compute_mean_and_sd(self, x: np.ndarray) -> tuple[float, float]:
        """Return the weighted mean and standard deviation. For a constant, the latter is its magnitude, or 1."""
        shifted = x - float(x[0])
        shift = self.mean(shifted)
        sd = dnrm2((shifted - shift) * np.sqrt(self.weights / self.total_weight))  # a norm that cannot overflow
        return float(x[0]) + shift, sd or abs(float(x[0])) or 1.0


def count_values(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of `x` and the total weight of each."""
    if (weights == weights[0]).all():
        values, counts = np.unique(x, return_counts=True)
        return values, counts * weights[0]
    values, value_indices = np.unique(x, return_inverse=True)
    return values, np.bincount(value_indices, weights)


def compute_capped_quantiles(values: np.ndarray, counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return quantiles of sorted `values`, with each count capped at 1/16 of the total.

    The quantiles are symmetric under a change of the values' sign.
    """
    counts = np.minimum(counts, counts.sum() / 16)
    return np.interp(levels * counts.sum(), counts.cumsum() - counts / 2, values)
