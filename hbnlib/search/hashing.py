"""Integer hashing, and a counter-based random number generator for kernels."""

import numpy as np

from hbnlib.utils.jit import jit


@jit(internal=True, inline="llvm")
def hash_integer(number: int) -> int:
    """Return a 63-bit hash, by the SplitMix64 finalizer. The hash of a set is the XOR of its members' hashes."""
    bits = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


def create_random_state(seed: int | np.random.Generator) -> np.ndarray:
    """Return the state for `draw_uniform`: an array that holds one counter."""
    return np.random.default_rng(seed).integers(2**62, size=1)


@jit(internal=True, inline="llvm")
def draw_uniform(random_state: np.ndarray) -> float:
    """Advance `random_state` and return a uniform random number in [0, 1)."""
    random_state[0] += 1
    return (hash_integer(random_state[0]) >> 10) / 2.0**53
