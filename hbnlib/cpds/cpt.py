"""Conditional probability tables (CPTs), dense and sparse: one distribution per configuration of the parents."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
from scipy.special import ndtr

from hbnlib.cpds.base import ArcSummary, DiscreteModel, Parents, round_to_state


@dataclass(frozen=True, eq=False)
class CPT(DiscreteModel):
    """A conditional probability table.

    Each array has one axis per parent, and a last axis for the child. Only a fitted table has a prior and counts.
    """

    table: np.ndarray
    prior: np.ndarray | None = None  # the pseudocounts of a Dirichlet prior
    counts: np.ndarray | None = None
    imputed: np.ndarray | None = None  # the part of `counts` that is discounted: imputed values, or a design effect

    def __post_init__(self) -> None:
        self.table.flags.writeable = False  # the logarithms are cached, and an edit would not update them

    @classmethod
    def fitted(cls, prior: np.ndarray, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        """Fit the table as the posterior mean under a Dirichlet prior with the pseudocounts `prior`."""
        return cls(np.empty(prior.shape), prior, np.zeros(prior.shape)).updated(child, parents, weights)

    @property
    def n_states(self) -> int:
        return self.table.shape[-1]

    @property
    def n_parameters(self) -> int:
        return self.table.size - self.table.size // self.n_states

    def log_probabilities(self, parents: Parents) -> np.ndarray:
        return self._log_table[self._get_cell_index(parents)]

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        return self._log_table[self._get_cell_index([*parents, child])]

    def describe(self) -> str:
        return "conditional probability table"

    def arcs(self) -> list[ArcSummary]:
        return [ArcSummary("table")] * (self.table.ndim - 1)

    def refitted(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        return replace(self, counts=np.zeros(self.table.shape), imputed=None).updated(child, parents, weights)

    def updated(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        if self.prior is None or self.counts is None:
            raise ValueError("A table that was not fitted has no counts to add to.")
        shape = self.table.shape
        cells = np.ravel_multi_index(self._get_cell_index([*parents, child]), shape)
        counts = self.counts + np.bincount(cells, weights, prod(shape)).reshape(shape)
        totals = counts + self.prior
        totals += ~totals.any(axis=-1, keepdims=True)
        return replace(self, table=totals / totals.sum(axis=-1, keepdims=True), counts=counts)

    def marked(self, without: CPT) -> Self:
        """Mark as imputed the counts in excess of those in `without`, the table fitted without the imputed rows."""
        assert self.counts is not None and without.counts is not None
        imputed = (self.counts - without.counts).clip(0) + (0 if without.imputed is None else without.imputed)
        return replace(self, imputed=imputed)

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the score function [parameter, row] for the log odds under each configuration of the parents."""
        shape = self.table.shape[:-1]
        configuration = np.ravel_multi_index(self._get_cell_index(parents), shape) if shape else np.zeros(1)
        has_configuration = configuration == np.arange(prod(shape))[:, None]
        return (self.compute_state_residuals(child, parents)[:, None] * has_configuration).reshape(-1, len(child))

    def _get_cell_index(self, variables: Parents) -> tuple[np.ndarray, ...]:
        return tuple(map(round_to_state, variables, self.table.shape, strict=False))  # the child may be omitted

    @cached_property
    def _log_table(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.table)


@dataclass(frozen=True, eq=False)
class SparseCPT(DiscreteModel):
    """A CPT that stores only the observed cells. Each distribution has a uniform prior with total pseudocount 1."""

    shape: tuple[int, ...]  # the number of states of each parent, then of the child
    cells: np.ndarray  # int [variable, cell]: the distinct observed configurations of the family
    counts: np.ndarray

    def __post_init__(self) -> None:
        if self.cells.shape != (len(self.shape), len(self.counts)) or not (self.counts > 0).all():
            raise ValueError(
                f"`counts` must be positive, one for each of `cells` {self.cells.shape}; got {self.counts}."
            )
        if ((self.cells < 0) | (np.array(self.shape)[:, None] <= self.cells)).any():
            raise ValueError(f"`cells` has an index outside the sparse CPT's shape {self.shape}.")

    @classmethod
    def fit(cls, shape: tuple[int, ...], child: np.ndarray, parents: Parents, weights: np.ndarray | None) -> Self:
        return cls(shape, np.empty((len(shape), 0), np.intp), np.empty(0)).updated(child, parents, weights)

    @property
    def n_states(self) -> int:
        return self.shape[-1]

    @property
    def n_parameters(self) -> int:
        return len(self.counts)

    def log_probabilities(self, parents: Parents) -> np.ndarray:
        return self.log_density(np.arange(self.n_states), [parent[..., None] for parent in parents])

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        base_key = self._compute_base_key(parents)
        count = self._sum_counts_below(base_key + child + 1) - self._sum_counts_below(base_key + child)
        total = self._sum_configuration_counts(base_key)
        return np.log((count + 1 / self.n_states) / (total + 1))

    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        base_key = self._compute_base_key(parents)
        keys, cumulative_counts = self._sorted_counts
        total = self._sum_configuration_counts(base_key)
        level = ndtr(noise) * (total + 1)
        position = cumulative_counts.searchsorted(self._sum_counts_below(base_key) + level, side="right") - 1
        observed_key = keys[position.clip(0, len(keys) - 1)]
        prior_state = ((level - total) * self.n_states).astype(np.intp)
        return np.where(level < total, observed_key - base_key, prior_state).clip(0, self.n_states - 1)

    def describe(self) -> str:
        return "sparse conditional probability table"

    def arcs(self) -> list[ArcSummary]:
        return [ArcSummary("table")] * (len(self.shape) - 1)

    def refitted(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        return self.fit(self.shape, child, parents, weights)

    def updated(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        rows = np.array(list(map(round_to_state, [*parents, child], self.shape, strict=True)), np.intp)
        cells, cell_indices = np.unique(np.hstack([self.cells, rows]), axis=1, return_inverse=True)
        counts = np.bincount(cell_indices, np.append(self.counts, np.ones(len(child)) if weights is None else weights))
        return replace(self, cells=cells, counts=counts)

    def _compute_base_key(self, parents: Parents) -> np.ndarray:
        """Return the key of state 0 given `parents`. Beyond 2**48 configurations it is a hash that rarely collides."""
        key = np.zeros(1, np.int64)
        for parent, size in zip(parents, self.shape, strict=False):
            key = key * (size | 1) + round_to_state(parent, size)
        return key % 2**48 * self.n_states

    @cached_property
    def _sorted_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted cell keys, and the cumulative counts before each key and after the last."""
        keys = self._compute_base_key(list(self.cells[:-1])) + self.cells[-1]
        order = keys.argsort()
        return keys[order], np.append(0, self.counts[order].cumsum())

    def _sum_counts_below(self, key: np.ndarray) -> np.ndarray:
        keys, cumulative_counts = self._sorted_counts
        return cumulative_counts[keys.searchsorted(key)]

    def _sum_configuration_counts(self, base_key: np.ndarray) -> np.ndarray:
        return self._sum_counts_below(base_key + self.n_states) - self._sum_counts_below(base_key)
