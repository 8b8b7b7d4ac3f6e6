"""BDeu scores of many large families at once.

A family's BDeu score is the log marginal likelihood of its joint contingency table minus that of its parents' table,
so each table serves many families. The rows are partitioned by one variable at a time, and sets with a common prefix
share those partitions. A singleton, the only row of its cell, is dropped: it is a singleton in every refinement.
"""

import math

import numpy as np

from hbnlib.statistics.counter import Counter
from hbnlib.utils.jit import jit

_HISTOGRAM_SIZE = 64  # smaller counts are grouped by value, which avoids most calls of ln Gamma


@jit(allocates=True)
def compute_joint_bdeu(counter: Counter, sample_size: float, sets: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the log marginal likelihood of each set's table, up to a constant. Sets are bitmasks."""
    n_variables, n_rows = counter.codes.shape
    # For each depth: the variable that was split on, the non-singleton rows sorted by cell, and their cells.
    path = np.empty(n_variables + 1, np.int64)
    n_remaining = np.empty(n_variables + 1, np.int64)
    n_cells = np.empty(n_variables + 1, np.int64)
    rows = np.empty((n_variables + 1, n_rows + 1), np.uint32)
    cells = np.empty((n_variables + 1, n_rows + 1), np.uint32)
    counts = np.empty((n_variables + 1, n_rows))
    histogram = np.empty(_HISTOGRAM_SIZE, np.int64)
    workspace = np.empty((4, max(n_rows, len(counter.state_buffer))), np.uint32)
    n_remaining[0] = n_rows
    n_cells[0] = 1
    counts[0, 0] = 0.0
    n_splits = 0
    for row in range(n_rows):
        rows[0, row] = row
        cells[0, row] = 0
        counts[0, 0] += counter.weights[row] if len(counter.weights) else 1.0
    for i in range(len(sets)):
        depth = 0
        pseudocount = sample_size
        for variable in range(n_variables - 1, -1, -1):  # consecutive bitmasks share their highest bits
            if sets[i] >> variable & 1:
                if depth == n_splits or path[depth] != variable:
                    n_remaining[depth + 1], n_cells[depth + 1] = _refine_partition(
                        counter, variable, rows[depth:], cells[depth:], n_remaining[depth], counts[depth + 1], workspace
                    )
                    path[depth] = variable
                    n_splits = depth + 1
                depth += 1
                pseudocount = pseudocount / counter.n_states[variable]
        out[i] = _compute_log_marginal_likelihood(
            counts[depth, : n_cells[depth]], n_rows - n_remaining[depth], pseudocount, histogram
        )


@jit(internal=True)
def _refine_partition(
    counter: Counter,
    variable: int,
    rows: np.ndarray,
    cells: np.ndarray,
    n_rows: int,
    counts: np.ndarray,
    workspace: np.ndarray,
) -> tuple[int, int]:
    """Refine the partition `rows[0]`, `cells[0]` by `variable` into `rows[1]`, `cells[1]`.

    Return the numbers of rows and cells that remain after singletons are dropped.
    """
    codes = counter.codes[variable]
    weights = counter.weights
    new_cells = workspace[0]
    offsets = workspace[1]
    last_parent_cell = workspace[2]
    state_cells = workspace[3]
    for state in range(counter.n_states[variable]):
        last_parent_cell[state] = len(codes)
    for i in range(n_rows):
        offsets[i] = 0
        counts[i] = 0.0
    n_cells = 0
    for i in range(n_rows):
        code = np.uint32(codes[rows[0, i]])
        is_new = last_parent_cell[code] != cells[0, i]
        # Arithmetic selects the cell, because a branch would be mispredicted.
        new_cell = np.uint32(state_cells[code] + is_new * (n_cells - state_cells[code]))
        last_parent_cell[code] = cells[0, i]
        state_cells[code] = new_cell
        new_cells[i] = new_cell
        n_cells += is_new
        offsets[new_cell] += 1
        counts[new_cell] += weights[rows[0, i]] if len(weights) else 1.0
    # Convert each cell's size to its start offset. Singletons are all written to one index after the last row.
    n_remaining = 0
    n_kept = 0
    discard_index = len(codes)
    for cell in range(n_cells):
        size = np.int64(offsets[cell])
        count = counts[cell]
        is_kept = (size > 1) | (count != 1)
        offsets[cell] = discard_index + is_kept * (n_remaining - discard_index)
        counts[n_kept] = count
        n_remaining += is_kept * size
        n_kept += is_kept
    for i in range(n_rows):
        index = offsets[new_cells[i]]
        rows[1, index] = rows[0, i]
        cells[1, index] = new_cells[i]
        offsets[new_cells[i]] = index + 1
    return n_remaining, n_kept


@jit(internal=True)
def _compute_log_marginal_likelihood(
    counts: np.ndarray, n_singletons: int, pseudocount: float, histogram: np.ndarray
) -> float:
    """Sum ln Gamma(pseudocount + count) - ln Gamma(pseudocount) over `counts` and `n_singletons` counts of 1."""
    total = n_singletons * math.log(pseudocount)
    log_gamma_prior = math.lgamma(pseudocount)
    for count in range(_HISTOGRAM_SIZE):
        histogram[count] = 0
    for count in counts:
        if count < _HISTOGRAM_SIZE and count == int(count):
            histogram[int(count)] += 1
        else:
            total += math.lgamma(pseudocount + count) - log_gamma_prior
    for count in range(_HISTOGRAM_SIZE):
        if histogram[count]:
            total += histogram[count] * (math.lgamma(pseudocount + count) - log_gamma_prior)
    return total
