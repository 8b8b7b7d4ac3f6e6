"""A cache of the score gains of adding or deleting one parent, for hill climbing.

Each child has two slots of gains: one for its current family, and one for the family that was most recently evaluated
or replaced.
"""

from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import build_parent_lists
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import Scorer, score_additions
from hbnlib.utils.jit import jit


class NeighborGains(NamedTuple):
    """The current families of a graph, and two slots of cached gains per child."""

    allowed: np.ndarray
    required: np.ndarray
    max_parents: int
    parents: np.ndarray  # parents[child, : n_parents[child]]
    n_parents: np.ndarray
    slot: np.ndarray  # the slot of each child's current family
    toggled_parent: np.ndarray  # the parent by which each child's other slot differs, or NO_CANDIDATE
    scores: np.ndarray  # [child, slot]
    gains: np.ndarray  # [child, slot, v]: gain of adding v, or of deleting it if it is a parent; -inf if forbidden


def create_neighbor_gains(arcs: np.ndarray, constraints: Constraints, max_parents: int | None) -> NeighborGains:
    """Create an unscored cache for the graph `arcs`, in which slot 0 is current for every child."""
    n = len(arcs)
    return NeighborGains(
        np.ascontiguousarray(constraints.allowed),
        np.ascontiguousarray(constraints.required),
        n if max_parents is None else int(max_parents),
        *build_parent_lists(arcs),
        slot=np.zeros(n, np.int64),
        toggled_parent=np.full(n, NO_CANDIDATE),
        scores=np.empty((n, 2)),
        gains=np.empty((n, 2, n)),
    )


def make_buffers(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Allocate the work buffers that one thread needs for `score_neighbors`."""
    return np.empty((3, n + 1), np.int64), np.empty(n + 1)


@jit(inline="numba")
def get_gains(cache: NeighborGains, child: int) -> np.ndarray:
    """Return the gains of the current family of `child`."""
    return cache.gains[child, cache.slot[child]]


@jit(internal=True, inline="llvm")
def find_index(members: np.ndarray, count: int, variable: int) -> int:
    """Return the index of `variable` in `members[:count]`, or `count` if it is absent."""
    index = 0
    while index < count and members[index] != variable:
        index += 1
    return index


@jit(internal=True, inline="llvm")
def is_parent(cache: NeighborGains, parent: int, child: int) -> bool:
    return find_index(cache.parents[child], cache.n_parents[child], parent) < cache.n_parents[child]


@jit(internal=True, inline="llvm")
def toggle_arc(cache: NeighborGains, parent: int, child: int) -> None:
    """Add the arc if it is absent, and delete it otherwise. The slot of the new family must already be scored."""
    count = cache.n_parents[child]
    index = find_index(cache.parents[child], count, parent)
    cache.parents[child, index] = parent if index == count else cache.parents[child, count - 1]
    cache.n_parents[child] += 1 if index == count else -1
    cache.slot[child] = 1 - cache.slot[child]


@jit()
def score_neighbors(
    cache: NeighborGains,
    scorer: Scorer,
    start: int,
    stop: int,
    toggled_parent: int,
    buffers: tuple[np.ndarray, np.ndarray],
) -> None:
    """Cache the gains of the children in `range(start, stop)`, with `toggled_parent` added or deleted.

    If `toggled_parent` is NO_CANDIDATE, the current families are scored.
    """
    for child in range(start, stop):
        if toggled_parent == NO_CANDIDATE or toggled_parent != cache.toggled_parent[child]:
            cache.toggled_parent[child] = toggled_parent
            _fill_slot(
                cache, scorer, child, cache.slot[child] ^ (toggled_parent != NO_CANDIDATE), toggled_parent, buffers
            )


@jit(inline="numba")
def _fill_slot(
    cache: NeighborGains,
    scorer: Scorer,
    child: int,
    slot: int,
    toggled_parent: int,
    buffers: tuple[np.ndarray, np.ndarray],
) -> None:
    """Compute the score and the gains of the family of `child`, with `toggled_parent` added or deleted."""
    family = buffers[0][0]
    candidates = buffers[0][1]
    other_parents = buffers[0][2]
    scores = buffers[1]
    count = 0
    for parent in cache.parents[child, : cache.n_parents[child]]:
        family[count] = parent
        count += parent != toggled_parent
    family[count] = toggled_parent
    count += count == cache.n_parents[child] and toggled_parent != NO_CANDIDATE
    parents = family[:count]
    gains = cache.gains[child, slot]

    candidates[0] = NO_CANDIDATE
    n_candidates = 1
    for v in range(len(gains)):
        gains[v] = -np.inf
        candidates[n_candidates] = v
        n_candidates += cache.allowed[v, child] and count < cache.max_parents and find_index(parents, count, v) == count
    score_additions(scorer, child, parents, candidates[:n_candidates], scores)
    base_score = scores[0]
    cache.scores[child, slot] = base_score
    for i in range(1, n_candidates):
        gains[candidates[i]] = scores[i] - base_score

    for i in range(count):
        parent = parents[i]
        if cache.required[parent, child]:
            continue
        if parent == toggled_parent:  # deleting it restores the current family
            gains[parent] = cache.scores[child, cache.slot[child]] - base_score
            continue
        for j in range(count - 1):
            other_parents[j] = parents[j + (j >= i)]
        score_additions(scorer, child, other_parents[: count - 1], candidates[:1], scores)
        gains[parent] = scores[0] - base_score
