"""Greedy selection of a variable's parents among its predecessors in an order.

Starting from the required parents, apply the addition or deletion with the highest gain until none improves the
score. Different orders visit the same parent sets repeatedly, so the changes to each set are scored once, for all
candidates, and cached in sorted order. A later selection only scans that list for the first candidate that precedes
the child.
"""

from typing import NamedTuple

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import build_parent_lists
from hbnlib.search.hashing import hash_integer
from hbnlib.search.neighbors import find_index
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import Scorer, score_additions
from hbnlib.statistics.set_cache import SetCache, create_set_cache, extend_key, get_cached, set_cached
from hbnlib.utils.constants import ORDER_CANDIDATE_COUNT, ORDER_INITIAL_PARENT_LIMIT, ORDER_LOOKAHEAD_DEPTH
from hbnlib.utils.jit import jit, prevent_inlining

MAX_CACHED_SETS_PER_VARIABLE = 1024  # the cache is cleared beyond this, which costs time but changes no result
_END = -1

# The entries of one parent set are contiguous: its hash and score; each variable to add or delete with the resulting
# score, by decreasing score; and _END.
_ENTRY_DTYPE = np.dtype([("variable", np.int64), ("score", np.float64)])


class ParentSetCache(NamedTuple):
    """The settings, hash tables and work buffers of greedy parent selection."""

    candidates: np.ndarray  # bool [child, parent]
    required: np.ndarray  # required[child, : n_required[child]]
    n_required: np.ndarray
    max_parents: int
    # selection stops at this many parents, because larger families are the most expensive to score
    parent_limits: np.ndarray
    lookahead_depth: int  # the maximum number of additions without a new best score
    max_lookahead_loss: float  # the maximum score loss of each such addition
    arc_log_prior: np.ndarray  # [child, parent]: the graph prior's term for each arc
    size_log_prior: np.ndarray  # the graph prior's term for each number of parents
    root_keys: np.ndarray  # the hash of each child's required set; changing it invalidates the child's entries
    slots: np.ndarray  # an open-addressing hash table of indices into `entries`; 0 is empty
    entries: np.ndarray
    usage: np.ndarray  # the number of used slots, and of used entries
    family_cache: SetCache  # family scores; parent v is element v, and child v is element n + v
    selected_parents: np.ndarray  # the output of `choose_parents`
    buffers: np.ndarray
    scores: np.ndarray


def create_parent_set_cache(constraints: Constraints, max_parents: int | None) -> ParentSetCache:
    """Create an empty cache in which no variable has a candidate parent."""
    n = len(constraints.required)
    required, n_required = build_parent_lists(constraints.required)
    n_slots = 1 << (2 * MAX_CACHED_SETS_PER_VARIABLE * n).bit_length()
    return ParentSetCache(
        np.zeros((n, n), bool),
        required,
        n_required,
        max_parents=n if max_parents is None else int(max_parents),
        parent_limits=n_required + ORDER_INITIAL_PARENT_LIMIT,
        lookahead_depth=0,
        max_lookahead_loss=0.0,
        arc_log_prior=np.zeros((n, n), np.float32),
        size_log_prior=np.zeros(n + 1),
        root_keys=np.random.default_rng(0).integers(2**62, size=n),
        slots=np.zeros(n_slots, np.int32),
        entries=np.empty(4 * n_slots, _ENTRY_DTYPE),
        usage=np.array([0, 1]),
        family_cache=create_set_cache(2 * n),
        selected_parents=np.empty(n + 1, np.int64),
        buffers=np.empty((4, n + 1), np.int64),
        scores=np.empty((2, 2 * n + 1)),
    )


def enable_lookahead(cache: ParentSetCache) -> ParentSetCache:
    """Return a cache that also tries additions with a small loss, because some parents are only jointly informative."""
    n = len(cache.root_keys)
    cache.root_keys[:] += 1
    cache.parent_limits[:] += ORDER_LOOKAHEAD_DEPTH
    max_lookahead_loss = np.inf if n <= ORDER_CANDIDATE_COUNT else float(np.log(n))
    return cache._replace(lookahead_depth=ORDER_LOOKAHEAD_DEPTH, max_lookahead_loss=max_lookahead_loss)


