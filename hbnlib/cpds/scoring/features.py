"""The linear and spline features of a table's columns on one scale, and their Gram matrix."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hbnlib.cpds.family_data import compute_capped_quantiles
from hbnlib.cpds.glm import solve_symmetric
from hbnlib.cpds.scoring.ranks import Ranking, compute_bic_penalty
from hbnlib.cpds.term_selection import build_spline_basis, compute_knot_levels
from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.covariance_score import compute_correlations, encode_indicators
from hbnlib.statistics.normality import standardize
from hbnlib.utils.constants import MAX_GRAM_FEATURES, MIN_ROWS_PER_TERM

_KNOT_ORDER = [3, 1, 5, 0, 2, 4, 6]  # the first 1, 3 or 7 of these knots are evenly spaced


class FeatureMatrix(NamedTuple):
    """Each variable's orthonormal features: *linear* ones (its value or its indicators), then any *spline* features."""

    features: np.ndarray  # [feature, row]
    row_weights: np.ndarray  # normalized to sum to 1
    gram: np.ndarray
    starts: np.ndarray  # variable v has the features from starts[v] to starts[v + 1]
    spline_starts: np.ndarray  # the spline features of variable v begin at spline_starts[v]
    size: float
    parameter_penalty: float  # the BIC penalty per parameter

    def get_linear_features(self, parents: np.ndarray) -> np.ndarray:
        return np.array(
            [
                feature
                for variable in parents.tolist()
                for feature in range(self.starts[variable], self.spline_starts[variable])
            ],
            np.int64,
        )

    def solve_least_squares(self, features: np.ndarray, cross_covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes [feature, target] on `features`, and the covariance of the targets that they explain."""
        cross_covariance = cross_covariance[features]
        slopes = (
            solve_symmetric(self.gram[features[:, None], features], cross_covariance)
            if len(features)
            else cross_covariance
        )
        return slopes, cross_covariance.T @ slopes


class FamilyFit(NamedTuple):
    """The score of a family, and the features that its model uses."""

    gain: float  # the log-likelihood gain over the null model, minus the BIC penalty
    feature_matrix: FeatureMatrix
    features: np.ndarray


def build_feature_matrix(
    table: EncodedTable, rankings: Mapping[int, Ranking], scaled_values: Mapping[int, np.ndarray]
) -> FeatureMatrix:
    """Build the features of `table`. `scaled_values` holds the transformed distinct values of each ranked column."""
    weights = (np.ones(table.n_rows) if table.weights is None else table.weights) / table.size
    max_width = min(MAX_GRAM_FEATURES / table.n_variables, table.size / MIN_ROWS_PER_TERM)
    spline_count = max(width for width in (0, 1, 3, 7) if not width or width < max_width)
    blocks = [
        _build_spline_features(scaled_values[variable], rankings[variable].counts, spline_count).take(
            rankings[variable].value_indices, axis=1
        )
        if variable in rankings
        else _orthonormalize(encode_indicators(table.codes[variable], table.n_states[variable]).astype(float), weights)
        for variable in range(table.n_variables)
    ]
    features = np.concatenate(blocks)
    starts = np.cumsum([0, *map(len, blocks)])
    spline_starts = starts[:-1] + [1 if variable in rankings else len(block) for variable, block in enumerate(blocks)]
    gram = compute_correlations([features], table.weights)
    penalty = float(compute_bic_penalty(table))
    return FeatureMatrix(features, weights.astype(np.float32), gram, starts, spline_starts, float(table.size), penalty)


def _build_spline_features(values: np.ndarray, counts: np.ndarray, spline_count: int) -> np.ndarray:
    """Return the features [feature, distinct value]. With few values, a polynomial basis replaces the spline."""
    x = standardize(values, counts)
    levels = compute_knot_levels(np.inf)  # the score never extrapolates
    if len(x) <= len(levels):
        basis = x ** np.arange(2, min(len(x), spline_count + 2))[:, None]
    else:
        basis = build_spline_basis(x, compute_capped_quantiles(x, counts, levels))[_KNOT_ORDER[:spline_count]]
    return _orthonormalize(np.vstack([x, basis]), counts / counts.sum())


def _orthonormalize(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Center and orthonormalize `features` (Gram-Schmidt by Cholesky factorization), dropping collinear ones."""
    centered = features - (features @ weights)[:, None]
    gram = (centered * weights) @ centered.T
    factor = np.linalg.cholesky(gram + np.diag(1e-12 * gram.diagonal() + 1e-30))
    is_independent = factor.diagonal() ** 2 > 1e-10 * gram.diagonal() + 2e-30
    is_independent[:1] = True
    return (np.linalg.inv(factor)[is_independent] @ centered).astype(np.float32)
