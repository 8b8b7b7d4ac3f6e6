"""Scores for experimental data: each child is scored on the rows in which it was not set.

References
----------
Cooper and Yoo (1999), Causal discovery from a mixture of experimental and observational data, UAI.
"""

import ctypes
from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.function_scorer import FunctionScorer
from hbnlib.statistics.scorer import Scorer, compute_addition_scores, family_score


def create_interventional_scorer(table: EncodedTable, create_scorer: Callable[[EncodedTable], Scorer]) -> Scorer:
    """Create a scorer that delegates each child to `create_scorer` of its unintervened rows."""
    if table.is_intervened is None:
        return create_scorer(table)
    scorers = table.map_unintervened_tables(create_scorer)
    dispatcher = _ChildDispatcher(scorers)
    callback = np.frombuffer(memoryview(ctypes.py_object(dispatcher)), np.intp)
    tolerance = max(scorer.tolerance for scorer in scorers)
    return FunctionScorer(callback, dispatcher.request, dispatcher.response, len(scorers), tolerance)


class _ChildDispatcher:
    """The callback of a `FunctionScorer`. It forwards all candidates of a request in one call, which shares work."""

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self.scorers = scorers
        self.request = np.empty(2 * len(scorers) + 4, np.int64)
        self.response = np.empty(len(scorers) + 1)
        self.lock = Lock()  # each scorer has one workspace
        self.function = self.score_family  # for `clone_per_thread`

    def __call__(self) -> None:
        child, parent_count, candidate_count = self.request[:3].tolist()
        parents = self.request[3 : 3 + parent_count]
        candidates = self.request[3 + parent_count : 3 + parent_count + candidate_count]
        with self.lock:
            self.response[:candidate_count] = compute_addition_scores(self.scorers[child], child, parents, candidates)

    def score_family(self, child: int, parents: tuple[int, ...]) -> float:
        with self.lock:
            return family_score(self.scorers[child], child, parents)
