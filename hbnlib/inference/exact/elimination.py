"""Bucket elimination: the likelihood of each row, and the expected count of each cell of each factor.

Every query reduces to these two results. A marginal query adds a factor of ones over its targets and reads that
factor's counts. A measurement of a mixture component adds a factor of densities. EM reads the counts of the CPTs.

The factors are first sliced at a row's observed values, so the cost depends on its unobserved variables rather than on
the whole network. The upward pass over the bucket tree works in log space, which prevents underflow, and leaves in each
bucket the conditional distribution of its variable given the other members. The downward pass multiplies these
distributions.
"""

import math
from collections.abc import Iterator

import numpy as np

from hbnlib.inference.exact.planning import EliminationPlan, build_elimination_plan
from hbnlib.inference.factors import DISABLED_FACTOR, Factors
from hbnlib.inference.limits import MAX_INFERENCE_CELLS, check_inference_size
from hbnlib.utils.jit import jit

_BLOCK_CELLS = 2**15  # rows with the same missingness pattern are processed in blocks that fit in the CPU cache
_BLOCK_ROWS = 256
_CELLS_PER_CALL = 2**22  # the work per kernel call; Ctrl-C is handled only between calls


class GroupedRows:
    """Codes [variable, row], MISSING where unobserved, with an `order` that groups rows by missingness pattern."""

    def __init__(self, codes: np.ndarray, weights: np.ndarray | None = None) -> None:
        n_rows = codes.shape[1]
        self.codes = np.ascontiguousarray(codes, np.int16)
        self.weights = np.ones(n_rows) if weights is None else np.array(weights, float)
        self.order = np.arange(n_rows)
        if n_rows > 1:
            is_partly_missing = (codes.min(axis=1) < 0) & (codes.max(axis=1) >= 0)
            if is_partly_missing.any():
                self.order = np.lexsort(np.packbits(codes[is_partly_missing] < 0, axis=0))


def run_elimination(
    factors: Factors,
    log_values: np.ndarray,
    rows: GroupedRows,
    *,
    compute_counts: bool = True,
    max_cells: int = MAX_INFERENCE_CELLS,
) -> tuple[np.ndarray, np.ndarray]:
    """Return log-likelihoods [model, row] and expected counts [model, cell] for `log_values` [model, cell].

    A row of probability zero gets -inf and adds no counts. A row that needs more than `max_cells` cells raises
    `TooLargeError`.
    """
    log_likelihoods = np.empty((len(log_values), len(rows.order)))
    counts = np.zeros(log_values.shape if compute_counts else (len(log_values), 0))
    log_values = np.ascontiguousarray(log_values)
    done_count = 0
    while done_count < len(rows.order):
        done_count, n_cells = _process_rows(
            factors, log_values, rows.codes, rows.weights, rows.order, done_count, max_cells, log_likelihoods, counts
        )
        check_inference_size(n_cells, max_cells)
    return log_likelihoods, counts