def set_prior(cache: ParentSetCache, arc_log_prior: np.ndarray, size_log_prior: np.ndarray) -> None:
    """Set the prior over graphs, and invalidate all cached parent sets."""
    cache.arc_log_prior[:] = arc_log_prior
    cache.size_log_prior[:] = size_log_prior
    cache.root_keys[:] += 1


def add_candidates(cache: ParentSetCache, candidates: np.ndarray) -> np.ndarray:
    """Add the candidate parents in the mask `candidates` [child, parent]. Return the children that gained any."""
    children = np.flatnonzero((candidates & ~cache.candidates).any(axis=1))
    cache.candidates[children] |= candidates[children]
    cache.root_keys[children] += 1
    return children


@jit(internal=True)
def choose_parents(cache: ParentSetCache, scorer: Scorer, child: int, position: np.ndarray) -> tuple[float, int, int]:
    """Select the parents of `child` greedily, and write them to `cache.selected_parents`.

    Returns their score, their number, and the bitmask (see `get_bit_mask`) of the variables whose positions affected
    the selection.
    """
    selected = cache.selected_parents
    entries = cache.entries
    key = cache.root_keys[child]
    count = cache.n_required[child]
    dependency_mask = 0
    for i in range(count):
        selected[i] = cache.required[child, i]
    best_score = -np.inf
    best_count = count
    while True:
        slot = _find_slot(cache, key)
        entry_index = cache.slots[slot] if cache.slots[slot] else _cache_parent_set(cache, scorer, child, count, key)
        if entries[entry_index]["score"] > best_score + scorer.tolerance:
            best_score = entries[entry_index]["score"]
            best_count = count
        # A step without a new best score must be an addition, so that the best set stays a prefix of `selected`.
        while True:
            entry_index += 1
            variable = entries[entry_index]["variable"]
            is_improvement = entries[entry_index]["score"] > best_score + scorer.tolerance
            if variable == _END or not (is_improvement or count < best_count + cache.lookahead_depth):
                return best_score, best_count, dependency_mask
            dependency_mask |= get_bit_mask(variable)
            if position[variable] < position[child]:
                index = find_index(selected, count, variable)
                if is_improvement or index == count:
                    break
        key ^= hash_integer(variable)
        if index == count:
            selected[count] = variable
            count = count + 1
            if count >= cache.parent_limits[child]:
                return (
                    (entries[entry_index]["score"], count, dependency_mask)
                    if is_improvement
                    else (best_score, best_count, dependency_mask)
                )
        else:
            selected[index] = selected[count - 1]
            count = count - 1


@jit(internal=True, inline="llvm")
def get_bit_mask(variable: int) -> int:
    """Return the bit of `variable` in a 64-bit mask. Variables that are equal modulo 64 have the same bit."""
    return np.int64(1) << (variable & 63)  # type: ignore[return-value]


@jit(internal=True, inline="llvm")
def _find_slot(cache: ParentSetCache, key: int) -> int:
    """Return the slot that holds `key`, or the empty slot for it, by linear probing."""
    slot = hash_integer(key) & (len(cache.slots) - 1)
    while cache.slots[slot] and cache.entries[cache.slots[slot]]["variable"] != key:
        slot = (slot + 1) & (len(cache.slots) - 1)
    return slot


