"""The structure learner of Wang, Li and Hou (2007) as printed, with the paper's section and equation numbers.

Each continuous column is represented by a column of discrete labels, and the graph is learned on the labels.
`learn_structure` is the outline, and its steps follow in the paper's order.

`wang2007_primitives.py` has the data structures and counts, `wang2007_repairs.py` has a replacement for each of the
`Steps`, and `wang2007_method.py` connects them to `hb.learn`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import sort_topologically
from hbnlib.papers.wang2007_primitives import (
    ALL_ROWS,
    ChainGraph,
    Clusters,
    ContinuousColumn,
    Information,
    LabelTable,
    create_clusters,
    encode_configurations,
    estimate_normal,
    move_row,
)
from hbnlib.search.chow_liu import find_maximum_spanning_tree
from hbnlib.utils.jit import jit

_TIE_TOLERANCE = 1e-10  # a smaller difference is rounding error


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The paper's constants."""

    max_states: int = 5  # M, section 2.1.1
    epsilon: float = 0.01  # section 2.2.1, in bits
    delta: float = 0.5  # section 2.2.2, which gives no value
    eta: float = 0.05  # section 2.3.1
    n0: int = 4  # section 2.3.2
    max_sweeps: int = 30  # the paper has no limit, and convergence can take hundreds of sweeps

    @property
    def steps(self) -> Steps:
        return Steps()


class SweepRecord(NamedTuple):
    """The sweeps of one variable with one number of states."""

    variable: int
    n_states: int
    is_kept: bool
    changes: list[float]


class Stage(NamedTuple):
    """A graph in the sequence that `learn_structure` yields. An undirected edge is set in both directions."""

    graph: np.ndarray
    sweep_records: Sequence[SweepRecord] = ()
    changed_edge_count: float = math.inf


def learn_structure(
    table: LabelTable, settings: Settings, constraints: Constraints, rng: np.random.Generator
) -> Iterator[Stage]:
    """Yield the tree, the polytree, the initial DAG, and then the DAG of each round until convergence."""
    # Section 1: binary labels, and an oriented Chow-Liu tree.
    for variable, column in table.columns.items():
        table.set_labels(variable, column.split_at_mean(), n_states=2)
    tree = find_maximum_spanning_tree(table.compute_pairwise_information().bits, constraints)
    yield Stage(tree)
    graph = ChainGraph(tree, constraints)
    orient_colliders(graph, table, settings.delta)
    yield Stage(tree & ~graph.arcs.T)
    orient_remaining_edges(graph, table, compute_mdl_gain, rng)
    yield Stage(graph.arcs)

    # Section 2: new labels for the graph, then a new graph for the labels.
    while True:
        previous = graph.arcs
        sweep_records = relabel_columns(table, previous, settings, rng)  # 2.1
        graph = update_skeleton(table, previous, settings, constraints)  # 2.2.1
        orient_colliders(graph, table, settings.delta)  # 2.2.2
        orient_remaining_edges(graph, table, compute_relative_predictive_power, rng)
        changed_edge_count = int(np.triu((graph.arcs | graph.arcs.T) != (previous | previous.T)).sum())
        yield Stage(graph.arcs, sweep_records, changed_edge_count)
        if changed_edge_count < settings.n0:  # 2.3.2
            return


# Section 2.1: discretization by clustering


def relabel_columns(
    table: LabelTable, arcs: np.ndarray, settings: Settings, rng: np.random.Generator
) -> list[SweepRecord]:
    """Section 2.1: replace the labels of each continuous column, parents before children."""
    records = []
    for variable in sort_topologically(arcs).tolist():
        if variable not in table.columns:
            continue
        column = table.columns[variable]
        configurations = encode_configurations(table.codes[arcs[:, variable]])
        # 2.1.1: cluster the column once for each number of states. Separate generators let them run on threads.
        candidates = [
            Sweeps(column, n_states, configurations, settings, rng.spawn(1)[0])
            for n_states in settings.steps.list_state_counts(column, settings.max_states)
        ]
        table.run_until_complete(candidates)
        # 2.1.2: keep the clustering with the minimum description length.
        best = min(candidates, key=lambda sweeps: compute_mdl(table, arcs, variable, sweeps))
        labels = column.renumber_by_mean(best.labels)
        table.set_labels(variable, labels, labels.max() + 1)
        records += [SweepRecord(variable, sweeps.n_states, sweeps is best, sweeps.changes) for sweeps in candidates]
    return records


def list_all_state_counts(column: ContinuousColumn, max_states: int) -> range:
    """Section 2.1.1: try every number of states from 2 to M."""
    return range(2, max_states + 1)


