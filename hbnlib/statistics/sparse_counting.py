"""Sparse counting on rows sorted by cell, which visits only the cells and states that occur."""

from hbnlib.statistics.counter import FAMILY_SIZE, N_CELLS, NO_CANDIDATE, ROWS_SORTED, Counter
from hbnlib.utils.jit import jit, prevent_inlining


@jit(internal=True)
def sort_rows(counter: Counter) -> int:
    """Sort the rows into the cells of `mask_counting.split_masks`, with one counting sort per variable.

    Return the number of strata.
    """
    prevent_inlining()
    rows = counter.rows[0]
    buffer = counter.rows[1]
    bounds = counter.bounds
    slots = counter.state_buffer
    for row in range(len(rows)):
        rows[row] = row
    n_cells = 1
    n_strata = 0
    bounds[0, 0] = 0
    bounds[1, 0] = 0
    bounds[1, 1] = len(rows)
    for depth in range(counter.status[FAMILY_SIZE]):
        codes = counter.codes[counter.family[depth]]
        n_groups = n_cells
        n_cells = 0
        n_strata = 0
        for group in range(n_groups + 1):
            bounds[2, group] = bounds[1, group]
        for i in range(bounds[2, n_groups]):
            buffer[i] = rows[i]
        for group in range(n_groups):
            group_rows = buffer[bounds[2, group] : bounds[2, group + 1]]
            if len(group_rows) == 1 and codes[group_rows[0]] >= 0:  # the usual case, deep in a large family
                rows[bounds[1, n_cells]] = group_rows[0]
                bounds[3, n_cells] = codes[group_rows[0]]
                n_cells += 1
                n_strata += 1
                bounds[0, n_strata] = n_cells
                bounds[1, n_cells] = bounds[1, n_cells - 1] + 1
                continue
            min_slot = len(slots)
            max_slot = 0
            for row in group_rows:
                slot = codes[row] + 1  # slot 0 counts the missing values
                slots[slot] += 1
                min_slot = min(min_slot, slot)
                max_slot = max(max_slot, slot)
            for slot in range(max(min_slot, 1), max_slot + 1):
                if slots[slot]:
                    bounds[1, n_cells + 1] = bounds[1, n_cells] + slots[slot]
                    slots[slot] = bounds[1, n_cells]
                    bounds[3, n_cells] = slot - 1
                    n_cells += 1
            for row in group_rows:
                if codes[row] >= 0:
                    rows[slots[codes[row] + 1]] = row
                    slots[codes[row] + 1] += 1
            for slot in range(min_slot, max_slot + 1):
                slots[slot] = 0
            if n_cells > bounds[0, n_strata]:
                n_strata += 1
                bounds[0, n_strata] = n_cells
    counter.status[N_CELLS] = n_cells
    counter.status[ROWS_SORTED] = 1
    return n_strata


@jit(internal=True)
def fill_block(counter: Counter, first_cell: int, height: int, candidate: int) -> int:
    """Fill the block from the sorted rows, and return its width."""
    if not counter.status[ROWS_SORTED]:
        sort_rows(counter)
    rows = counter.rows[0]
    starts = counter.bounds[1]
    block = counter.block
    weights = counter.weights
    if candidate == NO_CANDIDATE:
        for i in range(height):
            block[i] = 0.0
            for row in rows[starts[first_cell + i] : starts[first_cell + i + 1]]:
                block[i] += weights[row] if len(weights) else 1.0
        return 1
    codes = counter.codes[candidate]
    width = counter.n_states[candidate]
    state_columns = counter.state_buffer
    group_rows = rows[starts[first_cell] : starts[first_cell + height]]
    is_sparse = width > len(group_rows)  # if so, only the states that occur get a column
    if is_sparse:
        width = 0
        for row in group_rows:
            if codes[row] >= 0 and state_columns[codes[row]] == 0:
                width += 1
                state_columns[codes[row]] = width
    for i in range(height * width):
        block[i] = 0.0
    for i in range(height):
        block_row = block[i * width :]
        for row in rows[starts[first_cell + i] : starts[first_cell + i + 1]]:
            state = codes[row]
            if state >= 0:
                block_row[state_columns[state] - 1 if is_sparse else state] += weights[row] if len(weights) else 1.0
    if is_sparse:
        for row in group_rows:
            state_columns[max(codes[row], 0)] = 0
    return width
