"""The counting primitive: the contingency table of a child and its parents, extended by each candidate parent.

`stratify_rows` partitions the rows once. A *stratum* is a configuration of the parents, and a *cell* is a state of the
child that occurs in a stratum. `count_block` then tabulates the child against one candidate within one stratum. Scores
and tests are sums over these *blocks*. A row with a missing value in the family or the candidate is not counted.

Three algorithms produce the same blocks:

- `mask_counting` intersects bit planes, if there are few cells;
- `dense_counting` makes one pass over the rows, if the contingency table has not many more cells than there are rows;
- `sparse_counting` sorts the rows, in a time that depends on their number and not on the number of configurations.
"""

import numpy as np

from hbnlib.statistics import dense_counting, mask_counting, sparse_counting
from hbnlib.statistics.bit_planes import HAS_VECTOR_POPCOUNT
from hbnlib.statistics.counter import (
    FAMILY_SIZE,
    MASK_OFFSET,
    MAX_MASKS,
    MAX_PLANE_STATES,
    N_CELLS,
    NO_CANDIDATE,
    ROWS_INDEXED,
    ROWS_SORTED,
    Counter,
)
from hbnlib.utils.jit import jit

# Costs, in passes over one bit plane. They select the algorithm and do not affect the counts.
_DENSE_PASS_COST = 300 if HAS_VECTOR_POPCOUNT else 150  # dense counting of one candidate
_SPARSE_PASS_COST = 2 * _DENSE_PASS_COST  # sparse counting of one candidate, or sorting by one variable
_MASK_SPLIT_COST = 3  # building the mask of one cell


@jit(internal=True)
def stratify_rows(counter: Counter, child: int, parents: np.ndarray, candidates: np.ndarray) -> int:
    """Partition the rows by `parents` and `child`, with the cheapest algorithm for `candidates`.

    Return the number of strata.
    """
    status = counter.status
    family_size = len(parents) + 1
    n_cells = 1.0
    for i in range(family_size):
        counter.family[i] = parents[i] if i < len(parents) else child
        n_cells *= counter.n_states[counter.family[i]]
    status[FAMILY_SIZE] = family_size
    status[MASK_OFFSET] = -1
    status[ROWS_SORTED] = False
    status[ROWS_INDEXED] = False
    max_width = 1
    cost_per_mask = _MASK_SPLIT_COST
    for candidate in candidates:
        width = get_block_width(counter, candidate)
        max_width = max(max_width, width)
        cost_per_mask += min(width - 1, MAX_PLANE_STATES)

    fits_crosstab = n_cells * max_width < len(counter.crosstab)
    row_scan_cost = (
        _DENSE_PASS_COST * (len(candidates) + family_size / 8)
        if fits_crosstab
        else _SPARSE_PASS_COST * (len(candidates) + family_size)
    )
    max_masks = min(int(row_scan_cost / cost_per_mask), MAX_MASKS)
    # Many cells may be empty, so masks are also tried where a failed attempt is relatively cheap.
    if n_cells <= max_masks or cost_per_mask > 4 * _MASK_SPLIT_COST or not fits_crosstab:
        n_strata = mask_counting.split_masks(counter, max_masks)
        if n_strata >= 0:
            return n_strata
    return dense_counting.index_rows(counter) if fits_crosstab else sparse_counting.sort_rows(counter)


@jit(internal=True, inline="llvm")
def count_block(counter: Counter, stratum: int, candidate: int) -> tuple[int, int]:
    """Fill `counter.block` with the counts of child by candidate in `stratum`, and return its height and width.

    States that do not occur in the stratum may be omitted, so indices into the block are not state codes.
    """
    width = get_block_width(counter, candidate)
    if counter.status[ROWS_INDEXED]:
        return dense_counting.fill_block(counter, stratum, candidate, width), width
    first_cell = counter.bounds[0, stratum]
    height = counter.bounds[0, stratum + 1] - first_cell
    has_planes = candidate == NO_CANDIDATE or counter.first_plane[candidate] > 0
    if (
        counter.status[MASK_OFFSET] < 0
        or not has_planes
        or counter.status[N_CELLS] * (width - 1) > 2 * _SPARSE_PASS_COST
    ):
        return height, sparse_counting.fill_block(counter, first_cell, height, candidate)
    mask_counting.fill_block(counter, first_cell, height, candidate, width)
    return height, width


@jit(internal=True, inline="llvm")
def get_block_width(counter: Counter, candidate: int) -> int:
    return 1 if candidate == NO_CANDIDATE else counter.n_states[candidate]


@jit(internal=True, inline="llvm")
def get_child_state(counter: Counter, stratum: int, block_row: int) -> int:
    """Return the child's state in row `block_row` of the current block."""
    return counter.bounds[3, block_row if counter.status[ROWS_INDEXED] else counter.bounds[0, stratum] + block_row]


@jit(internal=True, inline="llvm")
def compute_n_log_n(counter: Counter, count: float) -> float:
    """Return `count` * ln(`count`), or 0 for a count of 0."""
    if count < len(counter.xlogx):
        return counter.xlogx[np.uint32(count)]
    return count * np.log(count) if count > 0 else 0.0
