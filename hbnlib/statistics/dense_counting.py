"""Dense counting: a candidate's full contingency table in one pass over precomputed cell indices."""

import numpy as np

from hbnlib.statistics.counter import FAMILY_SIZE, N_CELLS, NO_CANDIDATE, ROWS_INDEXED, TABULATED_CANDIDATE, Counter
from hbnlib.utils.jit import jit, prevent_inlining

_NOT_TABULATED = -2  # differs from every candidate, including NO_CANDIDATE
_BATCH_SIZE = 2048  # rows; their indices fit in the L1 cache


@jit(internal=True)
def index_rows(counter: Counter) -> int:
    """Compute each row's mixed-radix cell index, with the child varying fastest.

    Return the number of strata, including empty ones.
    """
    prevent_inlining()
    cells = counter.cell_of_row
    n_cells = 1
    n_strata = 1
    for row in range(len(cells)):
        cells[row] = 0
    for variable in counter.family[: counter.status[FAMILY_SIZE]]:
        codes = counter.codes[variable]
        n_states = np.int32(counter.n_states[variable])
        n_strata = n_cells
        n_cells = n_cells * counter.n_states[variable]
        for row in range(len(cells)):
            # The casts keep the arithmetic in 32 bits, which doubles the rows per SIMD vector.
            cell_index = np.int32(np.int32(cells[row] * n_states) + codes[row])
            cells[row] = np.int32(-1) if np.int32(cells[row] | codes[row]) < 0 else cell_index
    counter.status[N_CELLS] = n_cells
    counter.status[ROWS_INDEXED] = True
    counter.status[TABULATED_CANDIDATE] = _NOT_TABULATED
    return n_strata


@jit(internal=True, inline="llvm")
def fill_block(counter: Counter, stratum: int, candidate: int, width: int) -> int:
    """Copy the stratum's non-empty rows from the contingency table to the block, and return their number."""
    if counter.status[TABULATED_CANDIDATE] != candidate:
        _fill_crosstab(counter, candidate, width)
    n_states = counter.n_states[counter.family[counter.status[FAMILY_SIZE] - 1]]
    height = 0
    for state in range(n_states):
        source = np.uint32((stratum * n_states + state) * width)
        target = np.uint32(height * width)
        is_nonempty = False
        # Only one of the two loops runs: the first for weighted rows, the second for unweighted rows.
        for k in range(np.uint32(width if len(counter.weights) else 0)):
            counter.block[target + k] = weighted_count = counter.weighted_crosstab[source + k]
            is_nonempty |= weighted_count != 0
        for k in range(np.uint32(0 if len(counter.weights) else width)):
            counter.block[target + k] = count = counter.crosstab[source + k]
            is_nonempty |= count != 0
        counter.bounds[3, height] = state
        height += is_nonempty
    return height


@jit(internal=True)
def _fill_crosstab(counter: Counter, candidate: int, width: int) -> None:
    """Fill `weighted_crosstab` if the rows have weights, or else `crosstab`."""
    prevent_inlining()
    counts = counter.crosstab
    weighted_counts = counter.weighted_crosstab
    indices = counter.rows[1]
    n_entries = np.int32(counter.status[N_CELLS] * width)
    has_candidate = np.int32(candidate != NO_CANDIDATE)
    counter.status[TABULATED_CANDIDATE] = candidate
    for i in range(n_entries if len(counter.weights) else 0):
        weighted_counts[i] = 0
    for i in range(0 if len(counter.weights) else n_entries):
        counts[i] = 0
    # Indices are computed in a separate, vectorized loop, so that the counting loops have no branch.
    # Rows with a missing value go to one extra entry after the table.
    for start in range(0, len(indices), _BATCH_SIZE):
        cells = counter.cell_of_row[start : start + _BATCH_SIZE]
        codes = counter.codes[candidate][start:]
        for i in range(len(cells)):
            state = np.int32(codes[i] * has_candidate)
            index = np.int32(np.int32(cells[i] * np.int32(width)) + state)
            indices[i] = n_entries if np.int32(cells[i] | state) < 0 else index
        weights = counter.weights[start : start + _BATCH_SIZE]
        for i in range(len(weights)):
            weighted_counts[indices[i]] += weights[i]
        for i in range(0 if len(weights) else len(cells)):
            counts[indices[i]] += 1
