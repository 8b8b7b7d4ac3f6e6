"""A direct-mapped cache of one number for each set of variables, keyed by Zobrist hashing."""

from typing import NamedTuple

import numpy as np

from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.utils.jit import jit

CACHE_SLOTS = 2**16


class SetCache(NamedTuple):
    """Each slot holds the last set that hashed to it. A cache without slots is disabled. Not thread-safe."""

    salts: np.ndarray  # random bits for each element; a set's key is their exclusive or
    keys: np.ndarray
    values: np.ndarray


def create_set_cache(element_count: int) -> SetCache:
    """Return an empty cache for subsets of `range(element_count)`. It is disabled if `element_count` is 0."""
    slot_count = min(16 * element_count**2, CACHE_SLOTS)
    salts = np.random.default_rng(0).integers(2**62, size=element_count)
    return SetCache(salts, np.full(slot_count, -1), np.empty(slot_count))


@jit(internal=True, inline="llvm")
def extend_key(cache: SetCache, key: int, element: int) -> int:
    """Return the key of the set with `element` added. The key of the empty set is 0."""
    return key ^ cache.salts[element] if len(cache.keys) and element != NO_CANDIDATE else key


@jit(internal=True, inline="llvm")
def get_cached(cache: SetCache, key: int) -> float:
    """Return the value stored for `key`, or NaN on a miss."""
    if len(cache.keys) and cache.keys[key % len(cache.keys)] == key:
        return cache.values[key % len(cache.keys)]
    return np.nan


@jit(internal=True, inline="llvm")
def set_cached(cache: SetCache, key: int, value: float) -> None:
    if len(cache.keys):
        slot = key % len(cache.keys)
        cache.keys[slot] = key
        cache.values[slot] = value