def compute_posterior_cpts(
    factors: Factors, log_values: np.ndarray, codes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the posterior given one row of positive probability as (family, CPT) pairs, in topological order.

    Barren variables, which have no observed descendant, are omitted.
    """
    plan = build_elimination_plan(factors, codes, 0)
    check_inference_size(plan.n_cells, MAX_INFERENCE_CELLS)
    cells = _propagate(
        factors, plan, log_values[None], codes, np.ones(1), np.arange(1), np.empty((1, 1)), np.empty((1, 0))
    )
    for bucket in reversed(range(len(plan.parent_bucket))):
        family = plan.members[plan.bounds[bucket] : plan.bounds[bucket + 1]][::-1]
        yield family, cells[plan.starts[bucket] : plan.starts[bucket + 1]].reshape(factors.n_states[family])


@jit(allocates=True)
def _process_rows(
    factors: Factors,
    log_values: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    done_count: int,
    max_cells: int,
    log_likelihoods: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, float]:
    """Process about `_CELLS_PER_CALL` cells, starting at `order[done_count]`.

    Return the new `done_count` and the size of the last plan, which may exceed `max_cells`.
    """
    work = 0.0
    n_cells = 0.0
    while done_count < len(order) and work < _CELLS_PER_CALL:
        first_row = order[done_count]
        plan = build_elimination_plan(factors, codes, first_row)
        n_cells = plan.n_cells
        if n_cells > max_cells:
            break
        cost = (n_cells + len(factors.members)) * len(log_values)
        end = min(len(order), done_count + 1 + int(_CELLS_PER_CALL / cost))
        group_size = _count_same_pattern(codes, order[done_count:end])
        block_size = max(1, min(_BLOCK_ROWS, int(_BLOCK_CELLS / n_cells)))
        for start in range(done_count, done_count + group_size, block_size):
            rows = order[start : min(start + block_size, done_count + group_size)]
            _propagate(factors, plan, log_values, codes, weights, rows, log_likelihoods, counts)
        done_count += group_size
        work += group_size * cost + len(plan.parent_bucket) ** 2
    return done_count, n_cells


@jit(internal=True)
def _count_same_pattern(codes: np.ndarray, rows: np.ndarray) -> int:
    """Return the number of leading `rows` that have the same missingness pattern."""
    for i in range(1, len(rows)):
        for variable in range(len(codes)):
            if (codes[variable, rows[i]] < 0) != (codes[variable, rows[0]] < 0):
                return i
    return len(rows)


@jit(allocates=True)
def _propagate(
    factors: Factors,
    plan: EliminationPlan,
    log_values: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    log_likelihoods: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Run the upward pass, and the downward pass unless `counts` is empty. Return the buckets [bucket, row, cell]."""
    n_states = factors.n_states
    starts = plan.starts
    factor_bucket = plan.factor_bucket
    row_count = len(rows)
    root_bucket = len(plan.parent_bucket)
    max_bucket_size = 1
    for bucket_index in range(root_bucket):
        max_bucket_size = max(max_bucket_size, starts[bucket_index + 1] - starts[bucket_index])
    cells = np.empty(row_count * starts[root_bucket + 1], np.float64)
    messages = np.empty(row_count * max_bucket_size, np.float64)
    offsets = np.empty(max_bucket_size, np.uint32)
    strides = np.zeros(len(n_states), np.int64)
    # The offset of each row's slice in each factor, and in `messages`.
    row_offsets = np.empty((len(factor_bucket) + 1, row_count), np.uint64)
    _slice_factors(factors, factor_bucket, codes, rows, row_offsets)
    message_offsets = row_offsets[len(factor_bucket)]

    for model in range(len(log_values)):
        for cell in range(len(cells)):
            cells[cell] = 0.0
        for factor in range(len(factor_bucket)):
            if factor_bucket[factor] != DISABLED_FACTOR:
                size = _align_factor(factors, plan, factor, strides, offsets)
                _add_to_bucket(
                    cells[row_count * starts[factor_bucket[factor]] :],
                    log_values[model],
                    row_offsets[factor],
                    offsets[:size],
                )
        for bucket_index in range(root_bucket):
            _sum_out(
                cells[row_count * starts[bucket_index] : row_count * starts[bucket_index + 1]],
                n_states[plan.members[plan.bounds[bucket_index]]],
                messages,
            )
            size = _align_message(n_states, plan, bucket_index, strides, offsets, message_offsets)
            _add_to_bucket(
                cells[row_count * starts[plan.parent_bucket[bucket_index]] :], messages, message_offsets, offsets[:size]
            )
        root_cells = cells[row_count * starts[root_bucket] :]
        for i in range(row_count):
            log_likelihoods[model, rows[i]] = root_cells[i]
            root_cells[i] = weights[rows[i]] if root_cells[i] > -np.inf else 0.0
        if not counts.shape[1]:
            continue

        for bucket_index in range(root_bucket - 1, -1, -1):
            bucket = cells[row_count * starts[bucket_index] : row_count * starts[bucket_index + 1]]
            width = n_states[plan.members[plan.bounds[bucket_index]]]
            for j in range(len(bucket) // width):
                messages[j] = 0.0
            size = _align_message(n_states, plan, bucket_index, strides, offsets, message_offsets)
            _marginalize_bucket(
                cells[row_count * starts[plan.parent_bucket[bucket_index]] :], messages, message_offsets, offsets[:size]
            )
            for j in range(len(bucket) // width):
                for k in range(width):
                    bucket[np.uint64(j * width + k)] *= messages[j]
        for factor in range(len(factor_bucket)):
            if factor_bucket[factor] != DISABLED_FACTOR:
                size = _align_factor(factors, plan, factor, strides, offsets)
                _marginalize_bucket(
                    cells[row_count * starts[factor_bucket[factor]] :],
                    counts[model],
                    row_offsets[factor],
                    offsets[:size],
                )
    return cells


@jit(internal=True)
def _slice_factors(
    factors: Factors, factor_bucket: np.ndarray, codes: np.ndarray, rows: np.ndarray, row_offsets: np.ndarray
) -> None:
    """Fill `row_offsets` [factor, row] with the cell that has the observed states, and state 0 elsewhere."""
    for factor in range(len(factor_bucket)):
        if factor_bucket[factor] == DISABLED_FACTOR:
            continue
        factor_offsets = row_offsets[factor]
        start = factors.starts[factor]
        row_stride = factors.row_strides[factor]
        stride = 1
        for i in range(len(rows)):
            factor_offsets[i] = start + rows[i] * row_stride
        for member_index in range(factors.bounds[factor + 1] - 1, factors.bounds[factor] - 1, -1):
            states = codes[factors.members[member_index]]
            if states[rows[0]] >= 0:
                for i in range(len(rows)):
                    factor_offsets[i] += np.uint64(stride * np.int64(states[np.uint64(rows[i])]))
            stride *= factors.n_states[factors.members[member_index]]


@jit(internal=True, inline="llvm")
def _align_factor(
    factors: Factors, plan: EliminationPlan, factor: int, strides: np.ndarray, offsets: np.ndarray
) -> int:
    """Fill `offsets` with the index in the factor's slice of each cell of its bucket, and return their number."""
    scope = factors.members[factors.bounds[factor] : factors.bounds[factor + 1]]
    target_bucket = plan.factor_bucket[factor]
    stride = 1
    for member_index in range(len(scope) - 1, -1, -1):
        strides[scope[member_index]] = stride
        stride *= factors.n_states[scope[member_index]]
    return _expand_offsets(
        plan.members[plan.bounds[target_bucket] : plan.bounds[target_bucket + 1]],
        scope,
        factors.n_states,
        strides,
        offsets,
    )


@jit(internal=True, inline="llvm")
def _align_message(
    n_states: np.ndarray,
    plan: EliminationPlan,
    bucket_index: int,
    strides: np.ndarray,
    offsets: np.ndarray,
    row_offsets: np.ndarray,
) -> int:
    """Fill `offsets` as `_align_factor` does, for the message that a bucket sends. Also fill its `row_offsets`."""
    scope = plan.members[plan.bounds[bucket_index] + 1 : plan.bounds[bucket_index + 1]]
    target_bucket = plan.parent_bucket[bucket_index]
    stride = 1
    for member_index in range(len(scope)):
        strides[scope[member_index]] = stride
        stride *= n_states[scope[member_index]]
    for i in range(len(row_offsets)):
        row_offsets[i] = i * stride
    return _expand_offsets(
        plan.members[plan.bounds[target_bucket] : plan.bounds[target_bucket + 1]], scope, n_states, strides, offsets
    )


@jit(internal=True)
def _expand_offsets(
    bucket: np.ndarray, scope: np.ndarray, n_states: np.ndarray, strides: np.ndarray, offsets: np.ndarray
) -> int:
    """Fill `offsets` from `strides` for each configuration of `bucket`, reset `strides`, and return the size."""
    offsets[0] = 0
    size = 1
    for member_index in range(len(bucket)):
        variable = bucket[member_index]
        for k in range(1, n_states[variable]):
            shift = k * strides[variable]
            shifted_offsets = offsets[k * size :]
            for cell in range(size):
                shifted_offsets[cell] = offsets[cell] + shift
        size *= n_states[variable]
    for member_index in range(len(scope)):
        strides[scope[member_index]] = 0
    return size


@jit(internal=True)
def _add_to_bucket(bucket: np.ndarray, source: np.ndarray, row_offsets: np.ndarray, offsets: np.ndarray) -> None:
    """Add the aligned log-values of `source` to `bucket`, which multiplies the factors."""
    for i in range(len(row_offsets)):
        for cell in range(len(offsets)):
            bucket[np.uint64(i * len(offsets) + cell)] += source[row_offsets[i] + offsets[cell]]


@jit(internal=True)
def _marginalize_bucket(bucket: np.ndarray, target: np.ndarray, row_offsets: np.ndarray, offsets: np.ndarray) -> None:
    """Marginalize `bucket` onto the aligned cells of `target`, and add the result to them."""
    for i in range(len(row_offsets)):
        for cell in range(len(offsets)):
            target[row_offsets[i] + offsets[cell]] += bucket[np.uint64(i * len(offsets) + cell)]


@jit(internal=True)
def _sum_out(bucket: np.ndarray, width: int, messages: np.ndarray) -> None:
    """Apply softmax in place to each run of `width` log-values, and store its log-sum-exp in `messages`."""
    for j in range(len(bucket) // width):
        run = bucket[j * width : (j + 1) * width]
        maximum = -np.inf
        total = 0.0
        for k in range(width):
            maximum = max(maximum, run[k])
        for k in range(width):
            run[k] = math.exp(run[k] - maximum) if run[k] > -np.inf else 0.0
            total += run[k]
        messages[j] = maximum + math.log(total) if total > 0 else -np.inf
        scale = 1 / total if total > 0 else 0.0
        for k in range(width):
            run[k] *= scale
