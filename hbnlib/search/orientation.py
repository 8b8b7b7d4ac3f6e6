"""Orientation of a skeleton from its separating sets: v-structures first, then Meek's rules."""

import numpy as np

from hbnlib.graphs.equivalence import extend_pdag, is_compelled, is_directed, is_undirected
from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import build_adjacency_lists
from hbnlib.search.skeleton import NO_SET, Skeleton, Workspace, make_workspace
from hbnlib.statistics.independence import CachedTest, compute_log_p_values, run_in_parallel
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit


def find_colliders(skeleton: Skeleton, edges: np.ndarray) -> np.ndarray:
    """Return the unshielded triples (a, c, b) in which c is in no separating set of a and b.

    They are sorted by decreasing mutual information of their weaker edge.
    """
    is_separated = skeleton.set_size != NO_SET
    is_unshielded = np.triu((is_separated | is_separated.T) & ~edges)
    c, a = np.nonzero(edges)
    edge_indices, b = np.nonzero(edges[c] & is_unshielded[a])
    a = a[edge_indices]
    c = c[edge_indices]
    separators = skeleton.sets[[skeleton.slot[a, b], skeleton.slot[b, a]]]  # [end, triple, member]
    is_collider = (separators != c[:, None]).all(axis=(0, 2))
    strength = np.minimum(skeleton.information[a, c], skeleton.information[b, c])[is_collider]
    return np.column_stack([a, c, b])[is_collider][np.argsort(-strength, kind="stable")]


def filter_colliders(
    testers: list[CachedTest], skeleton: Skeleton, triples: np.ndarray, control: Control
) -> np.ndarray:
    """Return the triples (a, c, b) in which a and b become dependent when c is added to their separating sets."""
    log_p = np.full(len(triples), -np.inf)

    def process_batch(tester: CachedTest, indices: np.ndarray) -> None:
        _test_colliders(tester, skeleton, make_workspace(len(skeleton.adjacent)), triples, indices, log_p)

    run_in_parallel(process_batch, len(triples), testers, control, "colliders")
    return triples[log_p <= testers[0].log_alpha]


@jit()
def _test_colliders(
    tester: CachedTest,
    skeleton: Skeleton,
    workspace: Workspace,
    triples: np.ndarray,
    indices: np.ndarray,
    log_p: np.ndarray,
) -> None:
    """Set `log_p[i]`, for i in `indices`, to the largest log p-value of a and b given a separating set plus c."""
    for i in indices:
        a, c, b = triples[i]
        for x, y in ((a, b), (b, a)):
            size = skeleton.set_size[x, y]
            is_duplicate = x == b and size == 0  # both endpoints store the same empty set
            if size != NO_SET and not is_duplicate and not tester.cancelled[0]:
                for j in range(size):
                    workspace.given[j] = skeleton.sets[skeleton.slot[x, y], j]
                workspace.given[size] = c
                workspace.candidates[0] = y
                compute_log_p_values(tester, x, workspace.given[: size + 1], workspace.candidates[:1], workspace.log_p)
                log_p[i] = max(log_p[i], workspace.log_p[0])


def orient_skeleton(edges: np.ndarray, colliders: np.ndarray, constraints: Constraints) -> np.ndarray:
    """Return a DAG with the skeleton `edges`.

    A collider is skipped if it conflicts with `constraints` or with an earlier collider.
    """
    pdag = edges & constraints.allowed
    _orient_edges(pdag, colliders, *build_adjacency_lists(pdag))
    return extend_pdag(pdag, constraints)


@jit(allocates=True)
def _orient_edges(pdag: np.ndarray, colliders: np.ndarray, offsets: np.ndarray, neighbors: np.ndarray) -> None:
    """Orient `colliders` in `pdag` in place, then apply Meek's rules. Skip orientations that would create a cycle."""
    for a, c, b in colliders:
        needs_orientation = pdag[c, a] or pdag[c, b]
        if needs_orientation and not _has_path(pdag, offsets, neighbors, c, (a, b)):
            pdag[c, a] = pdag[c, b] = False
    changed = True
    while changed:
        changed = False
        for a in range(len(pdag)):
            adjacent_nodes = neighbors[offsets[a] : offsets[a + 1]]
            for b in adjacent_nodes:
                is_forced = is_undirected(pdag, a, b) and is_compelled(pdag, adjacent_nodes, a, b)
                if is_forced and not _has_path(pdag, offsets, neighbors, b, (a, a)):
                    pdag[b, a] = False
                    changed = True


@jit(allocates=True, internal=True)
def _has_path(
    pdag: np.ndarray, offsets: np.ndarray, neighbors: np.ndarray, source: int, targets: tuple[int, int]
) -> bool:
    """Return whether `pdag` has a directed path from `source` to one of `targets`."""
    visited = np.zeros(len(pdag), np.bool_)
    stack = [source]
    while stack:
        v = stack.pop()
        for w in neighbors[offsets[v] : offsets[v + 1]]:
            if is_directed(pdag, v, w) and not visited[w]:
                visited[w] = True
                stack.append(w)
    return visited[targets[0]] or visited[targets[1]]
