"""Exact structure learning by dynamic programming over subsets (Silander and Myllymäki 2006).

Every DAG has a sink. The optimal DAG on a set of variables therefore consists of a sink, its best parent set among
the remaining variables, and the optimal DAG on those variables.
"""

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.search.parent_sets import ParentSets, bitmasks_to_adjacency, score_parent_sets
from hbnlib.statistics.scorer import Scorer
from hbnlib.utils.control import Control

MAX_VARIABLES = 20  # each additional variable doubles the time and the memory


def find_optimal_graph(
    scorer: Scorer, constraints: Constraints, control: Control, max_parents: int | None = None
) -> tuple[np.ndarray, bool]:
    """Return the highest-scoring DAG, and whether all parent sets were scored before the time limit.

    After a timeout, the DAG is optimal among the parent sets that were scored.
    """
    n = scorer.n_variables
    parent_sets, finished = score_parent_sets(
        scorer, constraints, control, max_parents=max_parents, slack=-scorer.tolerance
    )
    best_family_scores = [
        _compute_best_subset_scores(child_sets, child, n) for child, child_sets in enumerate(parent_sets)
    ]
    best_totals = np.full(1 << n, -np.inf)
    sinks = np.zeros(1 << n, np.int8)
    best_totals[0] = 0
    sizes = np.bitwise_count(np.arange(1 << n))
    for size in range(n):
        subsets = np.flatnonzero(sizes == size)
        for sink in range(n):
            predecessors = subsets[(subsets >> sink) & 1 == 0]
            total = best_totals[predecessors] + best_family_scores[sink][_delete_bit(predecessors, sink)]
            is_improved = total > best_totals[predecessors | 1 << sink]
            supersets = predecessors[is_improved] | 1 << sink
            best_totals[supersets] = total[is_improved]
            sinks[supersets] = sink

    graph = np.zeros(n, np.int64)
    remaining = (1 << n) - 1
    while remaining:
        sink = int(sinks[remaining])
        remaining ^= 1 << sink
        is_subset = (parent_sets[sink].sets & ~remaining) == 0
        graph[sink] = parent_sets[sink].sets[is_subset.argmax()]
    return bitmasks_to_adjacency(graph), finished


def _compute_best_subset_scores(parent_sets: ParentSets, child: int, n: int) -> np.ndarray:
    """Return, for each subset of the other variables, the best score of `child` with parents from that subset."""
    best_scores = np.full(2 ** (n - 1), -np.inf)
    best_scores[_delete_bit(parent_sets.sets, child)] = parent_sets.scores
    for member in range(n - 1):
        pairs = best_scores.reshape(-1, 2, 1 << member)  # each set without the member, and with it
        np.maximum(pairs[:, 0], pairs[:, 1], out=pairs[:, 1])
    return best_scores


def _delete_bit(sets: np.ndarray, variable: int) -> np.ndarray:
    """Delete the bit of `variable`, which must be 0, from each bitmask, and shift the higher bits down."""
    low_bits = (1 << variable) - 1
    return (sets & low_bits) | ((sets >> 1) & ~low_bits)
