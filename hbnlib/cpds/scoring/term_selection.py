"""Selection of spline and interaction terms by penalized likelihood, and estimated gains of candidate parents.

`cross_covariance` [target, feature] holds the covariances of the features with the targets, which have variance 1.
"""

import math

import numpy as np

from hbnlib.cpds.scoring.arithmetic import solve_normal_equations
from hbnlib.cpds.scoring.features import FeatureMatrix
from hbnlib.utils.constants import MAX_INTERACTION_WIDTH, RIDGE
from hbnlib.utils.jit import jit


@jit()
def compute_parameter_penalty(feature_matrix: FeatureMatrix, n_features: int) -> float:
    """Return the penalty of `n_features` coefficients, with the small-sample correction of AICc."""
    return (
        feature_matrix.parameter_penalty
        * n_features
        * feature_matrix.size
        / max(feature_matrix.size - n_features - 2, 1e-3)
    )


@jit(allocates=True, reassociate=True, internal=True)
def _list_features(
    feature_matrix: FeatureMatrix, parents: np.ndarray, spline_counts: np.ndarray, reverse: bool
) -> np.ndarray:
    """Return the indices of the parents' linear features, then of the first `spline_counts[parent]` spline features.

    `reverse` reverses the order of the parents for the spline features.
    """
    selected = np.empty(len(feature_matrix.gram), np.int64)
    count = 0
    for parent in parents:
        for feature in range(feature_matrix.starts[parent], feature_matrix.spline_starts[parent]):
            selected[count] = feature
            count = count + 1
    for i in range(len(parents)):
        parent = parents[-1 - i if reverse else i]
        for offset in range(spline_counts[parent]):
            selected[count] = feature_matrix.spline_starts[parent] + offset
            count = count + 1
    return selected[:count]


@jit(allocates=True, reassociate=True, internal=True)
def select_spline_terms(
    feature_matrix: FeatureMatrix, parents: np.ndarray, cross_covariance: np.ndarray, variance: float
) -> np.ndarray:
    """Return the parents' linear features and the spline features that improve the penalized likelihood.

    If `variance` is 0, the residual variance is estimated from the fit.
    """
    spline_counts = np.empty(len(feature_matrix.spline_starts), np.int64)
    linear_count = 0
    for parent in parents:
        spline_counts[parent] = feature_matrix.starts[parent + 1] - feature_matrix.spline_starts[parent]
        linear_count += feature_matrix.spline_starts[parent] - feature_matrix.starts[parent]
    for iteration in range(3):
        reverse = iteration == 1  # the reverse pass drops terms that were proxies for a later parent
        selected = _list_features(feature_matrix, parents, spline_counts, reverse)
        if iteration == 2 or len(selected) == linear_count:
            break
        explained = solve_normal_equations(feature_matrix.gram, selected, cross_covariance)[-1]
        residual_variance = 1.0
        offset = linear_count
        for explained_variance in explained:
            residual_variance -= explained_variance
        residual_variance = variance or max(residual_variance, RIDGE) * feature_matrix.size / max(
            feature_matrix.size - len(selected) - 1, 1
        )
        for i in range(len(parents)):
            parent = parents[-1 - i if reverse else i]
            max_width = int(spline_counts[parent])
            gain = 0.0
            best_gain = 0.0
            spline_counts[parent] = 0
            for width in range(1, max_width + 1):
                gain += feature_matrix.size / 2 * explained[
                    offset + width - 1
                ] / residual_variance - feature_matrix.parameter_penalty * len(cross_covariance)
                if gain > best_gain and (width == 1 or width == 3 or width == max_width):
                    best_gain = gain
                    spline_counts[parent] = width
            offset += max_width
    return selected


