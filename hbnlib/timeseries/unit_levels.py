"""The persistent levels of the groups of a panel: their detection, and their posterior as random effects.

Subtracting a group's mean would also subtract the mean of its noise, which biases every lag in a short panel (Nickell
1981, Biases in dynamic models with fixed effects, Econometrica 49). Subtracting a posterior draw of its level does not.
"""

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import ndtri

from hbnlib.data.time_types import NO_ROW, Timeline

LEVEL_TEST_LEVEL = 0.01  # higher than elsewhere, because a missed level causes more false arcs than a spurious one
ITERATION_COUNT = 40  # of EM, which converges slowly only near a unit root, where the levels hardly matter
RIDGE = 1e-9


def has_levels(features: pd.DataFrame, timeline: Timeline) -> bool:
    """Return whether a feature, or their first principal component, depends on the mean of its past given all lags.

    That mean is predetermined, so a heteroscedasticity-robust t-test is valid in short panels and for random walks.
    The index of `features` has row positions in time order.
    """
    groups = timeline.groups[features.index]
    lag_count = np.clip(len(groups) // (15 * len(set(groups))), 1, 3)
    lagged_indices = timeline.earlier(lag_count, features.index.to_numpy())
    current, *earlier = lagged_indices[:, lagged_indices[-1] != NO_ROW]
    filled = features.groupby(groups).ffill().fillna(0).to_numpy()
    tested = pd.DataFrame(np.column_stack([filled, filled @ eigh(filled.T @ filled)[1][:, -1]]))
    running_means = tested.groupby(groups).cumsum().div(tested.groupby(groups).cumcount() + 1, axis=0).to_numpy()
    design = np.column_stack([np.ones(len(current)), *filled[earlier]])
    targets = np.hstack([tested.to_numpy()[current], running_means[earlier[0]]])
    responses, means = np.hsplit((targets - design @ np.linalg.lstsq(design, targets)[0]).round(9), 2)
    products = (responses * means).sum(axis=0)
    errors = responses - means * products / (RIDGE + (means**2).sum(axis=0))
    margins = -ndtri(LEVEL_TEST_LEVEL / tested.shape[1]) * np.linalg.norm(errors * means, axis=0)
    return bool((products * np.sqrt(max(0, 1 - design.shape[1] / max(1, len(design)))) > margins).any())


def estimate_levels(features: pd.DataFrame, timeline: Timeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the posterior mean of the levels [group, feature], a posterior draw, and each feature's variance ratio.

    `features` are standardized, and are modeled as normal levels plus a stationary first-order vector autoregression.
    The variance ratio is that of the levels to the error of a group's generalized least squares (GLS) mean.
    """
    _, starts, groups, sizes = np.unique(timeline.groups[features.index], True, True, True)
    group_means = features.groupby(groups).mean().fillna(0).to_numpy()
    deviations = features.to_numpy() - group_means[groups]
    previous = timeline.earlier(1, features.index.to_numpy())[1]
    is_first = previous[:, None] == NO_ROW
    increments = deviations - deviations[previous]
    is_paired = ~is_first & np.isfinite(increments)
    increments = np.where(is_paired, increments, 0)
    lagged = np.where(is_paired, deviations[previous], 0)
    first_sums, increment_sums, lagged_sums = (
        np.add.reduceat(values, starts) for values in (np.nan_to_num(deviations) * is_first, increments, lagged)
    )
    pair_counts = is_paired.sum(axis=0).clip(1)
    normalizers = np.sqrt(np.outer(pair_counts, pair_counts))
    relative_sizes = sizes[:, None] / sizes.mean()
    ridge = RIDGE * np.eye(features.shape[1])
    total_precision = np.linalg.inv(features.fillna(0).cov() + 1000 * ridge)
    error_covariance = ridge  # of the GLS mean of a group of average size
    corrections = np.zeros_like(group_means)  # from the plain to the GLS means
    for _ in range(ITERATION_COUNT):
        states = lagged - corrections[groups] * is_paired
        covariance = states.T @ states / normalizers + error_covariance + ridge
        cross_covariance = states.T @ increments / normalizers
        slopes = np.linalg.solve(covariance, cross_covariance)  # of the increments on the previous states
        innovation_covariance = increments.T @ increments / normalizers - cross_covariance.T @ slopes + ridge
        weights = np.linalg.solve(innovation_covariance, slopes.T)
        precision = np.linalg.inv(covariance)
        information = (is_first.sum() * precision + pair_counts.mean() * slopes @ weights) / len(sizes)
        scores = first_sums @ precision - (increment_sums - lagged_sums @ slopes) @ weights
        # Near a unit root the information vanishes, but the error cannot exceed the features' total covariance.
        eigenvalues, basis = eigh(information, total_precision)
        error_covariance = basis / eigenvalues.clip(1) @ basis.T
        corrections = scores @ error_covariance / relative_sizes
        means = group_means + corrections
        between = means.T @ (means * relative_sizes) / len(sizes) + ridge
    # In this basis, `between` is the identity and the error covariance is diagonal.
    error_variances, basis = eigh(error_covariance, between)
    level_variances = (1 - error_variances).clip(0, 1)
    reliabilities = relative_sizes * level_variances / (relative_sizes * level_variances + error_variances.clip(RIDGE))
    loadings = basis.T @ between
    levels = (means @ basis * reliabilities) @ loadings
    errors = np.random.default_rng(0).normal(size=means.shape) * np.sqrt(level_variances * (1 - reliabilities))
    return levels, levels + errors @ loadings, level_variances @ loadings**2 / error_covariance.diagonal()
