"""The Chow-Liu tree (Chow and Liu, 1968): a maximum spanning tree weighted by mutual information."""

import numpy as np

from hbnlib.graphs.equivalence import extend_pdag
from hbnlib.graphs.knowledge import Constraints
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import Scorer, compute_addition_scores, run_in_batches
from hbnlib.utils.control import Control


def find_maximum_spanning_tree(weights: np.ndarray, constraints: Constraints) -> np.ndarray:
    """Return the maximum-weight skeleton, by Prim's algorithm. It is a forest unless the required arcs form a loop.

    >>> from hbnlib.graphs.knowledge import build_empty_constraints
    >>> weights = np.array([[0, 3, 1], [3, 0, 2], [1, 2, 0]])
    >>> find_maximum_spanning_tree(weights, build_empty_constraints(3)).astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    n = len(weights)
    edges = constraints.required | constraints.required.T
    # Round to float32, so that ties are broken by variable index and not by summation error.
    weights = np.where(constraints.allowed | constraints.allowed.T, weights.astype(np.float32), -np.inf)
    weights[edges] = np.inf
    is_unvisited = np.ones(n, bool)
    best_weights = np.full(n, -np.inf)
    best_neighbors = np.zeros(n, np.int64)
    for _ in range(n):
        node = np.flatnonzero(is_unvisited)[best_weights[is_unvisited].argmax()]
        if best_weights[node] > -np.inf:
            edges[node, best_neighbors[node]] = edges[best_neighbors[node], node] = True
        is_unvisited[node] = False
        is_improved = weights[node] > best_weights
        best_weights[is_improved] = weights[node, is_improved]
        best_neighbors[is_improved] = node
    return edges


def _find_maximum_arborescence(weights: np.ndarray) -> np.ndarray:
    """Return the parent of each node in the maximum spanning arborescence rooted at node 0 (Chu-Liu/Edmonds).

    `weights` is indexed [parent, child], with -inf for an absent arc. Node 0 must reach every node, and its only
    incoming arc must be a self-loop.
    """
    contractions = []
    while cycle := _find_cycle(parents := weights.argmax(axis=0)):
        outside = np.delete(np.arange(len(weights)), cycle)
        entering = weights[np.ix_(outside, cycle)] - weights[parents[cycle], cycle]
        leaving = weights[np.ix_(cycle, outside)]
        heads = np.take(cycle, entering.argmax(axis=1))
        tails = np.take(cycle, leaving.argmax(axis=0))
        contractions.append((parents, outside, heads, tails))
        # The contracted cycle becomes the last node.
        weights = np.pad(weights[np.ix_(outside, outside)], (0, 1), constant_values=-np.inf)
        weights[:-1, -1] = entering.max(axis=1)
        weights[-1, :-1] = leaving.max(axis=0)
    for expanded, outside, heads, tails in reversed(contractions):
        expanded[outside] = np.where(parents[:-1] == len(outside), tails, outside.take(parents[:-1], mode="clip"))
        expanded[heads[parents[-1]]] = outside[parents[-1]]
        parents = expanded
    return parents


def _find_cycle(parents: np.ndarray) -> list[int]:
    """Return the nodes of one cycle other than the self-loop of node 0, or an empty list."""
    ancestors = parents
    for _ in range(len(parents).bit_length()):  # pointer jumping ends on a cycle
        ancestors = ancestors[ancestors]
    cycle = [int(ancestors.max())]
    while parents[cycle[-1]] != cycle[0]:
        cycle.append(int(parents[cycle[-1]]))
    return cycle if cycle[0] else []


def _find_directed_tree(gains: np.ndarray, constraints: Constraints) -> np.ndarray:
    """Return the arcs of the highest-scoring tree, or forest with the fewest roots that `constraints` allow."""
    # An arc from the virtual root costs more than any set of real arcs can gain.
    root_weight = -1 - 2 * len(gains) * np.abs(gains[np.isfinite(gains)]).max(initial=0)
    weights = np.pad(np.where(constraints.allowed, gains, -np.inf), (1, 0), constant_values=root_weight)
    weights[1:, 0] = -np.inf
    for parent, child in np.argwhere(constraints.required) + 1:
        weights[:, child] = -np.inf
        weights[parent, child] = 0
    return np.arange(1, len(weights))[:, None] == _find_maximum_arborescence(weights)[1:]


def find_chow_liu_tree(
    scorer: Scorer, constraints: Constraints, control: Control, is_symmetric: bool
) -> tuple[np.ndarray, bool]:
    """Return the arcs of the tree, and whether every pair was scored before the time limit.

    The weight of an arc is its score gain. If `is_symmetric`, only one direction of each pair is scored.
    """
    n = scorer.n_variables
    gains = np.full((n, n), -np.inf)

    def compute_gains(thread_scorer: Scorer, children: np.ndarray) -> None:
        for child in children:
            parents = np.arange(child) if is_symmetric else np.delete(np.arange(n), child)
            scores = compute_addition_scores(
                thread_scorer, child, np.empty(0, np.int64), np.append(parents, NO_CANDIDATE)
            )
            gains[parents, child] = scores[:-1] - scores[-1]

    finished = run_in_batches(scorer, compute_gains, control)
    if not is_symmetric and constraints.required.sum(axis=0).max() <= 1:  # an arborescence has no second parent
        return _find_directed_tree(gains, constraints), finished
    skeleton = find_maximum_spanning_tree(np.maximum(gains, gains.T), constraints)
    return extend_pdag(skeleton & constraints.allowed, constraints), finished
