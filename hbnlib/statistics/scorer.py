"""The compiled interface between searches and scores.

A *scorer* is a `NamedTuple` of data and a score's settings. It registers one operation, `score_additions`, and has

- `n_variables`;
- `tolerance`: the largest difference between scores that is attributed to rounding error;
- `clone_per_thread()`: a copy with its own workspace, for another thread.

It may also register optimizations: `enable_pruning`, `compute_upper_bounds` and `get_joint_score_function`.
"""

import math
from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Protocol, Self

import numpy as np

from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.utils.control import Control
from hbnlib.utils.jit import Operation, jit

TOLERANCE_PER_ROW = 1e-10  # far above the rounding error of a sum over rows, and far below any relevant gain


class Scorer(Protocol):
    @property
    def n_variables(self) -> int: ...
    @property
    def tolerance(self) -> float: ...
    def clone_per_thread(self) -> Self: ...


ADDITIONS = Operation()

# score_additions(scorer, child, parents, candidates, out) sets out[i] to the score of `child` given `parents` and
# candidates[i], or given `parents` alone for NO_CANDIDATE. `parents` and `candidates` are contiguous int64 arrays.
score_additions = ADDITIONS.call


@singledispatch
def enable_pruning(scorer: Scorer) -> Scorer:
    """Return a scorer for one greedy search, during which the data must not change.

    It may return -inf for a candidate that provably scores lower than a preceding NO_CANDIDATE.
    """
    return scorer


@singledispatch
def compute_upper_bounds(scorer: Scorer, child: int, sets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return an upper bound on the score of each parent set (a bitmask) and of its supersets within `allowed`."""
    return np.full(len(sets), np.inf)


@singledispatch
def get_joint_score_function(scorer: Scorer, families: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a thread-safe function f of bitmasks such that a family scores f(family) - f(parents).

    Return None if the score has no such function, or if scoring `families` individually is faster.
    """
    return None


@jit(allocates=True)
def compute_addition_scores(scorer: Scorer, child: int, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Call `score_additions` from Python, and return the scores."""
    out = np.empty(len(candidates))
    score_additions(scorer, child, parents, candidates, out)
    return out


def family_score(scorer: Scorer, child: int, parents: Iterable[int]) -> float:
    """Return the score of one family, for use in a method's `search`.

    Parameters
    ----------
    scorer
        The scorer that was passed to `search`.
    child, parents
        The index of a variable, and the indices of its parents.

    Returns
    -------
    float
        Higher is better.

    Examples
    --------
    >>> from hbnlib.statistics.function_scorer import function_scorer
    >>> family_score(function_scorer(lambda child, parents: -len(parents), 3), 0, [1, 2])
    -2.0
    """
    family = np.array([child, *parents], np.int64)
    if len({v for v in family.tolist() if 0 <= v < scorer.n_variables}) < len(family):  # kernels check no bounds
        raise ValueError(
            f"child and parents must be distinct indices below {scorer.n_variables}, not {family.tolist()}."
        )
    return float(compute_addition_scores(scorer, int(child), family[1:], np.array([NO_CANDIDATE]))[0])


def graph_score(scorer: Scorer, arcs: np.ndarray) -> float:
    """Return the sum of the scores of a graph's families, for use in a method's `search`.

    Parameters
    ----------
    scorer
        The scorer that was passed to `search`.
    arcs
        A boolean adjacency matrix, indexed as [parent, child].

    Returns
    -------
    float
        Higher is better.

    Examples
    --------
    >>> from hbnlib.statistics.function_scorer import function_scorer
    >>> graph_score(function_scorer(lambda child, parents: -len(parents), 3), np.eye(3, k=1, dtype=bool))
    -2.0
    """
    return sum(family_score(scorer, child, np.flatnonzero(arcs[:, child])) for child in range(len(arcs)))


def run_in_batches(
    scorer: Scorer,
    work: Callable[[Scorer, np.ndarray], None],
    control: Control,
    count: int | None = None,
    unit: str = "columns",
) -> bool:
    """Call `work(scorer, indices)` on threads, for consecutive batches of `range(count)`. Return False on a timeout.

    `count` defaults to the number of variables. Each thread has its own clone of `scorer`.
    """
    scorers = [scorer, *(scorer.clone_per_thread() for _ in range(control.n_jobs - 1))]
    pending = np.arange(scorer.n_variables if count is None else count)

    def advance(budget: int) -> bool:
        nonlocal pending
        batches = np.array_split(pending[: budget * len(scorers)], len(scorers))
        pending = pending[budget * len(scorers) :]
        control.map(lambda thread: work(scorers[thread], batches[thread]), range(len(scorers)))
        return not len(pending)

    return control.drive(advance, unit, total=math.ceil(len(pending) / len(scorers)))
