"""Sandwich covariances, against refits and the textbook formulas."""

import numpy as np
import pytest
from scipy import stats

from hbnlib.statistics.robust_variance import SamplingUnits, estimate_covariance


@pytest.mark.parametrize("cluster_count", [12, None])
def test_estimate_covariance_equals_jackknife_refits(cluster_count):
    rng = np.random.default_rng(0)
    clusters = rng.integers(cluster_count, size=60) if cluster_count else None
    x = np.vstack([np.ones(60), rng.normal(size=(2, 60))])
    y = rng.normal(size=60)
    weights = rng.uniform(1, 3, 60)

    def fit_coefficients(row_weights):
        return np.linalg.solve(x * row_weights @ x.T, x * row_weights @ y)

    estimates = fit_coefficients(weights)
    units = SamplingUnits.from_rows(np.ones(60), clusters)
    changes = np.array([fit_coefficients(weights * (units.indices != g)) - estimates for g in set(units.indices)])
    meat = estimate_covariance(x * weights * (y - estimates @ x), units, x * np.sqrt(weights))[0]
    bread = np.linalg.inv(x * weights @ x.T)
    np.testing.assert_allclose(bread @ meat @ bread, changes.T @ changes)


@pytest.mark.parametrize("has_clusters", [False, True])
@pytest.mark.parametrize("has_strata", [False, True])
def test_estimate_covariance_frequencies_equal_repeated_rows(has_clusters, has_strata):
    rng = np.random.default_rng(1)
    frequencies = rng.integers(1, 4, 30)
    x, scores = rng.normal(size=(2, 2, 30))

    def estimate(rows, counts):
        units = SamplingUnits.from_rows(counts, rows // 3 if has_clusters else None, rows // 9 if has_strata else None)
        return estimate_covariance(scores[:, rows] * counts, units, x[:, rows] * np.sqrt(counts))

    expected = estimate(np.arange(30).repeat(frequencies), np.ones(frequencies.sum()))
    for actual_part, expected_part in zip(estimate(np.arange(30), frequencies), expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part)


def test_estimate_covariance_matches_stratified_formula():
    """Strata of two and three units, one of them outside the subpopulation, and a stratum of one unit."""
    units = SamplingUnits.from_rows(np.ones(7), np.array([0, 0, 1, 2, 3, 4, 5]), np.array([0, 0, 0, 1, 1, 1, 2]))
    covariance, dof = estimate_covariance(np.array([[1.0, 2, -4, 5, -1, -3]]), units.take(np.arange(7) != 5))
    assert covariance.item() == pytest.approx((3 + 4) ** 2 + 3 * np.var([5, -1, 0], ddof=1) + 3**2)
    assert dof.item() == 5 - 3


@pytest.mark.parametrize("treated_count", [4, 10])
def test_estimate_covariance_holds_level_with_unequal_clusters(treated_count):
    rng = np.random.default_rng(2)
    covered = []
    for _ in range(1000):
        clusters = np.arange(20).repeat(np.ceil(rng.lognormal(2.5, 0.8, 20)).astype(int))
        is_treated = clusters < treated_count
        y = rng.normal(size=20)[clusters] + rng.normal(size=len(clusters))
        means = np.array([y[~is_treated].mean(), y[is_treated].mean()])
        influence = (y - means[1 * is_treated]) / np.where(is_treated, is_treated.sum(), -(~is_treated).sum())
        variance, dof = estimate_covariance(influence[None], SamplingUnits.from_rows(np.ones(len(y)), clusters))
        covered.append(abs(np.diff(means)) < stats.t.ppf(0.975, dof) * np.sqrt(variance[0]))
    assert 0.93 < np.mean(covered) < 0.99
