"""Flat storage of factors: all tables concatenated in one array, as the inference kernels require."""

from collections.abc import Sequence
from itertools import accumulate, chain
from math import prod
from typing import NamedTuple

import numpy as np

# Sentinel values in `Factors.children`.
REQUIRED_FACTOR = -1  # not a conditional distribution, so it is never pruned
DISABLED_FACTOR = -2  # excluded from inference


class Factors(NamedTuple):
    """The layout of factors in a flat array. A factor has one axis per member, in row-major order."""

    n_states: np.ndarray  # of each variable
    bounds: np.ndarray  # the members of factor f are members[bounds[f] : bounds[f + 1]]
    members: np.ndarray
    starts: np.ndarray  # the offset of each factor, followed by the total number of cells
    row_strides: np.ndarray  # 0 if all rows share the factor; its size if each row has its own
    children: np.ndarray  # the child of each CPT, in topological order; or REQUIRED_FACTOR or DISABLED_FACTOR

    @classmethod
    def from_families(cls, n_states: Sequence[int], families: Sequence[Sequence[int]]) -> Factors:
        """Lay out a CPT for the last member of each family. `families` must be in topological order."""
        sizes = (prod(n_states[member] for member in family) for family in families)
        fields = (
            n_states,
            [0, *accumulate(map(len, families))],
            list(chain.from_iterable(families)),
            [0, *accumulate(sizes)],
            [0] * len(families),
            [family[-1] for family in families],
        )
        return cls(*(np.array(field, np.int64) for field in fields))

    def add_row_factors(self, scopes: Sequence[Sequence[int]], n_rows: int) -> Factors:
        """Return this layout extended by a factor over each of `scopes`, with a separate table per row."""
        sizes = [prod(int(self.n_states[member]) for member in scope) for scope in scopes]
        additions = (
            list(accumulate(map(len, scopes), initial=len(self.members)))[1:],
            list(chain.from_iterable(scopes)),
            list(accumulate((size * n_rows for size in sizes), initial=self.starts[-1]))[1:],
            sizes,
            [REQUIRED_FACTOR] * len(scopes),
        )
        fields = (np.concatenate([old, np.array(new, np.int64)]) for old, new in zip(self[1:], additions, strict=True))
        return Factors(self.n_states, *fields)

    def split(self, cells: np.ndarray) -> list[np.ndarray]:
        """Return the table of each shared factor, as a view of `cells`."""
        sizes = self.n_states[self.members].tolist()
        bounds = self.bounds.tolist()
        starts = self.starts.tolist()
        return [
            cells[starts[factor] : starts[factor + 1]].reshape(sizes[bounds[factor] : bounds[factor + 1]])
            for factor in range(len(starts) - 1)
        ]


class DistributionLayout:
    """The offset and width of each conditional distribution (one per node and parent configuration) in flat CPTs."""

    def __init__(self, factors: Factors) -> None:
        widths = factors.n_states[factors.members[factors.bounds[1:] - 1]]
        self.widths = widths.repeat(np.diff(factors.starts) // widths)
        self.starts = self.widths.cumsum() - self.widths

    def sum_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return the sum of `cells` within each distribution."""
        return np.add.reduceat(cells, self.starts, axis=-1)

    def normalize(self, weights: np.ndarray) -> np.ndarray:
        """Normalize `weights` within each distribution. One whose weights are all zero becomes uniform."""
        totals = self.sum_cells(weights)
        if not totals.all():
            return self.normalize(weights + (totals == 0).repeat(self.widths, axis=-1))
        return weights / totals.repeat(self.widths, axis=-1)


def compute_logs(probabilities: np.ndarray) -> np.ndarray:
    """Return the natural logarithm of `probabilities`, without a warning for zeros."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
