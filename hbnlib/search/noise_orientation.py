"""Orientation of undirected CPDAG edges by the additive noise model.

Nonlinearity, heteroscedasticity or non-Gaussian noise can give Markov equivalent DAGs different scores.

References
----------
Hoyer, Janzing, Mooij, Peters and Schölkopf (2008), Nonlinear causal discovery with additive noise models, NIPS.
Tarjan and Yannakakis (1984), Simple linear-time algorithms to test chordality of graphs, SIAM Journal on Computing 13.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import sort_topologically

FamilyScore = Callable[[int, tuple[int, ...]], float]


def compute_reversal_losses(
    score: FamilyScore, arcs: np.ndarray, constraints: Constraints
) -> dict[tuple[int, int], float]:
    """Return the score loss of reversing each arc that is undirected in the CPDAG.

    The loss is that of the nearest Markov equivalent DAG that contains the reversed arc.
    """
    cpdag = compute_cpdag(arcs, constraints)
    order = sort_topologically(arcs)
    undirected = cpdag & cpdag.T
    _, component = connected_components(undirected, directed=False)

    def score_parent_mask(child: int, parent_mask: np.ndarray) -> float:
        return score(child, tuple(np.flatnonzero(parent_mask).tolist()))

    def compute_loss(prefix: list[int]) -> float:
        """Return the score loss of reorienting a chain component by maximum cardinality search from `prefix`.

        Visiting the variable with the most visited neighbors next creates no new v-structure.
        """
        members = order[component[order] == component[prefix[0]]]
        visited = np.zeros(len(arcs), bool)
        n_visited_neighbors = np.zeros(len(arcs))
        total_loss = 0.0
        for step in range(len(members)):
            v = prefix[step] if step < len(prefix) else int(members[n_visited_neighbors[members].argmax()])
            parents = np.where(undirected[v], visited, arcs[:, v])
            if (parents != arcs[:, v]).any():
                total_loss += score_parent_mask(v, arcs[:, v]) - score_parent_mask(v, parents)
            n_visited_neighbors += undirected[v]
            visited[v] = True
            n_visited_neighbors[v] = -np.inf
        return total_loss

    losses = {}
    for a, b in np.argwhere(arcs & undirected).tolist():
        is_common_parent = arcs[:, a] & undirected[a] & undirected[b]
        common_parents = order[is_common_parent[order]].tolist()
        losses[a, b] = min(compute_loss([*common_parents[:k], b, a]) for k in {0, len(common_parents)})
    return losses
