"""The G-squared and Pearson chi-squared tests of discrete variables, on the rows that are complete for each test."""

from typing import NamedTuple

import numpy as np

from hbnlib.statistics.counter import NO_CANDIDATE, Counter, clone_counter, count_observations
from hbnlib.statistics.counting import compute_n_log_n, count_block, stratify_rows
from hbnlib.statistics.discrete_scores import count_configurations
from hbnlib.statistics.independence import DOF, INFORMATION, MEASURE, ROWS, STATISTIC
from hbnlib.utils.jit import jit

# Under independence, a cell with at least this expected count adds 1 or more to G-squared on average. In a sparser
# table it adds less, so the test loses its power.
ROWS_PER_CELL = 0.5


class CountTest(NamedTuple):
    """The data and settings of a conditional independence test on contingency tables."""

    counter: Counter
    pearson: bool
    adjusted: bool  # whether the degrees of freedom exclude each stratum's empty rows and columns
    rows_per_dof: float  # the minimum rows per nominal degree of freedom for a conditional test
    rows_per_cell: float  # the minimum rows per cell for a conditional test
    size: float
    n_variables: int
    column_sums: np.ndarray  # workspace

    def clone_per_thread(self) -> CountTest:
        return self._replace(counter=clone_counter(self.counter), column_sums=np.empty_like(self.column_sums))


def create_count_test(counter: Counter, pearson: bool, adjusted: bool, rows_per_dof: float | None) -> CountTest:
    """Create the test. If `rows_per_dof` is None, a conditional test requires ROWS_PER_CELL rows per cell."""
    row_requirements = (0.0, ROWS_PER_CELL) if rows_per_dof is None else (float(rows_per_dof), 0.0)
    workspace = np.empty(counter.n_states.max())
    return CountTest(
        counter, pearson, adjusted, *row_requirements, count_observations(counter), len(counter.n_states), workspace
    )


@MEASURE.register(CountTest)
@jit(internal=True)
def measure_counts(test: CountTest, x: int, given: np.ndarray, candidates: np.ndarray, out: np.ndarray) -> None:
    """Implement `measure` for discrete variables."""
    counter = test.counter
    n_strata = -1  # the rows are stratified on first use
    n_configurations = count_configurations(counter, given, NO_CANDIDATE)
    for i in range(len(candidates)):
        y = candidates[i]
        nominal_dof = n_configurations * (counter.n_states[x] - 1) * (counter.n_states[y] - 1)
        n_cells = n_configurations * counter.n_states[x] * counter.n_states[y]
        min_rows = max(test.rows_per_dof * nominal_dof, test.rows_per_cell * n_cells) if len(given) else 0.0
        gain = n_rows = pearson_statistic = adjusted_dof = 0.0
        if test.size >= min_rows:
            if n_strata < 0:
                n_strata = stratify_rows(counter, x, given, candidates[i:])
            for stratum in range(n_strata):
                height, width = count_block(counter, stratum, y)
                if not height:
                    continue
                block_gain, block_rows, block_dof = _summarize_block(test, height, width)
                gain += block_gain
                n_rows += block_rows
                adjusted_dof += block_dof
                if test.pearson:
                    pearson_statistic += _compute_pearson_statistic(test, height, width, block_rows)
        gain = max(gain, 0.0)
        statistic = pearson_statistic if test.pearson else 2 * gain
        out[i, STATISTIC] = np.nan if n_rows < min_rows else statistic
        out[i, DOF] = adjusted_dof if test.adjusted else nominal_dof
        out[i, ROWS] = n_rows
        out[i, INFORMATION] = gain / n_rows if n_rows else 0.0


@jit(internal=True, inline="llvm")
def _summarize_block(test: CountTest, height: int, width: int) -> tuple[float, float, int]:
    """Return the log-likelihood gain, total count and adjusted degrees of freedom of the current block."""
    counter = test.counter
    column_sums = test.column_sums
    gain = 0.0
    size = 0.0
    n_nonempty_rows = 0
    n_nonempty_columns = 0
    for k in range(width):
        column_sums[k] = 0.0
    for i in range(height):
        row_sum = terms = 0.0
        for k in range(width):
            count = counter.block[np.uint32(i * width + k)]
            terms += compute_n_log_n(counter, count)
            row_sum += count
            column_sums[k] += count
        gain += terms - compute_n_log_n(counter, row_sum)
        size += row_sum
        n_nonempty_rows += row_sum > 0
    for k in range(width):
        gain -= compute_n_log_n(counter, column_sums[k])
        n_nonempty_columns += column_sums[k] > 0
    return gain + compute_n_log_n(counter, size), size, max(n_nonempty_rows - 1, 0) * max(n_nonempty_columns - 1, 0)


@jit(internal=True, inline="llvm")
def _compute_pearson_statistic(test: CountTest, height: int, width: int, size: float) -> float:
    """Return Pearson's statistic of the current block. `_summarize_block` must have filled `column_sums`."""
    block = test.counter.block
    statistic = 0.0
    for i in range(height):
        row_sum = 0.0
        for k in range(width):
            row_sum += block[i * width + k]
        for k in range(width):
            expected = row_sum * test.column_sums[k] / size
            if expected > 0:
                statistic += (block[i * width + k] - expected) ** 2 / expected
    return statistic