@jit(allocates=True, reassociate=True, internal=True)
def select_interactions(
    feature_matrix: FeatureMatrix, parents: np.ndarray, residuals: np.ndarray, variance: float
) -> tuple[np.ndarray, float]:
    """Return the feature pairs whose product passes a score test on `residuals` [target, row], and their penalty.

    The selection penalty of an interaction is the log of the number of parent pairs, plus 2 because the test ignores
    the terms already in the model. A spline factor adds 1, about the log of the three variants that have one.
    """
    base_penalty = math.log(max(len(parents) * (len(parents) - 1) // 2, 1)) + 2
    total_penalty = 0.0
    pairs = np.empty((len(parents) ** 2 * 2 * MAX_INTERACTION_WIDTH, 2), np.int64)
    n_pairs = 0
    for first in parents:
        for second in parents:
            first_width = feature_matrix.spline_starts[first] - feature_matrix.starts[first]
            second_width = feature_matrix.spline_starts[second] - feature_matrix.starts[second]
            if first >= second or first_width * second_width > MAX_INTERACTION_WIDTH:
                continue
            for variant in range(4):  # bits 0 and 1 select the first spline feature of each parent
                gain = 0.0
                end = n_pairs
                penalty = base_penalty + (variant > 0)
                for i in _get_interaction_features(feature_matrix, first, variant & 1):
                    for j in _get_interaction_features(feature_matrix, second, variant >> 1):
                        pairs[end, 0] = i
                        pairs[end, 1] = j
                        end = end + 1
                        for target in range(len(residuals)):
                            explained = _compute_explained_variance(
                                feature_matrix.features[i],
                                feature_matrix.features[j],
                                residuals[target],
                                feature_matrix.row_weights,
                            )
                            gain += feature_matrix.size / 2 * explained / variance - feature_matrix.parameter_penalty
                if gain > penalty:
                    n_pairs = end
                    total_penalty = total_penalty + penalty
    return pairs[:n_pairs], total_penalty


@jit(allocates=True, reassociate=True, internal=True)
def _compute_explained_variance(a: np.ndarray, b: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
    """Return the variance of `target` that the product of `a` and `b` explains."""
    covariance = np.float32(0)
    mean_square = np.float32(1e-6)
    for row in range(len(target)):
        weighted = a[row] * b[row] * weights[row]
        covariance += weighted * target[row]
        mean_square += weighted * a[row] * b[row]
    return float(covariance * covariance / mean_square)


@jit(internal=True, inline="llvm")
def _get_interaction_features(feature_matrix: FeatureMatrix, variable: int, use_spline: int) -> range:
    """Return the first spline feature of `variable`, if any, or else its linear features, as `use_spline` selects."""
    if use_spline:
        return range(
            feature_matrix.spline_starts[variable],
            min(feature_matrix.spline_starts[variable] + 1, feature_matrix.starts[variable + 1]),
        )
    return range(feature_matrix.starts[variable], feature_matrix.spline_starts[variable])


@jit(allocates=True, reassociate=True, internal=True)
def build_design_matrix(feature_matrix: FeatureMatrix, selected: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return [column, row]: an intercept, the `selected` features, and the products of the feature `pairs`."""
    columns = np.ones((1 + len(selected) + len(pairs), len(feature_matrix.row_weights)), np.float32)
    for i in range(len(selected)):
        _multiply_inplace(columns[1 + i], feature_matrix.features[selected[i]])
    for i in range(2 * len(pairs)):
        _multiply_inplace(columns[1 + len(selected) + i // 2], feature_matrix.features[pairs[i // 2, i % 2]])
    return columns


@jit(internal=True, inline="llvm")
def _multiply_inplace(column: np.ndarray, factor: np.ndarray) -> None:
    for row in range(len(column)):
        column[row] *= factor[row]


@jit(allocates=True, reassociate=True)
def estimate_variable_gains(
    feature_matrix: FeatureMatrix, selected: np.ndarray, cross_covariance: np.ndarray
) -> np.ndarray:
    """Estimate the penalized gain of adding each variable's linear and best spline features to the `selected` ones.

    Gaussian elimination regresses out the selected features. The result is meaningless for a current parent.
    """
    selected_count = len(selected)
    feature_count = len(feature_matrix.gram)
    matrix = np.empty((selected_count + len(cross_covariance), feature_count))
    partial_variances = np.ones(feature_count)
    residual_variances = np.ones(len(cross_covariance))
    for i in range(len(matrix)):
        source_row = feature_matrix.gram[selected[i]] if i < selected_count else cross_covariance[i - selected_count]
        for feature in range(feature_count):
            matrix[i, feature] = source_row[feature]
    for i, pivot in enumerate(selected):
        pivot_row = matrix[i]
        scale = 1 / max(pivot_row[pivot], RIDGE / 2)
        for feature in range(feature_count):
            partial_variances[feature] -= pivot_row[feature] ** 2 * scale
        for j in range(i + 1, len(matrix)):
            matrix_row = matrix[j]
            slope = matrix_row[pivot] * scale
            if j >= selected_count:
                residual_variances[j - selected_count] -= slope * matrix_row[pivot]
            for feature in range(feature_count):
                matrix_row[feature] -= slope * pivot_row[feature]
    gains = np.zeros(len(feature_matrix.spline_starts))
    for variable in range(len(gains)):
        cumulative_gain = 0.0
        for feature in range(feature_matrix.starts[variable], feature_matrix.starts[variable + 1]):
            for target, residual_variance in enumerate(residual_variances):
                explained = matrix[selected_count + target, feature] ** 2 / max(partial_variances[feature], RIDGE)
                cumulative_gain += feature_matrix.size / 2 * explained / max(residual_variance, RIDGE)
                cumulative_gain -= feature_matrix.parameter_penalty
            if feature < feature_matrix.spline_starts[variable] or cumulative_gain > gains[variable]:
                gains[variable] = cumulative_gain
    return gains
