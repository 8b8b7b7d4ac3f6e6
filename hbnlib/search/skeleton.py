"""The skeleton search shared by PC, MMHC and BNSvo: independence tests remove each variable's candidate neighbors.

The algorithms differ only in the conditioning sets that they test, and in how removing y from the neighbors of x
affects the neighbors of y.
"""

import math
from typing import NamedTuple

import numpy as np

from hbnlib.statistics.independence import INFORMATION, MAX_ORDER, CachedTest, compute_log_p_values, run_in_parallel
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit

NO_SET = -1


class Skeleton(NamedTuple):
    """The state of a skeleton search. Square arrays are indexed [x, y], where y is a candidate neighbor of x."""

    information: np.ndarray  # mutual information
    log_p: np.ndarray  # the largest log p-value so far, which is the minimum association
    ranked: np.ndarray  # [x, :]: the other variables, by decreasing mutual information with x
    required: np.ndarray
    adjacent: np.ndarray
    set_size: np.ndarray  # size of the set that separated y from x, or NO_SET
    slot: np.ndarray  # index into `sets`; marginally independent pairs share slot 0, which stays empty
    sets: np.ndarray  # [slot, member], padded with NO_SET


class Workspace(NamedTuple):
    """The work buffers of one thread."""

    conditioning_candidates: np.ndarray  # the variables from which conditioning sets are formed
    targets: np.ndarray  # the variables to separate from x
    given: np.ndarray
    combination: np.ndarray  # the current set, as indices into `conditioning_candidates`
    candidates: np.ndarray
    log_p: np.ndarray


def make_workspace(n: int) -> Workspace:
    """Allocate the work buffers for `n` variables."""
    return Workspace(*np.empty((5, n), np.int64), np.empty(n))  # type: ignore[call-arg]


def initialize_skeleton(testers: list[CachedTest], required: np.ndarray, control: Control) -> Skeleton:
    """Test every pair for marginal independence. Pairs that are untested at the time limit get no edge."""
    n = len(required)
    information = np.zeros((n, n), np.float32)
    log_p = np.full((n, n), np.nan)
    all_variables = np.arange(n)

    def process_batch(tester: CachedTest, variables: np.ndarray) -> None:
        _test_pairs(tester, variables, all_variables, information, log_p)

    run_in_parallel(process_batch, n, testers, control, "columns")
    required = required | required.T
    adjacent = required | (log_p <= testers[0].log_alpha)
    set_size = np.where(~required & (log_p > testers[0].log_alpha), np.int8(0), np.int8(NO_SET))
    np.fill_diagonal(information, np.inf)
    ranked = information.argsort(axis=1, kind="stable")[:, -2::-1].astype(np.int16, order="C")
    slot = adjacent.cumsum(dtype=np.int32).reshape(n, n) * adjacent
    sets = np.full((slot.max() + 1, min(n, MAX_ORDER)), NO_SET, np.int16)
    return Skeleton(information, log_p, ranked, required, adjacent, set_size, slot, sets)


@jit()
def _test_pairs(
    tester: CachedTest, variables: np.ndarray, all_variables: np.ndarray, information: np.ndarray, log_p: np.ndarray
) -> None:
    """Store the mutual information and the marginal log p-value of each x in `variables` with every y < x."""
    for x in variables:
        if not tester.cancelled[0]:
            compute_log_p_values(tester, x, all_variables[:0], all_variables[:x], log_p[x])
            for y in range(x):
                log_p[y, x] = log_p[x, y]
                information[x, y] = information[y, x] = tester.statistics[y, INFORMATION]


def compute_candidate_limits(n_variables: int, max_order: int | None, max_sets: int | None) -> np.ndarray:
    """Return, for each test order, the largest number of neighbors that yields at most `max_sets` conditioning sets.

    Conditioning sets of size 1 are never limited.

    >>> compute_candidate_limits(100, 4, 1000).tolist()
    [100, 100, 45, 19, 13]
    """
    highest_order = min(MAX_ORDER, n_variables - 2, MAX_ORDER if max_order is None else max_order)
    limits = np.full(1 + highest_order, n_variables)
    if max_sets:
        for order in range(2, len(limits)):
            limits[order] = next((m for m in range(n_variables) if math.comb(m + 1, order) > max_sets), n_variables)
    return limits


