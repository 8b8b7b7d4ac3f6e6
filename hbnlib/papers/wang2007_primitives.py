"""The data structures and counts that `wang2007.py` is written over.

They also handle what the paper does not: row weights, missing values, prior knowledge and the time limit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from hbnlib.data.schema import MISSING
from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.paths import build_successor_sets, find_reachable
from hbnlib.statistics.contingency import create_count_test
from hbnlib.statistics.counter import Counter, create_counter, recode_variable
from hbnlib.statistics.counting import count_block, stratify_rows
from hbnlib.statistics.discrete_scores import PENALIZED, create_count_scorer
from hbnlib.statistics.independence import compute_test_statistics
from hbnlib.statistics.mixtures import MIN_COMPONENT_STANDARD_DEVIATION, build_histogram, fit_mixture
from hbnlib.statistics.scorer import family_score
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit

ALL_ROWS = -1  # the index of the totals over all configurations
_NATS_PER_BIT = math.log(2)


class ContinuousColumn:
    """The standardized observed values of a continuous column, with a cache of the mixtures fitted to them."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.observed = ~np.isnan(values)
        self.raw_values = values[self.observed]
        self.weights = np.ones(len(self.raw_values)) if weights is None else weights[self.observed]
        bins = build_histogram(self.raw_values, self.weights)
        self.values = (self.raw_values - bins.center) / bins.scale
        self.fit_mixture = cache(partial(fit_mixture, bins))

    def split_at_mean(self) -> np.ndarray:
        """Return binary codes. The tolerance gives a value at the mean code 0 in any units."""
        return self.to_codes(self.values > 1e-9)

    def to_codes(self, labels: np.ndarray) -> np.ndarray:
        """Expand the `labels` of the observed values to codes for all rows, with MISSING elsewhere."""
        codes = np.full(len(self.observed), MISSING, np.int16)
        codes[self.observed] = labels
        return codes

    def renumber_by_mean(self, codes: np.ndarray) -> np.ndarray:
        """Return `codes` renumbered by increasing mean, without the unused labels."""
        labels = pd.factorize(codes[self.observed])[0]
        means = np.bincount(labels, self.weights * self.values) / np.bincount(labels, self.weights)
        return self.to_codes(means.argsort().argsort()[labels])


def encode_configurations(parents: np.ndarray) -> np.ndarray:
    """Return an index for each distinct configuration of `parents` [parent, row]. Missing is an additional state."""
    configurations = np.zeros(parents.shape[1], np.intp)
    for codes in parents:
        configurations = pd.factorize(configurations * (int(codes.max()) + 2) + codes + 1)[0]
    return configurations


class Clusters(NamedTuple):
    """The labels of one column's observed rows, and the sufficient statistics that `move_row` keeps current."""

    values: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    configurations: np.ndarray  # of each row's parents
    groups: np.ndarray  # the configuration whose normal distributions each row uses, or ALL_ROWS
    n: float  # N
    configuration_counts: np.ndarray  # N(parents)
    moments: np.ndarray  # [configuration or ALL_ROWS, label, power]: weighted sums of the values' powers 0, 1 and 2
    label_weights: np.ndarray  # the workspace of a sweep


def create_clusters(
    column: ContinuousColumn, labels: np.ndarray, n_states: int, configurations: np.ndarray, groups: np.ndarray
) -> Clusters:
    """Compute the statistics of the initial `labels`."""
    counts = np.bincount(configurations, column.weights)
    moments = np.zeros((len(counts) + 1, n_states, 3))
    clusters = Clusters(
        column.values, column.weights, labels, configurations, groups, counts.sum(), counts, moments, np.zeros(n_states)
    )
    _count_all_rows(clusters)
    return clusters


@jit()
def _count_all_rows(clusters: Clusters) -> None:
    for row in range(len(clusters.labels)):
        _count_row(clusters, row, 1)


@jit(internal=True, inline="llvm")
def _count_row(clusters: Clusters, row: int, sign: int) -> None:
    term = sign * clusters.weights[row]
    for power in range(3):
        for configuration in (clusters.configurations[row], ALL_ROWS):
            clusters.moments[configuration, clusters.labels[row], power] += term
        term *= clusters.values[row]


@jit(internal=True, inline="llvm")
def move_row(clusters: Clusters, row: int, label: int) -> None:
    """Assign `label` to `row`, and update the statistics."""
    if label != clusters.labels[row]:
        _count_row(clusters, row, -1)
        clusters.labels[row] = label
        _count_row(clusters, row, 1)


@jit(internal=True, inline="llvm")
def estimate_normal(moments: np.ndarray) -> tuple[float, float]:
    """Return the mean and variance of one cell, or those of the column if the cell has fewer than two rows."""
    count, total, sum_of_squares = moments
    if count <= 2 - 1e-9:
        return 0.0, 1.0
    mean = total / count
    return mean, max(sum_of_squares / count - mean**2, MIN_COMPONENT_STANDARD_DEVIATION**2)


class Information[Number: (float, np.ndarray)](NamedTuple):
    """The mutual information of one pair of variables, or a matrix for all pairs."""

    bits: Number
    dof: Number  # degrees of freedom
    size: Number  # the total weight of the complete rows


