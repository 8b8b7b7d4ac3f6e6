"""Counting on bit planes: each cell is a bitmask of rows, and a count is the population count of mask AND plane."""

from hbnlib.statistics.bit_planes import count_common_bits
from hbnlib.statistics.counter import FAMILY_SIZE, MASK_OFFSET, MAX_MASKS, N_CELLS, NO_CANDIDATE, Counter
from hbnlib.utils.jit import jit, prevent_inlining


@jit(internal=True)
def split_masks(counter: Counter, max_masks: int) -> int:
    """Intersect the family's planes into one mask for each non-empty cell.

    Return the number of strata, or -1 if there are more than `max_masks` cells or a variable has no planes.
    """
    prevent_inlining()
    masks = counter.masks
    planes = counter.planes
    bounds = counter.bounds
    source = 0
    target = MAX_MASKS + 1
    n_cells = 1
    n_strata = 0
    for word in range(masks.shape[1]):
        masks[0, word] = planes[0, word]
    for depth in range(counter.status[FAMILY_SIZE]):
        variable = counter.family[depth]
        if counter.first_plane[variable] == 0:
            return -1
        n_groups = n_cells
        n_cells = 0
        n_strata = 0
        bounds[0, 0] = bounds[1, 0] = 0
        for group in range(source, source + n_groups):
            for state in range(counter.n_states[variable]):
                plane = counter.first_plane[variable] + state
                row_count = count_common_bits(masks, group, planes, plane)
                if row_count:
                    if n_cells == max_masks:
                        return -1
                    for word in range(masks.shape[1]):
                        masks[target + n_cells, word] = masks[group, word] & planes[plane, word]
                    bounds[3, n_cells] = state
                    n_cells += 1
                    bounds[1, n_cells] = bounds[1, n_cells - 1] + row_count
            if n_cells > bounds[0, n_strata]:
                n_strata += 1
                bounds[0, n_strata] = n_cells
        source, target = target, source
    counter.status[MASK_OFFSET] = source
    counter.status[N_CELLS] = n_cells
    return n_strata


@jit(internal=True, inline="llvm")
def fill_block(counter: Counter, first_cell: int, height: int, candidate: int, width: int) -> None:
    """Fill the block for `height` cells, starting at `first_cell`."""
    first_mask = counter.status[MASK_OFFSET] + first_cell
    first_plane = counter.first_plane[candidate]
    # Without missing values, the count of the last state follows by subtraction.
    n_counted = width if candidate != NO_CANDIDATE and counter.incomplete[candidate] else width - 1
    for i in range(height):
        remainder = counter.bounds[1, first_cell + i + 1] - counter.bounds[1, first_cell + i]
        for state in range(n_counted):
            count = count_common_bits(counter.masks, first_mask + i, counter.planes, first_plane + state)
            counter.block[i * width + state] = count
            remainder -= count
        if n_counted < width:
            counter.block[i * width + n_counted] = remainder
