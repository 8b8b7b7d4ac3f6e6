"""The surrogate score of the default learner's first search, for tables with discrete and continuous columns.

A continuous child is regressed on its parents. A discrete child scores the adaptive score of its discrete parents,
plus the regression gain from adding its continuous parents.
"""

from typing import NamedTuple

import numpy as np

from hbnlib.statistics.adaptive_score import AdaptiveScorer, score_adaptive_additions
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.covariance_score import CovarianceScorer, score_covariance_additions
from hbnlib.statistics.scorer import ADDITIONS
from hbnlib.utils.jit import jit


class MixedScorer(NamedTuple):
    counts: AdaptiveScorer
    regressions: CovarianceScorer
    continuous: np.ndarray  # whether each variable is continuous
    n_variables: int
    tolerance: float
    variables: np.ndarray  # workspace: the discrete parents and the discrete candidates
    scores: np.ndarray  # workspace: their count scores and regression scores

    def clone_per_thread(self) -> MixedScorer:
        return create_mixed_scorer(self.counts.clone_per_thread(), self.regressions.clone_per_thread(), self.continuous)


def create_mixed_scorer(counts: AdaptiveScorer, regressions: CovarianceScorer, continuous: np.ndarray) -> MixedScorer:
    n_variables = len(continuous)
    workspace = np.empty((2, n_variables + 2), np.int64), np.empty((2, n_variables + 2))
    return MixedScorer(counts, regressions, continuous, n_variables, regressions.tolerance, *workspace)


@ADDITIONS.register(MixedScorer)
@jit(internal=True)
def _score_mixed_additions(
    scorer: MixedScorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Implement `score_additions` for the mixed score."""
    score_covariance_additions(scorer.regressions, child, parents, candidates, out)
    if scorer.continuous[child]:
        return
    count_scores = scorer.scores[0]
    regression_scores = scorer.scores[1]
    discrete_parents = scorer.variables[0]
    discrete_candidates = scorer.variables[1]
    n_parents = 0
    n_candidates = 1
    for parent in parents:
        discrete_parents[n_parents] = parent
        n_parents += not scorer.continuous[parent]
    discrete_candidates[0] = NO_CANDIDATE
    for candidate in candidates:
        discrete_candidates[n_candidates] = candidate
        n_candidates += candidate != NO_CANDIDATE and not scorer.continuous[candidate]
    score_adaptive_additions(
        scorer.counts, child, discrete_parents[:n_parents], discrete_candidates[:n_candidates], count_scores
    )
    score_covariance_additions(
        scorer.regressions, child, discrete_parents[:n_parents], discrete_candidates[:n_candidates], regression_scores
    )
    n_candidates = 0
    for i in range(len(candidates)):
        is_discrete = candidates[i] != NO_CANDIDATE and not scorer.continuous[candidates[i]]
        n_candidates += is_discrete
        index = n_candidates if is_discrete else 0
        out[i] += count_scores[index] - regression_scores[index]
