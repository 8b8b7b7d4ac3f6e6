"""Vectorized sampling of one categorical variable for many rows."""

from collections.abc import Sequence

import numpy as np

from hbnlib.utils.jit import jit


def sample_categorical(table: np.ndarray, codes: np.ndarray, family: Sequence[int], rng: np.random.Generator) -> None:
    """Sample `codes[family[-1]]` in place from the CPT `table`, conditional on the codes of the other members."""
    cumulative = np.ascontiguousarray(table.cumsum(axis=-1))
    # Ending at exactly 1 excludes trailing zero-probability states.
    cumulative /= np.maximum(cumulative[..., -1:], 1e-300)
    _invert_cdf(cumulative.ravel(), np.array(table.shape), np.array(family), rng.random(len(codes[0])), codes)


@jit(allocates=True)
def _invert_cdf(
    cumulative: np.ndarray, shape: np.ndarray, family: np.ndarray, uniforms: np.ndarray, codes: np.ndarray
) -> None:
    """Inverse transform sampling: write the state that each of `uniforms` selects into the child's codes."""
    first_cell = np.zeros(len(uniforms), np.int64)
    for axis in range(len(family) - 1):
        parent = codes[family[axis]]
        axis_size = shape[axis + 1]
        for row in range(len(uniforms)):
            first_cell[row] = (first_cell[row] + parent[row]) * axis_size
    child = codes[family[-1]]
    n_states = shape[-1]
    for row in range(len(uniforms)):
        # Counting the thresholds below the uniform avoids branch misprediction.
        state = 0
        for k in range(n_states - 1):
            state += cumulative[np.uint64(first_cell[row] + k)] <= uniforms[row]
        child[row] = state