@jit(internal=True, inline="llvm")
def select_by_strength(skeleton: Skeleton, x: int, mask: np.ndarray, out: np.ndarray) -> int:
    """Write the variables in `mask` to `out`, by decreasing mutual information with `x`, and return their number."""
    count = 0
    for y in skeleton.ranked[x]:
        out[count] = y
        count += mask[y]
    return count


@jit(internal=True)
def find_separating_sets(
    tester: CachedTest,
    skeleton: Skeleton,
    workspace: Workspace,
    x: int,
    targets: np.ndarray,
    conditioning_candidates: np.ndarray,
    is_usable: np.ndarray | None,
    subset_size: int,
    order: int,
) -> bool:
    """Remove from the neighbors of `x` each of `targets` that a set of `order` variables separates from `x`.

    Each set consists of `subset_size` members of `conditioning_candidates`, enumerated in lexicographic order,
    followed by `workspace.given[subset_size:order]`. A set is skipped if an enumerated member is no longer marked in
    the optional mask `is_usable`. Returns whether any test was performed.
    """
    given = workspace.given[:order]
    combination = workspace.combination[:subset_size]
    adjacent = skeleton.adjacent[x]
    initial_test_count = tester.test_counts[order]
    for i in range(subset_size):
        combination[i] = i
    has_next = subset_size <= len(conditioning_candidates)
    while has_next and not tester.cancelled[0]:
        skip_set = False
        n_remaining = 0
        n_candidates = 0
        for i in range(subset_size):
            given[i] = conditioning_candidates[combination[i]]
            if is_usable is not None:
                skip_set |= not is_usable[given[i]]
        for y in targets:
            if adjacent[y] and not skeleton.required[x, y]:
                n_remaining += 1
                is_testable = not skip_set
                for z in given:
                    is_testable &= z != y
                workspace.candidates[n_candidates] = y
                n_candidates += is_testable
        compute_log_p_values(tester, x, given, workspace.candidates[:n_candidates], workspace.log_p)
        for i in range(n_candidates):
            y = workspace.candidates[i]
            skeleton.log_p[x, y] = max(skeleton.log_p[x, y], workspace.log_p[i])
            if workspace.log_p[i] > tester.log_alpha:
                adjacent[y] = False
                skeleton.set_size[x, y] = order
                for j in range(order):
                    skeleton.sets[skeleton.slot[x, y], j] = given[j]
                n_remaining -= 1
        has_next = n_remaining > 0 and _advance_combination(combination, len(conditioning_candidates))
    return tester.test_counts[order] > initial_test_count


@jit(internal=True, inline="llvm")
def remove_edge_if_separated(
    tester: CachedTest, skeleton: Skeleton, workspace: Workspace, x: int, y: int, candidates: np.ndarray, order: int
) -> bool:
    """Apply `find_separating_sets` to one `y` and the subsets of `candidates` of size `order`."""
    if order == 0:  # `initialize_skeleton` has applied this test, so it is only counted
        tester.test_counts[0] += 1
        return True
    workspace.targets[0] = y
    return find_separating_sets(tester, skeleton, workspace, x, workspace.targets[:1], candidates, None, order, order)


@jit(internal=True, inline="llvm")
def _advance_combination(combination: np.ndarray, n: int) -> bool:
    """Advance increasing indices below `n` to the next combination in lexicographic order. Return False at the end."""
    for i in range(len(combination) - 1, -1, -1):
        if combination[i] < n - len(combination) + i:
            combination[i] += 1
            for j in range(i + 1, len(combination)):
                combination[j] = combination[j - 1] + 1
            return True
    return False
