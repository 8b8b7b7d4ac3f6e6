"""Discrete data prepared for counting, with the workspace that the kernels in `counting` use."""

from typing import NamedTuple

import numpy as np

from hbnlib.statistics.bit_planes import allocate_planes, fill_planes
from hbnlib.utils.jit import to_numpy_scalar

NO_CANDIDATE = to_numpy_scalar(-1)  # adds no parent to the family, so its block has one column

MAX_PLANE_STATES = 32  # with more states, a variable's planes take over twice the memory of its codes
MAX_MASKS = 256
_MAX_CROSSTAB_CELLS = 2**21

# Indices into Counter.status
FAMILY_SIZE, N_CELLS, MASK_OFFSET, ROWS_SORTED, ROWS_INDEXED, TABULATED_CANDIDATE = range(6)

_SMALL_COUNTS = np.arange(2.0**15)
_XLOGX = _SMALL_COUNTS * np.log(np.maximum(_SMALL_COUNTS, 1))


class Counter(NamedTuple):
    """The codes and bit planes of a table, and a workspace. Each thread needs its own: see `clone_counter`."""

    codes: np.ndarray  # int16 [variable, row], negative for a missing value
    n_states: np.ndarray
    incomplete: np.ndarray  # whether each variable has a missing value
    weights: np.ndarray  # empty for unweighted rows
    planes: np.ndarray  # plane 0 contains every row
    first_plane: np.ndarray  # the index of each variable's first plane, or 0 if it has none
    xlogx: np.ndarray  # lookup table of n ln n for small integer counts; empty for weighted rows

    # The remaining fields are the workspace.
    status: np.ndarray
    family: np.ndarray  # the parents, then the child
    masks: np.ndarray  # a bitset of the rows in each cell; a double buffer, swapped at each split
    rows: np.ndarray  # [2, row]: the row indices sorted by cell, and a buffer that dense counting also uses
    cell_of_row: np.ndarray  # mixed-radix cell index; negative for a missing value
    crosstab: np.ndarray  # integer counts, which are faster to increment than floats
    weighted_crosstab: np.ndarray
    bounds: np.ndarray  # [4, ...]: each stratum's first cell; each cell's first row; a buffer; each cell's state
    state_buffer: np.ndarray  # one element per state; zero between uses
    block: np.ndarray  # the count of cell i and candidate state k is at i * width + k


def create_counter(codes: np.ndarray, n_states: np.ndarray, weights: np.ndarray | None = None) -> Counter:
    """Prepare `codes[variable, row]` for counting. `n_states` is also the upper limit for `recode_variable`."""
    codes = np.require(codes, np.int16, ["C", "W"])
    n_states = np.array(n_states, np.int64)
    n_planes = np.where(n_states <= MAX_PLANE_STATES, n_states, 0) * (weights is None)
    first_plane = np.where(n_planes, 1 + n_planes.cumsum() - n_planes, 0)
    planes = allocate_planes(1 + n_planes.sum(), codes.shape[1])
    incomplete = codes.min(axis=1, initial=0) < 0
    xlogx = _XLOGX if weights is None else np.empty(0)
    weights = np.empty(0) if weights is None else np.array(weights, float)
    counter = Counter(
        codes, n_states, incomplete, weights, planes, first_plane, xlogx, *_allocate_workspace(n_states, codes.shape[1])
    )
    fill_planes(planes[:1], np.ones((1, codes.shape[1]), bool))
    for variable in range(len(codes)):
        _update_planes(counter, variable)
    return counter


def count_observations(counter: Counter) -> float:
    """Return the sample size: the sum of the weights, or the number of rows."""
    return float(counter.weights.sum() if len(counter.weights) else counter.codes.shape[1])


def count_states(counter: Counter) -> np.ndarray:
    """Return the marginal count of each state, concatenated over the variables."""
    if counter.first_plane.all():
        return np.bitwise_count(counter.planes[1:]).sum(axis=1, dtype=float)
    weights = counter.weights if len(counter.weights) else None
    pairs = zip(counter.codes, counter.n_states, strict=True)
    return np.concatenate([np.bincount(codes + np.int64(1), weights, n_states + 1)[1:] for codes, n_states in pairs])


def clone_counter(counter: Counter) -> Counter:
    """Return a counter that shares the data and has its own workspace, for another thread."""
    workspace = _allocate_workspace(counter.n_states, counter.codes.shape[1])
    return counter._replace(**dict(zip(Counter._fields[-len(workspace) :], workspace, strict=True)))


def _allocate_workspace(n_states: np.ndarray, n_rows: int) -> tuple[np.ndarray, ...]:
    """Allocate the workspace fields of `Counter`, in order."""
    # Sized for the worst case; the operating system commits only the pages that are used.
    max_states = int(n_states.max(initial=1))
    n_cells = min(4 * n_rows, _MAX_CROSSTAB_CELLS)  # scanning more cells would be slower than sorting the rows
    return (
        np.zeros(6, np.int64),
        np.zeros(len(n_states) + 1, np.int64),
        allocate_planes(2 * MAX_MASKS + 2, n_rows),
        np.empty((2, n_rows), np.uint32),
        np.empty(n_rows, np.int32),
        np.empty(n_cells + 1, np.int32),
        np.empty(n_cells + 1),
        np.empty((4, n_rows + 2), np.int64),
        np.zeros(max_states + 1, np.int64),
        np.empty((min(max_states, n_rows) + 1) * max_states),
    )


def recode_variable(counter: Counter, variable: int, codes: np.ndarray, n_states: int) -> None:
    """Replace the codes of `variable` in place. `n_states` must not exceed its value in `create_counter`."""
    counter.codes[variable] = codes
    counter.n_states[variable] = n_states
    counter.incomplete[variable] = codes.min() < 0
    _update_planes(counter, variable)


def _update_planes(counter: Counter, variable: int) -> None:
    if first := counter.first_plane[variable]:
        states = np.arange(counter.n_states[variable], dtype=np.int16)
        fill_planes(counter.planes[first : first + len(states)], counter.codes[variable] == states[:, None])