@jit(inline="numba")
def _cache_parent_set(cache: ParentSetCache, scorer: Scorer, child: int, count: int, key: int) -> int:
    """Score and cache the single-parent changes to `cache.selected_parents[:count]`. Return the first entry's index."""
    parents = cache.selected_parents[:count]
    entries = cache.entries
    scores = cache.scores[0]
    changes = cache.buffers[0]
    other_parents = cache.buffers[1]
    if 2 * cache.usage[0] > len(cache.slots) or cache.usage[1] + len(changes) + 1 > len(entries):
        for slot in range(len(cache.slots)):
            cache.slots[slot] = 0
        cache.usage[0] = 0
        cache.usage[1] = 1

    changes[0] = NO_CANDIDATE
    n_changes = 1
    for variable in range(len(cache.candidates) if count < cache.max_parents else 0):
        if cache.candidates[child, variable] and find_index(parents, count, variable) == count:
            changes[n_changes] = variable
            n_changes += 1
    _score_with_prior(cache, scorer, child, parents, changes[:n_changes], scores)
    n_additions = n_changes
    for i in range(cache.n_required[child], count):
        subset_entry = cache.slots[_find_slot(cache, key ^ hash_integer(parents[i]))]
        if subset_entry:
            scores[n_changes] = entries[subset_entry]["score"]
        else:
            for j in range(count - 1):
                other_parents[j] = parents[j + (j >= i)]
            _score_with_prior(cache, scorer, child, other_parents[: count - 1], changes[:1], scores[n_changes:])
        changes[n_changes] = parents[i]
        n_changes += 1

    first_entry = last_entry = cache.usage[1]
    entries[first_entry]["variable"] = key
    entries[first_entry]["score"] = scores[0]
    for i in range(1, n_changes):
        if scores[i] > scores[0] - (cache.max_lookahead_loss if i < n_additions else 0):
            last_entry += 1
            entry_index = last_entry
            while entry_index > first_entry + 1 and _ranks_before(
                scores[i], changes[i], entries[entry_index - 1], scorer.tolerance
            ):
                entries[entry_index] = entries[entry_index - 1]
                entry_index -= 1
            entries[entry_index]["variable"] = changes[i]
            entries[entry_index]["score"] = scores[i]
    entries[last_entry + 1]["variable"] = _END
    cache.slots[_find_slot(cache, key)] = first_entry
    cache.usage[0] = cache.usage[0] + 1
    cache.usage[1] = last_entry + 2
    return first_entry


@jit(internal=True)
def _score_with_prior(
    cache: ParentSetCache, scorer: Scorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Write the result of `score_additions` plus the log prior to `out`. `candidates[0]` must be NO_CANDIDATE.

    Family scores are cached, because a family with k parents is an addition to k sets and recurs in every round.
    """
    prevent_inlining()
    family_cache = cache.family_cache
    cache_misses = cache.buffers[2]
    miss_indices = cache.buffers[3]
    miss_scores = cache.scores[1]
    key = family_cache.salts[len(cache.candidates) + child]
    base_log_prior = 0.0
    n_misses = 0
    for parent in parents:
        key = extend_key(family_cache, key, parent)
        base_log_prior = base_log_prior + cache.arc_log_prior[child, parent]
    for i in range(len(candidates)):
        out[i] = get_cached(family_cache, extend_key(family_cache, key, candidates[i]))
        cache_misses[n_misses] = candidates[i]
        miss_indices[n_misses] = i
        n_misses += np.isnan(out[i])
    if n_misses:
        score_additions(scorer, child, parents, cache_misses[:n_misses], miss_scores)
    for i in range(n_misses):
        out[miss_indices[i]] = miss_scores[i]
        if miss_scores[i] > -np.inf:  # a pruning scorer's -inf holds for this addition only
            set_cached(family_cache, extend_key(family_cache, key, cache_misses[i]), miss_scores[i])
    out[0] += base_log_prior + cache.size_log_prior[len(parents)]
    for i in range(1, len(candidates)):
        out[i] += base_log_prior + cache.size_log_prior[len(parents) + 1] + cache.arc_log_prior[child, candidates[i]]


@jit(internal=True, inline="llvm")
def _ranks_before(score: float, variable: int, entry: np.void, tolerance: float) -> bool:
    """Return whether a change ranks before `entry`.

    The lower variable index wins a tie, so that the result does not depend on processor-specific rounding error.
    """
    return score > entry["score"] + (-tolerance if variable < entry["variable"] else tolerance)
