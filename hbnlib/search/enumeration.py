"""Enumeration of all DAGs that can be formed from candidate parent sets, which are bitmasks."""

import math
from collections.abc import Sequence

import numpy as np

from hbnlib.graphs.knowledge import Constraints

_MAX_CELLS = 20_000_000  # graphs times variables


def can_enumerate(constraints: Constraints, n_sets: Sequence[int]) -> bool:
    """Return whether an upper bound on the number of DAGs fits in memory. Six variables are always accepted.

    `n_sets` is the number of parent sets of each child.
    """
    optional = constraints.allowed & ~constraints.required
    n_orientations = 1 + np.triu(optional.astype(int) + optional.T)
    max_graph_count = min(math.prod(n_orientations.ravel().tolist()), math.prod(n_sets))
    return len(n_sets) <= 6 or max_graph_count * len(n_sets) <= _MAX_CELLS


def enumerate_dags(sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the parent bitmasks [graph, child] of every DAG in which each child has one of `sets[child]`.

    Examples
    --------
    One of the four combinations for two variables is cyclic.

    >>> enumerate_dags([np.array([0b00, 0b10]), np.array([0b00, 0b01])]).tolist()
    [[0, 0], [0, 1], [2, 0]]
    """
    graphs, _ = enumerate_scored_dags(sets, [np.zeros(len(child_sets)) for child_sets in sets])
    return np.ascontiguousarray(graphs)


def enumerate_scored_dags(sets: Sequence[np.ndarray], scores: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `enumerate_dags`, and the total score of each DAG.

    `scores[child]` holds the family score of each of `sets[child]`.
    """
    n = len(sets)
    mask_dtype = np.min_scalar_type(-(1 << n))  # the smallest dtype, because six variables have millions of DAGs
    graphs = np.zeros((n, 1), mask_dtype)
    totals = np.zeros(1)
    # [unprocessed child, graph]: bitmask of the child and its descendants
    descendants = (1 << np.arange(n))[:, None].astype(mask_dtype)
    for child, child_sets in enumerate(masks.astype(mask_dtype) for masks in sets):
        is_acyclic = (descendants[0, :, None] & child_sets) == 0
        counts = is_acyclic.sum(axis=1)
        graphs = graphs.repeat(counts, axis=1)
        totals = totals.repeat(counts)
        graphs[child] = np.broadcast_to(child_sets, is_acyclic.shape)[is_acyclic]
        totals += np.broadcast_to(scores[child], is_acyclic.shape)[is_acyclic]
        child_descendants = descendants[0].repeat(counts)
        descendants = descendants[1:].repeat(counts, axis=1)
        descendants |= child_descendants * ((descendants & graphs[child]) != 0)
    return graphs.T, totals
