"""The generalized covariance measure: a conditional independence test that is valid for nonlinear relations.

If two columns are independent given their parents, the products of their residual features have mean zero. A
misspecified CPD could cause a false positive, so the features are also residualized on a flexible basis of one column's
parents: both fits must then fail to cause one. A dependence such as XOR cancels over the rows, so the products are also
summed with sign weights that are functions of those parents.

With clusters, each sum is also compared with its jackknife variance. Cluster effects add noise to it, so a further sum
uses only the variation within clusters.

References
----------
Shah and Peters (2020), "The hardness of conditional independence testing and the generalised covariance measure",
Annals of Statistics 48.
Scheidegger, Hörrmann and Bühlmann (2022), "The weighted generalised covariance measure", Journal of Machine Learning
Research 23.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri, stdtr

from hbnlib.causal.covariates import Covariate, Weights
from hbnlib.causal.residuals import Residuals, build_centering, build_residualizer
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

MAX_SIGN_PATTERNS = 7  # all the parity functions of three parents
SIGNED_ALPHA_FRACTION = 0.1  # of the significance level, for the signed sums. Exact cancellation is rare
MIN_VARIANCE = 1e-3  # in units of rows. A sum with a smaller variance is ignored
_PROBE_COUNT = 16


class CovarianceStatistics(NamedTuple):
    """The statistics of independence tests, with one array element per pair."""

    statistic: np.ndarray  # of the unsigned sums: chi-squared under independence
    dof: np.ndarray
    max_signed_score: np.ndarray  # of the squared scores of the signed sums
    n_signed: np.ndarray
    rows: np.ndarray

    def compute_p_values(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the statistic and dof of the more significant component, and the Bonferroni-corrected p-value."""
        unsigned = np.where(self.dof > 0, chdtrc(np.maximum(self.dof, 1), self.statistic), 1)
        unsigned /= np.where(self.n_signed > 0, 1 - SIGNED_ALPHA_FRACTION, 1)
        signed = np.maximum(self.n_signed, 1) * chdtrc(1, self.max_signed_score) / SIGNED_ALPHA_FRACTION
        use_signed = signed < np.minimum(unsigned, 1)
        p_values = np.minimum(np.minimum(unsigned, signed), 1)
        return np.where(use_signed, self.max_signed_score, self.statistic), np.where(use_signed, 1, self.dof), p_values


class StackedResiduals:
    """The residuals of many columns, stacked so that one matrix product tests them all."""

    def __init__(self, columns: Sequence[Residuals]) -> None:
        self.features = np.vstack([column.features for column in columns])
        self.squares = self.features**2
        self.observed = np.array([column.observed for column in columns], float)
        self.column_indices = np.repeat(np.arange(len(columns)), [len(column.features) for column in columns])


class PairTests:
    """Tests a column against its non-descendants. Results are arrays of the `CovarianceStatistics` fields."""

    def __init__(self, column: Residuals, weights: Weights) -> None:
        rows = slice(None) if column.observed.all() else np.flatnonzero(column.observed)
        weights = weights.take(rows).scale_to_effective_size()
        self._rows = rows
        self._residualize, n_functions = build_residualizer(
            column.given, column.prediction, weights.total, weights.total.sum()
        )
        self._frequencies = weights.frequencies
        self._residual_dof_fraction = 1 - n_functions / weights.total.sum()
        features = self._residualize(column.features[:, rows])
        signs = _build_sign_patterns(column.given, len(weights.total))
        self._n_signs = len(signs) - 1
        self._n_features = len(features)
        self._signed_features = (signs[:, None] * (features * weights.total)).reshape(-1, features.shape[1])
        # The empirical variance fails with rare states, and the model-based one under heteroscedasticity.
        # `_compute_squared_scores` uses the larger.
        variances = np.vstack([column.variances[:, rows], features**2 / self._residual_dof_fraction])
        self._variances = variances * (weights.total * weights.sampling)

    def test_pair(self, other: Residuals) -> np.ndarray:
        """Test against `other`, after residualizing its features on the conditioning columns and decorrelating them."""
        features = self._residualize(other.features[:, self._rows])
        n_other = len(features)
        products = (features[:, None] * features).reshape(-1, features.shape[1])
        expected, observed = (self._variances @ products.T).reshape(2, self._n_features, n_other, n_other)
        eigenvalues, eigenvectors = np.linalg.eigh(expected)
        sums = (self._signed_features @ features.T).reshape(-1, self._n_features, n_other)
        rotated_sums = np.einsum("ski,kij->skj", sums, eigenvectors)
        rotated_observed = (observed @ eigenvectors * eigenvectors).sum(axis=1)
        scores, is_valid = _compute_squared_scores(rotated_sums, eigenvalues, rotated_observed)
        row_count = self._frequencies @ other.observed[self._rows]
        dof = is_valid.sum()
        return np.array([scores[0].sum(), dof, scores[1:].max(initial=0), dof * self._n_signs, row_count])

    def test_batch(self, stacked: StackedResiduals) -> np.ndarray:
        """Return an array [column, field], valid for non-ancestors, which need no residualization here."""
        sums = (self._signed_features @ stacked.features[:, self._rows].T).reshape(
            self._n_signs + 1, self._n_features, -1
        )
        variances = self._residual_dof_fraction * (self._variances @ stacked.squares[:, self._rows].T)
        scores, is_valid = _compute_squared_scores(sums, *np.split(variances, 2))
        statistic, dof, max_signed_score = np.zeros((3, len(stacked.observed)))
        np.add.at(statistic, stacked.column_indices, scores[0].sum(axis=0))
        np.add.at(dof, stacked.column_indices, is_valid.sum(axis=0))
        np.maximum.at(max_signed_score, stacked.column_indices, scores[1:].max(axis=(0, 1), initial=0))
        row_counts = stacked.observed[:, self._rows] @ self._frequencies
        return np.column_stack([statistic, dof, max_signed_score, dof * self._n_signs, row_counts])


