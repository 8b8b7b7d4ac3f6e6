"""Reachability in a mutable graph that is stored as a set of successors per variable."""

import numpy as np

Successors = list[set[int]]


def build_successor_sets(matrix: np.ndarray) -> Successors:
    """Return the nonzero columns of each row: the children in a DAG, or the neighbors in a skeleton."""
    return [set(np.flatnonzero(row).tolist()) for row in matrix]


def find_reachable(successors: Successors, start: int, excluded_node: int | None = None) -> set[int]:
    """Return `start` and all variables that are reachable from it without passing through `excluded_node`.

    >>> chain = [{1}, {2}, set()]
    >>> find_reachable(chain, 0), find_reachable(chain, 0, excluded_node=1)
    ({0, 1, 2}, {0})
    """
    reached = {start}
    frontier = {start}
    while frontier:
        frontier = set().union(*(successors[v] for v in frontier)).difference(reached, [excluded_node])
        reached |= frontier
    return reached
