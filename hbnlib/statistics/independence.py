"""The compiled interface between constraint-based searches and independence tests.

A *test* is a `NamedTuple` of data and settings, with `n_variables` and `clone_per_thread()`. It registers one
operation, `measure`, whose statistic is chi-squared under independence. A `CachedTest` adds what searches need: a
significance level, a cache, test counts and a cancellation flag.
"""

import math
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import NamedTuple, Protocol, Self

import numpy as np

from hbnlib.statistics.set_cache import SetCache, create_set_cache, extend_key, get_cached, set_cached
from hbnlib.utils.control import SLICE_SECONDS, Control
from hbnlib.utils.jit import Operation, jit

MAX_ORDER = 20  # the maximum size of a conditioning set
UNTESTED = -np.inf  # the log p-value of a test with too few rows; the variables are treated as dependent

# Columns of the output of `measure`. The mutual information is in nats; the statistic is NaN with too few rows.
STATISTIC, DOF, ROWS, INFORMATION = range(4)


class IndependenceTest(Protocol):
    @property
    def n_variables(self) -> int: ...
    def clone_per_thread(self) -> Self: ...


MEASURE = Operation()

# measure(test, x, given, candidates, out) fills out[i] with the test of x against candidates[i].
# `given` and `candidates` are contiguous int64 arrays.
measure = MEASURE.call


@jit(allocates=True)
def compute_test_statistics(test: IndependenceTest, x: int, given: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Call `measure` from Python, and return its output."""
    out = np.empty((len(candidates), 4))
    measure(test, x, given, candidates, out)
    return out


@jit()
def chi2_logsf(statistic: float, dof: float) -> float:
    """Return the log survival function of the chi-squared distribution, which is finite where p-values underflow.

    Uses Abramowitz and Stegun's series 6.5.29 and continued fraction 6.5.31, because a cached kernel cannot call scipy.

    >>> round(math.exp(chi2_logsf(3.841, 1.0)), 3)
    0.05
    """
    a = dof / 2
    x = statistic / 2
    if a <= 0 or x <= 0:
        return 0.0
    log_prefactor = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:
        term = total = 1 / a
        while term > 1e-14 * total:
            a += 1
            term *= x / a
            total += term
        return math.log1p(-total * math.exp(log_prefactor))
    b = x + 1 - a
    upper = np.inf
    lower = 1 / b
    fraction = 1 / b
    change = 0.0
    i = 0
    while abs(change - 1) > 1e-14:
        i += 1
        b += 2
        upper = b + i * (a - i) / upper
        lower = 1 / (b + i * (a - i) * lower)
        change = upper * lower
        fraction *= change
    return log_prefactor + math.log(fraction)


class CachedTest(NamedTuple):
    """An independence test with one thread's cache and workspace."""

    test: IndependenceTest
    log_alpha: float
    cancelled: np.ndarray  # one flag for all threads; searches return soon after it is set
    test_counts: np.ndarray  # requested tests by order; includes cache hits, so it is independent of the thread count
    cache: SetCache  # element v is a conditioning variable, and element n_variables + v is a tested one
    missed: np.ndarray  # workspace: the candidates with a cache miss, and their indices among all candidates
    statistics: np.ndarray


def create_cached_tests(test: IndependenceTest, alpha: float, count: int = 1) -> list[CachedTest]:
    """Create a `CachedTest` for each of `count` threads."""
    n_variables = test.n_variables
    cancelled = np.zeros(1, bool)
    return [
        CachedTest(
            test.clone_per_thread() if thread else test,
            math.log(alpha),
            cancelled,
            test_counts=np.zeros(MAX_ORDER + 2, np.int64),
            cache=create_set_cache(2 * n_variables),
            missed=np.empty((2, n_variables), np.int64),
            statistics=np.empty((n_variables, 4)),
        )
        for thread in range(count)
    ]


@jit()
def compute_log_p_values(
    tester: CachedTest, x: int, given: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[i]` to the log p-value for the independence of x and candidates[i] given `given`, or to UNTESTED.

    `tester.statistics` then holds the output of `measure` for the cache misses.
    """
    cache = tester.cache
    missed = tester.missed[0]
    missed_indices = tester.missed[1]
    offset = len(missed)
    shared_key = extend_key(cache, 0, offset + x)
    for z in given:
        shared_key = extend_key(cache, shared_key, z)
    n_missed = 0
    for i in range(len(candidates)):
        out[i] = get_cached(cache, extend_key(cache, shared_key, offset + candidates[i]))
        if np.isnan(out[i]):
            missed[n_missed] = candidates[i]
            missed_indices[n_missed] = i
            n_missed += 1
    if n_missed:
        measure(tester.test, x, given, missed[:n_missed], tester.statistics)
    for i in range(n_missed):
        # Rounding makes (x, y) and (y, x) equal, so the result does not depend on which was cached first.
        statistic = np.rint(tester.statistics[i, STATISTIC] * 1e6) / 1e6
        log_p = UNTESTED if np.isnan(statistic) else chi2_logsf(statistic, tester.statistics[i, DOF])
        out[missed_indices[i]] = log_p
        set_cached(cache, extend_key(cache, shared_key, offset + missed[i]), log_p)
    for i in range(len(candidates)):
        tester.test_counts[len(given)] += out[i] != UNTESTED


def run_in_parallel(
    work: Callable[[CachedTest, np.ndarray], None], count: int, testers: list[CachedTest], control: Control, unit: str
) -> None:
    """Call `work(tester, indices)` on batches of `range(count)`. A timeout cancels the testers.

    The tests of one variable can take minutes. Each tester therefore runs on a worker thread while the calling thread
    handles the time limit and Ctrl-C, so a search only needs to poll `tester.cancelled`.
    """
    indices = np.arange(count)
    cancelled = testers[0].cancelled
    batch_size = max(count // 64, 2 if len(testers) > 1 else 32)  # balances load against call overhead
    work(testers[0], indices[:0])  # compile on this thread, where Ctrl-C can interrupt it
    batches = iter([indices[start : start + batch_size] for start in range(0, count, batch_size)])
    cancelled |= control.expired

    def process_batches(tester: CachedTest) -> None:
        while not cancelled[0] and (batch := next(batches, None)) is not None:
            work(tester, batch)
            report_progress(len(batch))

    with control.bar(unit, count) as report_progress:
        running = set()
        try:
            for tester in testers:
                running.add(control.threads.submit(process_batches, tester))
            while running:
                done, running = wait(running, SLICE_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                cancelled |= bool(running) and control.expired
        except BaseException:
            cancelled[0] = True
            wait(running)
            raise
