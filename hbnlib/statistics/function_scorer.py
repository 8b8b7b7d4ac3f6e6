"""A scorer that wraps a Python function of a child and its parents, as a callback from the compiled searches."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import ADDITIONS
from hbnlib.utils.jit import call_python, jit

_MAX_CACHED_FAMILIES = 2**20  # about 250 MB; only exhaustive search scores more families, and each only once

type FamilyScore = Callable[[int, tuple[int, ...]], float]


class FunctionScorer(NamedTuple):
    """Kernels can hold only numbers and arrays, so arguments and results pass to and from Python through buffers."""

    callback: np.ndarray  # the address of a `_Callback`, to which this array holds a reference
    request: np.ndarray  # the child, the number of parents, the number of candidates, the parents, the candidates
    response: np.ndarray  # the score of each candidate
    n_variables: int
    tolerance: float

    def clone_per_thread(self) -> FunctionScorer:
        handler = ctypes.cast(int(self.callback[0]), ctypes.py_object).value
        return _create_scorer(handler.function, self.n_variables, self.tolerance)


def function_scorer(function: FamilyScore, n_variables: int, tolerance: float = 1e-8) -> FunctionScorer:
    """Create a scorer in which a family scores `function(child, parents)`.

    `parents` is sorted, and results are cached. A score of -inf excludes a family, but is not allowed for a family that
    has only its required parents. An exception from `function` aborts the search and propagates to its caller.

    Examples
    --------
    >>> from hbnlib.statistics.scorer import family_score
    >>> family_score(function_scorer(lambda child, parents: child - len(parents) / 4, 3), 2, [0, 1])
    1.5
    """
    return _create_scorer(lru_cache(_MAX_CACHED_FAMILIES)(function), n_variables, float(tolerance))


class _Callback:
    """Reads a request from the `request` buffer, calls `function` for each candidate and writes the `response`."""

    def __init__(self, function: FamilyScore, n_variables: int) -> None:
        self.function = function
        self.request = np.empty(2 * n_variables + 4, np.int64)
        self.response = np.empty(n_variables + 1)

    def __call__(self) -> None:
        child, n_parents, n_candidates = self.request[:3].tolist()
        variables = self.request[3 : 3 + n_parents + n_candidates].tolist()
        parents = variables[:n_parents]
        no_candidate = int(NO_CANDIDATE)
        for i, candidate in enumerate(variables[n_parents:]):
            family = parents if candidate == no_candidate else [*parents, candidate]
            self.response[i] = self.function(child, tuple(sorted(family)))


def _create_scorer(function: FamilyScore, n_variables: int, tolerance: float) -> FunctionScorer:
    handler = _Callback(function, n_variables)
    callback = np.frombuffer(memoryview(ctypes.py_object(handler)), np.intp)
    return FunctionScorer(callback, handler.request, handler.response, int(n_variables), tolerance)


@ADDITIONS.register(FunctionScorer)
@jit(internal=True)
def _score_by_callback(
    scorer: FunctionScorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Implement `score_additions` by calling back into Python."""
    request = scorer.request
    request[0] = child
    request[1] = len(parents)
    request[2] = len(candidates)
    for i in range(len(parents)):
        request[3 + i] = parents[i]
    for i in range(len(candidates)):
        request[3 + len(parents) + i] = candidates[i]
    call_python(scorer.callback[0])
    for i in range(len(candidates)):
        out[i] = scorer.response[i]