def draw_random_labels(column: ContinuousColumn, n_states: int, rng: np.random.Generator) -> np.ndarray:
    """Section 2.1.1: the sweeps start from random labels."""
    return rng.integers(n_states, size=len(column.values))


def group_by_parents(configurations: np.ndarray) -> np.ndarray:
    """Equation 2: each configuration of the parents has its own normal distribution for each label."""
    return configurations


@jit(inline="numba")
def compute_label_weights(clusters: Clusters, row: int) -> np.ndarray:
    """Equation 1: p(label | parents) p(x | label, parents) for each label, up to a common factor."""
    parents = clusters.configurations[row]
    parents_count = clusters.configuration_counts[parents]
    moments = clusters.moments  # moment 0 is a count
    weights = clusters.label_weights
    for label in range(len(weights)):
        prior = moments[parents, label, 0] / parents_count
        if prior < 1e-12:  # zero but for rounding error: the Laplace correction
            prior = (1 / clusters.n) / (parents_count + moments[ALL_ROWS, label, 0] / clusters.n)
        mean, variance = estimate_normal(moments[clusters.groups[row], label])
        density = math.exp(-0.5 * (clusters.values[row] - mean) ** 2 / variance) / math.sqrt(variance)  # equation 2
        weights[label] = prior * density
    return weights


@jit()
def run_gibbs_sweep(clusters: Clusters, draws: np.ndarray) -> None:
    """Equation 3: draw each row's label in turn. `draws` has the uniform random number lambda of each row."""
    for row, draw in enumerate(draws):
        weights = compute_label_weights(clusters, row)
        remainder = draw * weights.sum()
        for label, weight in enumerate(weights):
            remainder -= weight
            if remainder < 0:  # never true for an outlier whose densities all underflow, which keeps its label
                move_row(clusters, row, label)
                break