class ClusteredPairTests:
    """Tests a column against another when the rows are dependent within clusters."""

    def __init__(self, column: Residuals, weights: Weights, units: SamplingUnits) -> None:
        self._rows = np.flatnonzero(column.observed)
        self._weights = weights.take(self._rows).scale_to_effective_size()
        self._units = units.take(self._rows)
        total = self._weights.total
        clusters = np.unique(self._units.indices, return_inverse=True)[1]
        cluster_count = int(clusters.max()) + 1
        center = build_centering(clusters, total)
        varies = any(len(set(zip(clusters, x.values, strict=True))) > cluster_count for x in column.given)
        build = partial(build_residualizer, column.given, column.prediction, total)
        self._pooled = build(total.sum() if varies else cluster_count)[0]
        self._within = build(total.sum() - cluster_count, center)[0]
        # The proportion of the clusters' degrees of freedom that the basis leaves, by Hutchinson's trace estimator.
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBE_COUNT, cluster_count))[:, clusters]
        self._dof_fraction = self._weights.mean(self._pooled(probes) ** 2).mean()
        features = column.features[:, self._rows]
        self._pooled_features = self._pooled(features)
        self._within_features = self._within(features)
        self._variances = column.variances[:, self._rows]
        self._signs = _build_sign_patterns(column.given, len(total))

    def test_pair(self, other: Residuals) -> np.ndarray:
        """Return the fields of `CovarianceStatistics`.

        Cluster effects correlate the sums, so the statistic is the largest score, with Bonferroni's correction.
        """
        other_features = other.features[:, self._rows]
        pooled = self._pooled(other_features)
        unsigned, *signed = (
            self._compute_scores(self._pooled_features * sign, pooled, self._dof_fraction) for sign in self._signs
        )
        scores = np.append(unsigned, self._compute_scores(self._within_features, self._within(other_features), 1.0))
        statistic = chdtri(1, np.clip(len(scores) * chdtrc(1, scores.max(initial=0)), 1e-300, 1)) if len(scores) else 0
        signed_scores = np.concatenate([[], *signed])
        row_count = self._weights.frequencies @ other.observed[self._rows]
        return np.array([statistic, min(len(scores), 1), signed_scores.max(initial=0), len(signed_scores), row_count])

    def _compute_scores(self, features: np.ndarray, other: np.ndarray, dof_fraction: float) -> np.ndarray:
        """Return the squared z-score of each valid sum of products.

        A score is the smaller of that for independent rows and the normal equivalent of the jackknife's t statistic.
        """
        weights = self._weights
        products = (features[:, None] * other).reshape(-1, features.shape[1])
        retained = weights.mean(features**2) / np.maximum(weights.mean(self._variances), 1e-300)
        variance_weights = weights.total * weights.sampling
        expected = (self._variances * retained[:, None] * variance_weights) @ (other**2).T
        sums = products @ weights.total
        scores, is_valid = _compute_squared_scores(sums, expected.ravel(), products**2 @ variance_weights)
        products = products[is_valid]
        if not len(products):
            return np.zeros(0)
        influence = (products - weights.mean(products)[:, None]) * weights.total
        deviations = compute_deviations(influence, self._units)
        t_values = sums[is_valid] * np.sqrt(dof_fraction / np.maximum((deviations**2).sum(axis=1), MIN_VARIANCE))
        z_values = ndtri(stdtr(self._units.compute_size_dof(weights.total), -abs(t_values)))
        return np.minimum(scores[is_valid], z_values**2)


def _compute_squared_scores(
    sums: np.ndarray, expected: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared z-score of each of `sums` [sign, ...], and whether its variance exceeds `MIN_VARIANCE`."""
    variances = np.maximum(expected, observed)
    is_valid = variances > MIN_VARIANCE
    return is_valid * sums**2 / np.maximum(variances, MIN_VARIANCE), is_valid


def _build_sign_patterns(given: Sequence[Covariate], n_rows: int) -> np.ndarray:
    """Return sign weights [sign, row]: a constant, each column dichotomized at its mode or median, then products."""
    masks = [
        x.values == np.bincount(x.values).argmax() if x.variable.n_states else x.values > np.median(x.values)
        for x in given
    ]
    subsets = chain.from_iterable(combinations(masks, size) for size in range(len(masks) + 1))
    parities = [
        np.logical_xor.reduce([np.zeros(n_rows, bool), *subset]) for subset in islice(subsets, MAX_SIGN_PATTERNS + 1)
    ]
    return np.where(parities, -1.0, 1.0)