class LabelTable:
    """The discrete columns and the current labels of the continuous `columns`. Counts use the available cases.

    `n_states` bounds each variable's state count. A test or sweep after the time limit raises TimeoutError.
    """

    def __init__(
        self,
        codes: np.ndarray,
        n_states: np.ndarray,
        columns: dict[int, ContinuousColumn],
        weights: np.ndarray | None,
        control: Control,
    ) -> None:
        self._counter = create_counter(codes.copy(), n_states, weights)
        self._g_test = create_count_test(self._counter, pearson=False, adjusted=True, rows_per_dof=0)
        self._control = control
        self.codes = self._counter.codes
        self.columns = columns
        self.n_tests = 0
        self.highest_order = 0

    def set_labels(self, variable: int, codes: np.ndarray, n_states: int) -> None:
        recode_variable(self._counter, variable, codes, n_states)

    def check_timeout(self) -> None:
        if self._control.expired:
            raise TimeoutError

    def run_until_complete(self, iterators: Iterable[Iterator[float]]) -> None:
        """Exhaust `iterators` on the available threads."""

        def exhaust(iterator: Iterator[float]) -> None:
            for _ in iterator:
                self.check_timeout()

        self._control.map(exhaust, iterators)

    def compute_information(self, i: int, j: int, given: Sequence[int]) -> Information[float]:
        """I(i; j | given). The degrees of freedom count the states that occur in each configuration of `given`."""
        self.check_timeout()
        self.n_tests += 1
        self.highest_order = max(self.highest_order, len(given))
        statistics = compute_test_statistics(self._g_test, i, np.array(given, np.int64), np.array([j]))
        _, dof, size, nats = statistics[0].tolist()
        return Information(nats / _NATS_PER_BIT, dof, size)

    def compute_pairwise_information(self) -> Information[np.ndarray]:
        """I(i; j) for all pairs."""
        n = len(self.codes)
        self.n_tests += math.comb(n, 2)
        lower = np.zeros((n, n, 4))
        for i in range(n):
            lower[i, :i] = compute_test_statistics(self._g_test, i, np.arange(0), np.arange(i))
        _, dof, size, nats = (lower + lower.swapaxes(0, 1)).T
        return Information(nats / _NATS_PER_BIT, dof, size)

    def compute_description_length(self, child: int, parents: Sequence[int] | np.ndarray) -> float:
        """The negative BIC score of one family, in nats."""
        penalty = math.log(self._g_test.size) / 2
        return -family_score(create_count_scorer(self._counter, PENALIZED, penalty), child, parents)

    def compute_bic_gain(self, parent: int, child: int, other_parents: np.ndarray) -> float:
        """The gain in the BIC score of `child` from adding `parent`, per complete row."""
        nominal_test = self._g_test._replace(adjusted=False)
        _, dof, size, nats = compute_test_statistics(nominal_test, child, other_parents, np.array([parent]))[0]
        return nats - math.log(size) * dof / (2 * size) if size else 0.0

    def count_correct_predictions(self, target: int, given: Sequence[int], source: int) -> tuple[float, float]:
        """Count the rows in which `target` equals its mode, given `given` and `source`, and given `given` alone."""
        return _count_correct_predictions(self._counter, target, np.array(given, np.int64), source)


@jit(allocates=True)
def _count_correct_predictions(counter: Counter, target: int, given: np.ndarray, source: int) -> tuple[float, float]:
    with_source = 0.0
    without_source = 0.0
    for stratum in range(stratify_rows(counter, target, given, np.array([source]))):
        height, width = count_block(counter, stratum, source)
        if height:
            counts = counter.block[: height * width].reshape(height, width)  # [target state, source state]
            for column in counts.T:
                with_source += column.max()
            without_source += max([row.sum() for row in counts])
    return with_source, without_source


class ChainGraph:
    """A skeleton whose edges are oriented one at a time, starting from the required arcs. The arcs stay acyclic."""

    def __init__(self, skeleton: np.ndarray, constraints: Constraints) -> None:
        self.arcs = constraints.required.copy()
        self._allowed = constraints.allowed
        self._neighbors = build_successor_sets(skeleton | skeleton.T)
        self._children = build_successor_sets(self.arcs)

    def list_undirected_edges(self) -> list[tuple[int, int]]:
        """Return each undirected edge as (i, j) with i < j, in lexicographic order."""
        is_directed = self.arcs | self.arcs.T
        return sorted(
            (i, j) for i, neighbors in enumerate(self._neighbors) for j in neighbors if i < j and not is_directed[i, j]
        )

    def list_unshielded_triples(self) -> list[tuple[int, int, int]]:
        """Return each (i, j, k) in which i and j are adjacent to k and not to each other, in lexicographic order."""
        return sorted(
            (i, j, k)
            for k, neighbors in enumerate(self._neighbors)
            for i, j in combinations(sorted(neighbors), 2)
            if j not in self._neighbors[i]
        )

    def list_path_neighbors(self, i: int, j: int) -> list[int]:
        """Return the neighbors of `i` that lie on a path to `j`, other than `j` itself."""
        return sorted((self._neighbors[i] - {j}) & find_reachable(self._neighbors, j, excluded_node=i))

    def find_markov_blanket(self, node: int) -> set[int]:
        """Return the neighbors of `node` and the parents of its children, which can include `node`."""
        return self._neighbors[node].union(np.nonzero(self.arcs[:, self.arcs[node]])[0].tolist())

    def remove_edge(self, i: int, j: int) -> None:
        self._neighbors[i].remove(j)
        self._neighbors[j].remove(i)

    def can_orient(self, parent: int, child: int) -> bool:
        """Whether the arc `parent` -> `child` keeps the graph acyclic."""
        return parent not in find_reachable(self._children, child)

    def orient_edge(self, parent: int, child: int) -> None:
        self.arcs[parent, child] = True
        self._children[parent].add(child)

    def apply_constraints(self) -> None:
        """Orient each edge that has one forbidden direction, or remove it if the other direction closes a cycle."""
        for i, j in self.list_undirected_edges():
            if self._allowed[i, j] != self._allowed[j, i]:
                arc = (i, j) if self._allowed[i, j] else (j, i)
                if self.can_orient(*arc):
                    self.orient_edge(*arc)
                else:
                    self.remove_edge(i, j)
