"""Tests of the normality of a column, and of the linearity of relations between normal columns."""

from collections.abc import Sequence

import numpy as np

from hbnlib.utils.constants import MAX_DETECTION_ROWS, SIGNIFICANCE_LEVEL


def standardize(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return `values` with a weighted mean of 0 and a weighted variance of 1. A constant column is only centered."""
    rescaled = values / np.abs(values).max() if values.any() else values  # prevents overflow of the squares
    centered = rescaled - np.average(rescaled, weights=weights)
    return centered / (np.sqrt(np.average(centered**2, weights=weights)) or 1.0)


def passes_jarque_bera(values: np.ndarray, weights: np.ndarray | None = None, test_count: int = 1) -> bool:
    """Return whether the Jarque-Bera test accepts a complete column as normal, corrected for `test_count` tests."""
    z = standardize(values, weights)
    squares = z * z
    skewness = np.average(squares * z, weights=weights)
    kurtosis = np.average(squares * squares, weights=weights)
    sample_size = len(values) if weights is None else weights.sum()
    return bool(sample_size * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24) < _compute_critical_value(test_count))


def passes_linearity_test(columns: Sequence[np.ndarray], weights: np.ndarray | None = None) -> bool:
    """Return whether no column depends on the square or cube of another. Normal marginals do not imply this."""
    weights = np.ones(len(columns[0][:MAX_DETECTION_ROWS])) if weights is None else weights[:MAX_DETECTION_ROWS]
    z = np.array([standardize(column[:MAX_DETECTION_ROWS], weights) for column in columns], np.float32)
    proportions = (weights / weights.sum()).astype(np.float32)
    weighted = z * proportions
    max_statistic = 0.0
    correlations = z @ weighted.T
    for power in (z * z, z * z * z):
        nonlinear_terms = power - (power @ proportions)[:, None] - (power * weighted).sum(axis=1, keepdims=True) * z
        variances = (nonlinear_terms**2 @ proportions)[:, None] * (1 - correlations**2)
        statistics = (nonlinear_terms @ weighted.T) ** 2 / (variances + 1e-4)  # chi-squared, divided by the sample size
        max_statistic = max(max_statistic, statistics.max())
    return bool(weights.sum() * max_statistic < _compute_critical_value(len(columns)))


def _compute_critical_value(n_columns: int) -> float:
    """Return the critical value of chi-squared with 2 degrees of freedom, Bonferroni-corrected for all pairs.

    There is either one statistic per pair of columns, or one per column with a heavier tail than chi-squared.
    """
    return -2 * np.log(SIGNIFICANCE_LEVEL / n_columns**2)
