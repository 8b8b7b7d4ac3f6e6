"""Scores computed from a correlation matrix of features, for tables with continuous columns.

The feature of a continuous column is its rank-based inverse normal transform (normal score), which is invariant to
increasing transformations. The features of a discrete column are indicators of its states. A family is scored by the
linear regression of the child's features on the parents' features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.counter import NO_CANDIDATE
from hbnlib.statistics.scorer import ADDITIONS
from hbnlib.utils.constants import MAX_INDICATORS, RIDGE
from hbnlib.utils.jit import jit


def compute_normal_scores(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the rank-based inverse normal transform of `values`, with midranks for ties. NaN is preserved.

    >>> compute_normal_scores(np.array([5.0, 1.0, 5.0, np.nan, 9.0])).round(2).tolist()
    [0.0, -1.15, 0.0, nan, 1.15]
    """
    from scipy.special import ndtri

    is_observed = ~np.isnan(values)
    value_indices = np.unique(values[is_observed], return_inverse=True)[1]
    value_counts = np.bincount(value_indices, None if weights is None else weights[is_observed])
    scores = np.full(len(values), np.nan)
    scores[is_observed] = ndtri((value_counts.cumsum() - value_counts / 2) / value_counts.sum())[value_indices]
    return scores


def encode_indicators(codes: np.ndarray, n_states: int) -> np.ndarray:
    """Return bool [feature, row]: indicators of the most frequent states, omitting at least the rarest.

    All indicators are False for a missing value.
    """
    frequency = np.bincount(codes[codes >= 0], minlength=n_states)
    frequent_states = np.argsort(-frequency, kind="stable")[: min(np.count_nonzero(frequency) - 1, MAX_INDICATORS)]
    return codes == frequent_states[:, None]


def build_rank_features(table: EncodedTable) -> list[np.ndarray]:
    """Return a [feature, row] array for each variable: its normal scores or its indicators."""
    return [
        compute_normal_scores(table.values[v], table.weights)[None]
        if v in table.values
        else encode_indicators(table.codes[v], n_states)
        for v, n_states in enumerate(table.n_states)
    ]


def compute_correlations(features: Sequence[np.ndarray], weights: np.ndarray | None = None) -> np.ndarray:
    """Return the correlation matrix of all features, with RIDGE added to the diagonal.

    The features must have no missing values, and a moderate magnitude.
    """
    n_rows = features[0].shape[1]
    n_features = sum(map(len, features))
    weights = np.ones(n_rows) if weights is None else weights
    products = np.zeros((n_features, n_features))
    means = np.zeros(n_features)
    chunk_size = max(1024, 2**21 // max(n_features, 1))  # bounds the memory for a table with many rows
    for start in range(0, n_rows, chunk_size):
        sqrt_weights = np.sqrt(weights[start : start + chunk_size] / weights.sum())
        weighted_chunk = np.concatenate([feature[:, start : start + chunk_size] for feature in features], dtype=float)
        weighted_chunk *= sqrt_weights
        products += weighted_chunk @ weighted_chunk.T
        means += weighted_chunk @ sqrt_weights
    products -= np.outer(means, means)
    standard_deviations = np.sqrt(np.maximum(products.diagonal(), 1e-12))
    products /= np.outer(standard_deviations, standard_deviations)
    np.fill_diagonal(products, 1 + RIDGE)
    return products


class CovarianceScorer(NamedTuple):
    """Scores -(N / 2) ln det Cov(child's features | parents' features), minus penalties per coefficient and arc."""

    correlations: np.ndarray
    first_feature: np.ndarray  # variable v has features first_feature[v] to first_feature[v + 1]
    size: float
    parameter_penalty: float
    arc_penalty: float
    small_sample: bool  # whether penalties grow as the number of regressors approaches the sample size, as in AICc
    n_variables: int
    tolerance: float

    factor: np.ndarray  # workspace: a Cholesky factor in packed row-major storage, with reciprocals on the diagonal
    factor_features: np.ndarray  # the feature index of each row of `factor`

    def clone_per_thread(self) -> CovarianceScorer:
        return self._replace(factor=np.empty_like(self.factor), factor_features=np.empty_like(self.factor_features))


def create_covariance_scorer(
    features: Sequence[np.ndarray],
    table: EncodedTable,
    parameter_penalty: float,
    arc_penalty: float = 0,
    *,
    small_sample: bool = False,
) -> CovarianceScorer:
    """Create the scorer in which variable v is represented by `features[v]`."""
    correlations = compute_correlations(features, table.weights)
    n_features = len(correlations)
    return CovarianceScorer(
        correlations,
        first_feature=np.cumsum([0, *map(len, features)]),
        size=table.size,
        parameter_penalty=float(parameter_penalty),
        arc_penalty=float(arc_penalty),
        small_sample=small_sample,
        n_variables=len(features),
        tolerance=1e-8 * table.size,
        factor=np.empty(n_features * (n_features + 1) // 2),
        factor_features=np.empty(n_features, np.int64),
    )


@ADDITIONS.register(CovarianceScorer)
@jit(internal=True)
def score_covariance_additions(
    scorer: CovarianceScorer, child: int, parents: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Implement `score_additions`. The Cholesky factor of the parents is shared by all candidates."""
    n_parent_features = 0
    for parent in parents:
        n_parent_features, _ = _extend_cholesky(scorer, n_parent_features, parent)
    for i in range(len(candidates)):
        n_arcs = len(parents) + (candidates[i] != NO_CANDIDATE)
        n_regressors = n_parent_features
        if candidates[i] != NO_CANDIDATE:
            n_regressors, _ = _extend_cholesky(scorer, n_parent_features, candidates[i])
        n_features, determinant = _extend_cholesky(scorer, n_regressors, child)
        n_coefficients = (n_features - n_regressors) * n_regressors
        penalty = scorer.parameter_penalty * n_coefficients + scorer.arc_penalty * n_arcs
        if scorer.small_sample:
            penalty *= scorer.size / max(scorer.size - n_regressors - 2, 1e-3)
        out[i] = -0.5 * scorer.size * np.log(determinant) - penalty


@jit(internal=True, inline="llvm")
def _extend_cholesky(scorer: CovarianceScorer, n_rows: int, variable: int) -> tuple[int, float]:
    """Extend the first `n_rows` rows of the Cholesky factor by the features of `variable`.

    Return the new number of rows, and the determinant of those features' covariance given the preceding features.
    """
    factor = scorer.factor
    determinant = 1.0
    for feature in range(scorer.first_feature[variable], scorer.first_feature[variable + 1]):
        row_start = n_rows * (n_rows + 1) // 2
        previous_start = 0
        residual = scorer.correlations[feature, feature]
        for j in range(n_rows):
            entry = scorer.correlations[feature, scorer.factor_features[j]]
            for k in range(j):
                entry -= factor[row_start + k] * factor[previous_start + k]
            entry *= factor[previous_start + j]
            factor[row_start + j] = entry
            residual -= entry * entry
            previous_start += j + 1
        residual = max(residual, RIDGE / 2)
        factor[row_start + n_rows] = 1 / np.sqrt(residual)
        scorer.factor_features[n_rows] = feature
        determinant *= residual
        n_rows += 1
    return n_rows, determinant
