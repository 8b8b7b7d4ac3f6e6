"""A test of one arc for clustered rows: an F-test whose statistic is divided by its design effect.

The child's features are regressed on those of its parents. The variance of the tested coefficients is the larger of
Moulton's, which assumes exchangeable rows within a cluster, and the cluster-robust one, which is too small if few
clusters inform a coefficient.

References
----------
Rao and Scott (1981), The analysis of categorical data from complex sample surveys, Journal of the American Statistical
Association 76.
Moulton (1986), Random group effects and the precision of regression estimates, Journal of Econometrics 32.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc

from hbnlib.data.encoding import EncodedTable
from hbnlib.statistics.covariance_score import compute_normal_scores, encode_indicators
from hbnlib.utils.constants import MAX_LOGIT_STATES, MIN_DESIGN_EFFECT, NONLINEAR_TEST_FACTOR


class ClusteredArcTest:
    """Tests the arcs of a table that has clusters. Features are built on first use."""

    def __init__(self, table: EncodedTable) -> None:
        assert table.clusters is not None
        self._table = table
        self._clusters = table.clusters
        # Sampling weights get a mean of 1, because the cluster-robust variance accounts for them.
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        self._weights = weights / min(weights.mean(), 1)
        self._get_features = cache(partial(_build_features, table))

    def compute_p_value(self, child: int, parent: int, other_parents: Sequence[int], alpha: float = 0) -> float:
        """Return the smallest weighted p-value of four tests, or 0 if the clusters do not inflate their statistics.

        A monotone and a general dependence are each tested in all rows, and within the clusters. The first
        p-value that is at most `alpha` is returned without running the remaining tests.
        """
        rows = (self._table.codes[[child, parent]] >= 0).all(axis=0)
        if self._table.is_intervened is not None:
            rows &= ~self._table.is_intervened[child]
        if not rows.any():
            return 1.0
        child_features, parent_features, *others = (
            self._get_features(v)[:, rows] for v in (child, parent, *other_parents)
        )
        covariates = np.vstack([np.ones(rows.sum()), *others])
        general_features = np.vstack([parent_features, *(parent_features[0] * other[0] for other in others)])
        run_test = partial(run_clustered_f_test, clusters=self._clusters[rows], weights=self._weights[rows])
        p_values = []
        design_effects = []
        for responses, tested, factor in (
            (child_features[:1], parent_features[:1], 1),
            (child_features, general_features, NONLINEAR_TEST_FACTOR),
        ):
            for is_within in (False, True):
                p_value, design_effect = run_test(responses, tested, covariates, is_within=is_within)
                if factor * p_value <= alpha:
                    return factor * p_value
                p_values.append(factor * p_value)
                design_effects.append(design_effect)
        return min(p_values) if max(design_effects) > MIN_DESIGN_EFFECT else 0.0


def _build_features(table: EncodedTable, variable: int) -> np.ndarray:
    """Return [feature, row]: the normal score, then a linear spline of it or indicators. A missing value scores 0."""
    codes = table.codes[variable]
    scores = np.zeros(table.n_rows)
    scores[codes >= 0] = compute_normal_scores(table.values.get(variable, codes)[codes >= 0].astype(float))
    if variable in table.values:
        return np.array([scores, abs(scores), scores.clip(-0.7, 0.7)])  # the knots are near the quartiles
    return np.vstack([scores, encode_indicators(codes, table.n_states[variable])[:MAX_LOGIT_STATES]])


def run_clustered_f_test(
    responses: np.ndarray,
    tested: np.ndarray,
    covariates: np.ndarray,
    clusters: np.ndarray,
    weights: np.ndarray,
    is_within: bool = False,
) -> tuple[float, float]:
    """Return the p-value for no effect of `tested` on `responses` given `covariates`, and Moulton's design effect.

    The arrays are [feature, row]. `is_within` adds a fixed effect for each cluster.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    membership = csr_array((np.ones(len(clusters)), (np.arange(len(clusters)), clusters)))
    sizes = weights @ membership

    def compute_totals(features: np.ndarray) -> np.ndarray:
        return (features * weights) @ membership

    def orthonormalize(features: np.ndarray, basis: np.ndarray) -> np.ndarray:
        features = features - (compute_totals(features) / sizes)[:, clusters] if is_within else features
        features = features - (features * weights) @ basis.T @ basis
        eigenvalues, eigenvectors = np.linalg.eigh((features * weights) @ features.T)
        is_independent = eigenvalues > 1e-9 * sizes.sum()
        return (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent])).T @ features

    covariates = orthonormalize(covariates, covariates[:0])
    tested = orthonormalize(tested, covariates)
    responses = orthonormalize(responses, covariates)
    coefficients = (responses * weights) @ tested.T
    residuals = responses - coefficients @ tested

    # The variance components of the residuals, by analysis of variance.
    leverages = (compute_totals(np.vstack([covariates, tested])) ** 2).sum(axis=0) / sizes
    between_dof = len(sizes) - leverages.sum()
    residual_dof = sizes.sum() - len(covariates) - len(tested)
    if not coefficients.size or between_dof < 0.5:
        return 1.0, 0.0 if not coefficients.size else np.inf
    residual_totals = compute_totals(residuals)
    total_squares = (residuals * weights) @ residuals.T + 1e-12 * np.eye(len(residuals))
    between_squares = (residual_totals / sizes) @ residual_totals.T
    within = (total_squares - between_squares) / max(residual_dof - between_dof, 1)
    between = (between_squares - between_dof * within) / (sizes @ (1 - leverages))
    tested_totals = compute_totals(tested)
    covariance = np.kron(tested_totals @ tested_totals.T, between) + np.kron(np.eye(len(tested)), within)

    moulton_variance = covariance.trace()
    robust_variance = sum((compute_totals(feature * residuals) ** 2).sum() for feature in tested)
    statistic = (coefficients**2).sum() / max(moulton_variance, robust_variance * len(sizes) / between_dof)
    numerator_dof = max(moulton_variance**2 / (covariance**2).sum(), 1)  # Satterthwaite's approximation
    denominator_dof = between_dof * sizes.mean() ** 2 / (sizes**2).mean()
    design_effect = moulton_variance * residual_dof / (len(tested) * total_squares.trace())
    return fdtrc(numerator_dof, denominator_dof, statistic), design_effect
