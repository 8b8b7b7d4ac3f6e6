"""The elimination order of a row's unobserved variables, and the resulting bucket tree (Dechter 1999)."""

from typing import NamedTuple

import numpy as np

from hbnlib.inference.factors import DISABLED_FACTOR, REQUIRED_FACTOR, Factors
from hbnlib.utils.jit import jit

_MAX_FILL_DEGREE = 40  # no table over more variables fits in memory, so their fill-in is not counted


class EliminationPlan(NamedTuple):
    """A bucket tree. Each bucket sums out its first member; the root is last, is empty and receives the likelihood."""

    bounds: np.ndarray  # the members of bucket b are members[bounds[b] : bounds[b + 1]]; the first varies fastest
    members: np.ndarray
    starts: np.ndarray  # the offset of each bucket, followed by the total number of cells
    parent_bucket: np.ndarray  # the bucket to which each bucket sends its message
    factor_bucket: np.ndarray  # the bucket of each factor, or DISABLED_FACTOR if it is pruned
    n_cells: float  # a float, because it can overflow an integer; `starts` is then invalid


@jit(allocates=True)
def build_elimination_plan(factors: Factors, codes: np.ndarray, row: int) -> EliminationPlan:
    """Return the plan for all rows that have the missingness pattern of `row`."""
    factor_bucket, unobserved, local_index = _prune_barren_factors(factors, codes, row)
    vertex_count = len(unobserved)
    adjacent = np.zeros((vertex_count, vertex_count), np.bool_)
    sizes = np.empty(vertex_count, np.int64)
    for a in range(vertex_count):
        sizes[a] = factors.n_states[unobserved[a]]
    for factor in range(len(factor_bucket)):
        if factor_bucket[factor] != DISABLED_FACTOR:
            for i in range(factors.bounds[factor], factors.bounds[factor + 1]):
                for j in range(factors.bounds[factor], i):
                    a = local_index[factors.members[i]]
                    b = local_index[factors.members[j]]
                    if a >= 0 and b >= 0:
                        adjacent[a, b] = adjacent[b, a] = True
    order, rank, n_members = _find_min_fill_order(adjacent, sizes)

    bounds = np.zeros(vertex_count + 2, np.int64)
    members = np.empty(n_members, np.int64)
    starts = np.zeros(vertex_count + 2, np.int64)
    parent_bucket = np.empty(vertex_count, np.int64)
    n_cells = 1.0
    end = 0
    for bucket in range(vertex_count):
        a = order[bucket]
        members[end] = unobserved[a]
        parent_bucket[bucket] = vertex_count
        size = float(sizes[a])
        end += 1
        for b in range(vertex_count):
            if adjacent[a, b]:
                members[end] = unobserved[b]
                parent_bucket[bucket] = min(parent_bucket[bucket], rank[b])
                end += 1
                size *= sizes[b]
        n_cells += size
        bounds[bucket + 1] = end
        starts[bucket + 1] = starts[bucket] + int(min(size, 1e12))
    bounds[vertex_count + 1] = end
    starts[vertex_count + 1] = starts[vertex_count] + 1
    for factor in range(len(factor_bucket)):
        if factor_bucket[factor] != DISABLED_FACTOR:
            factor_bucket[factor] = vertex_count
            for i in range(factors.bounds[factor], factors.bounds[factor + 1]):
                if local_index[factors.members[i]] >= 0:
                    factor_bucket[factor] = min(factor_bucket[factor], rank[local_index[factors.members[i]]])
    return EliminationPlan(bounds, members, starts, parent_bucket, factor_bucket, n_cells)


@jit(allocates=True)
def _prune_barren_factors(factors: Factors, codes: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Prune the CPTs of barren variables, which sum to 1.

    Return an array with DISABLED_FACTOR for each pruned factor, the unobserved variables of the other factors, and the
    index of each variable among those (-1 if absent).
    """
    factor_bucket = np.zeros(len(factors.children), np.int64)
    unobserved = np.empty(len(codes), np.int64)
    local_index = np.empty(len(codes), np.int64)
    for variable in range(len(codes)):
        local_index[variable] = -1
    vertex_count = 0
    for factor in range(len(factor_bucket) - 1, -1, -1):
        child = factors.children[factor]
        if child == DISABLED_FACTOR or (child != REQUIRED_FACTOR and codes[child, row] < 0 and local_index[child] < 0):
            factor_bucket[factor] = DISABLED_FACTOR
            continue
        for i in range(factors.bounds[factor], factors.bounds[factor + 1]):
            variable = factors.members[i]
            if codes[variable, row] < 0 and local_index[variable] < 0:
                unobserved[vertex_count] = variable
                local_index[variable] = vertex_count
                vertex_count += 1
    return factor_bucket, unobserved[:vertex_count], local_index


@jit(allocates=True)
def _find_min_fill_order(adjacent: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the greedy weighted min-fill order (Kjaerulff 1990), its inverse, and the total number of bucket members.

    On return, each row of `adjacent` marks the neighbors that the vertex had when it was eliminated.
    """
    vertex_count = len(sizes)
    order = np.empty(vertex_count, np.int64)
    rank = np.empty(vertex_count, np.int64)
    costs = np.empty(vertex_count, np.float64)
    neighbors = np.empty(vertex_count, np.int64)
    scratch = np.empty(vertex_count, np.int64)
    for a in range(vertex_count):
        costs[a] = _compute_fill_cost(adjacent, sizes, a, scratch)
        rank[a] = vertex_count
    n_members = vertex_count
    for step in range(vertex_count):
        best = 0
        min_cost = np.inf
        for a in range(vertex_count):
            if costs[a] < min_cost:
                best = a
                min_cost = costs[a]
        order[step] = best
        rank[best] = step
        costs[best] = np.inf
        degree = _find_neighbors(adjacent, best, neighbors)
        n_members += degree
        for i in range(degree):
            a = neighbors[i]
            adjacent[a, best] = False
            for j in range(i):
                b = neighbors[j]
                if not adjacent[a, b]:
                    adjacent[a, b] = adjacent[b, a] = True
                    if degree <= _MAX_FILL_DEGREE:
                        for c in range(vertex_count):
                            if adjacent[a, c] and adjacent[b, c]:
                                costs[c] -= sizes[a] * sizes[b]
        for i in range(degree):
            costs[neighbors[i]] = _compute_fill_cost(adjacent, sizes, neighbors[i], scratch)
    return order, rank, n_members


@jit(internal=True)
def _find_neighbors(adjacent: np.ndarray, a: int, neighbors: np.ndarray) -> int:
    """Write the neighbors of vertex `a` into `neighbors`, and return their number."""
    degree = 0
    for b in range(len(adjacent)):
        if adjacent[a, b]:
            neighbors[degree] = b
            degree += 1
    return degree


@jit(internal=True)
def _compute_fill_cost(adjacent: np.ndarray, sizes: np.ndarray, a: int, neighbors: np.ndarray) -> float:
    """Return the weight of the fill-in edges from eliminating `a`. A fraction breaks ties toward smaller buckets."""
    degree = _find_neighbors(adjacent, a, neighbors)
    if degree > _MAX_FILL_DEGREE:
        return 1e12 * degree
    fill = 0
    size = float(sizes[a])
    for i in range(degree):
        size *= sizes[neighbors[i]]
        for j in range(i):
            if not adjacent[neighbors[i], neighbors[j]]:
                fill += sizes[neighbors[i]] * sizes[neighbors[j]]
    return fill + 1 - 1 / size