class Sweeps(Iterator[float]):
    """An iterator that relabels one column, one sweep per iteration, until convergence or `max_sweeps`.

    Attributes
    ----------
    changes
        The proportion of labels that each sweep changed.
    """

    def __init__(
        self,
        column: ContinuousColumn,
        n_states: int,
        configurations: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.n_states = n_states
        self.changes: list[float] = []
        self._column = column
        self._settings = settings
        self._rng = rng
        steps = settings.steps
        self._run_sweep = steps.run_sweep
        labels = steps.initialize_labels(column, n_states, rng)
        configurations = configurations[column.observed]
        self._clusters = create_clusters(column, labels, n_states, configurations, steps.group_rows(configurations))

    @property
    def labels(self) -> np.ndarray:
        """Each row's current label, or -1 where the column has a missing value."""
        return self._column.to_codes(self._clusters.labels)

    @property
    def settled(self) -> bool:
        """Whether the labels have converged (section 2.3.1): the last sweep changed a proportion below `eta`."""
        return bool(self.changes) and self.changes[-1] < self._settings.eta

    def sweep(self) -> float:
        """Relabel every row once, even after convergence, and return the proportion of labels that changed."""
        clusters = self._clusters
        previous = clusters.labels.copy()
        self._run_sweep(clusters, self._rng.random(len(previous)))
        self.changes.append(float(clusters.weights @ (clusters.labels != previous) / clusters.n))
        return self.changes[-1]

    def __next__(self) -> float:
        if self.settled or len(self.changes) >= self._settings.max_sweeps:
            raise StopIteration
        return self.sweep()


def compute_mdl(table: LabelTable, arcs: np.ndarray, variable: int, sweeps: Sweeps) -> float:
    """Equation 4: give `variable` the labels of `sweeps`, and sum the description lengths of its families."""
    table.set_labels(variable, sweeps.labels, sweeps.n_states)
    nodes = [variable, *np.flatnonzero(arcs[variable]).tolist()]
    return sum(table.compute_description_length(node, np.flatnonzero(arcs[:, node])) for node in nodes)


# Section 2.2.1: the edges


def update_skeleton(table: LabelTable, arcs: np.ndarray, settings: Settings, constraints: Constraints) -> ChainGraph:
    """Section 2.2.1: add the missing edges to the skeleton of `arcs`, then remove the redundant ones."""
    epsilon = settings.epsilon
    steps = settings.steps

    def compute_dependence(i: int, j: int, given: list[int]) -> float:
        information = table.compute_information(i, j, given)
        return steps.measure_dependence(information) if information.size else math.inf  # no rows: keep the edge

    def is_separated_by_one_or_two(i: int, j: int, cut_set: list[int]) -> bool:
        dependences = {}
        for node in cut_set:
            dependences[node] = compute_dependence(i, j, [node])
            if dependences[node] < epsilon:
                return True
        best = min(cut_set, key=dependences.__getitem__, default=-1)
        return any(compute_dependence(i, j, [best, node]) < epsilon for node in cut_set if node != best)

    def is_separated_by_all(i: int, j: int, cut_set: list[int]) -> bool:
        return compute_dependence(i, j, cut_set) < epsilon

    # Step 1: join every dependent pair.
    strengths = steps.measure_dependence(table.compute_pairwise_information())
    graph = ChainGraph(arcs | (constraints.allowed & (strengths > epsilon)), constraints)
    # Step 2: remove the edge of every conditionally independent pair. The first pass makes the cut sets small.
    for is_separated in (is_separated_by_one_or_two, is_separated_by_all):
        for i, j in steps.sort_edges(graph.list_undirected_edges(), strengths):
            cut_set = min(graph.list_path_neighbors(i, j), graph.list_path_neighbors(j, i), key=len)  # S(Xi, Xj)
            if is_separated(i, j, cut_set):
                graph.remove_edge(i, j)
    return graph


def get_mutual_information[Number: (float, np.ndarray)](information: Information[Number]) -> Number:
    """Section 2.2.1: the mutual information itself is compared with epsilon."""
    return information.bits


def sort_by_column(edges: list[tuple[int, int]], strengths: np.ndarray) -> list[tuple[int, int]]:
    """Section 2.2.1 gives no order for the tests, so they follow the columns, like its list of edges."""
    return sorted(edges)


# Section 2.2.2: the directions


def orient_colliders(graph: ChainGraph, table: LabelTable, delta: float) -> None:
    """Section 2.2.2: orient i - k - j as i -> k <- j if I(i; j | k) / I(i; j) > 1 + delta.

    A triple is skipped if it would reverse an earlier arc or create a cycle.
    """
    graph.apply_constraints()
    for i, j, k in graph.list_unshielded_triples():
        conditional = table.compute_information(i, j, [k]).bits
        marginal = table.compute_information(i, j, []).bits
        is_collider = conditional > (1 + delta) * marginal + _TIE_TOLERANCE  # a product, since `marginal` can be 0
        if is_collider and graph.can_orient(i, k) and graph.can_orient(j, k):
            graph.orient_edge(i, k)
            graph.orient_edge(j, k)


def orient_remaining_edges(
    graph: ChainGraph,
    table: LabelTable,
    score_arc: Callable[[ChainGraph, LabelTable, int, int], float],
    rng: np.random.Generator,
) -> None:
    """Sections 1 and 2.2.2: give each undirected edge the direction with the higher score, unless it closes a cycle."""
    for i, j in graph.list_undirected_edges():
        table.check_timeout()
        difference = score_arc(graph, table, i, j) - score_arc(graph, table, j, i)
        is_forward = difference > 0 if abs(difference) > _TIE_TOLERANCE else rng.random() < 0.5
        arc = (i, j) if is_forward else (j, i)
        graph.orient_edge(*(arc if graph.can_orient(*arc) else arc[::-1]))


def compute_mdl_gain(graph: ChainGraph, table: LabelTable, parent: int, child: int) -> float:
    """Section 1: the reduction per row in the description length of `child` if it gains `parent`."""
    return table.compute_bic_gain(parent, child, np.flatnonzero(graph.arcs[:, child]))


def compute_relative_predictive_power(graph: ChainGraph, table: LabelTable, parent: int, child: int) -> float:
    """Section 2.2.2: R(B, parent -> child) = F(B, parent -> child) / F(B -> child) - 1.

    B is the union of the two Markov blankets. It excludes the two nodes, or each would predict itself and R would be 0.
    """
    blankets = (graph.find_markov_blanket(parent) | graph.find_markov_blanket(child)) - {parent, child}
    with_parent, without_parent = table.count_correct_predictions(child, sorted(blankets), parent)
    return with_parent / without_parent - 1 if without_parent else 0.0


class Steps(NamedTuple):
    """The steps that a repair can replace. The defaults are the paper's."""

    list_state_counts: Callable[[ContinuousColumn, int], Sequence[int]] = list_all_state_counts
    initialize_labels: Callable[[ContinuousColumn, int, np.random.Generator], np.ndarray] = draw_random_labels
    group_rows: Callable[[np.ndarray], np.ndarray] = group_by_parents
    run_sweep: Callable[[Clusters, np.ndarray], None] = run_gibbs_sweep
    measure_dependence: Callable = get_mutual_information
    sort_edges: Callable[[list[tuple[int, int]], np.ndarray], list[tuple[int, int]]] = sort_by_column
