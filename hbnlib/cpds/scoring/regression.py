"""The approximate score of a continuous or ordinal child on one scale.

The model has a mean with spline and interaction terms, a log-linear dispersion and a nonparametric noise density. Its
likelihood is compared with that of the null model on the same scale, so no Jacobian is needed.
"""

import math

import numpy as np
from scipy.special import entr

from hbnlib.cpds.scoring.arithmetic import (
    approximate_exp,
    approximate_log,
    compute_residuals,
    compute_weighted_dot,
    solve_normal_equations,
    subtract_prediction,
)
from hbnlib.cpds.scoring.features import FamilyFit, FeatureMatrix
from hbnlib.cpds.scoring.ranks import Ranking, compute_bounded_information
from hbnlib.cpds.scoring.term_selection import (
    build_design_matrix,
    compute_parameter_penalty,
    select_interactions,
    select_spline_terms,
)
from hbnlib.statistics.normality import standardize
from hbnlib.utils.constants import RIDGE
from hbnlib.utils.jit import jit

# The noise density is a kernel density estimate on bins of asinh(residual), which are wider in the tails.
_BIN_WIDTH = 0.0125
_CENTER_BIN = 1100
_KERNEL_RADIUS = 64  # of the widest kernel, in bins
_LOG_BIN_WIDTHS = np.log(_BIN_WIDTH * np.cosh((np.arange(2 * _CENTER_BIN) - _CENTER_BIN) * _BIN_WIDTH))
_GAUSSIANS = np.exp(-0.5 * (np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) / np.array([[16], [8], [4], [2]])) ** 2)
_KERNELS = (_GAUSSIANS / _GAUSSIANS.sum(axis=1, keepdims=True)).astype(np.float32)
_MIN_DENSITY = _BIN_WIDTH / 4  # for an isolated row: about one pseudocount distributed over the typical range
_LOG_ATTENUATION = 0.74  # the attenuation of slopes of log|residual| by the offset of mean|residual| / 4
_MIN_RESIDUAL_VARIANCE = 10 * RIDGE  # below it, the child is a deterministic function of its parents


@jit(allocates=True, reassociate=True, internal=True)
def compute_noise_model_gain(feature_matrix: FeatureMatrix, parents: np.ndarray, residuals: np.ndarray) -> float:
    """Return the gain over homoscedastic normal noise of a nonparametric density, with or without a dispersion model.

    The log dispersion is linear in the linear and first spline features of the parents that improve the score.
    """
    gain = _compute_density_gain(feature_matrix, residuals)
    log_magnitudes = np.empty_like(residuals)
    offset = _compute_mean_absolute_value(feature_matrix, residuals) / 4
    center = 0.0
    for row in range(len(residuals)):
        log_magnitudes[row] = approximate_log(abs(residuals[row]) + np.float32(offset))
        center += log_magnitudes[row] * feature_matrix.row_weights[row]
    variance = compute_weighted_dot(log_magnitudes, log_magnitudes, feature_matrix.row_weights) - center * center + 1e-6
    cross_covariance = np.empty((1, len(feature_matrix.gram)))
    selected = np.empty(len(feature_matrix.gram), np.int64)
    selected_count = 0
    for parent in parents:
        cumulative_gain = 0.0
        best_gain = 0.0
        end = selected_count
        stop = min(feature_matrix.spline_starts[parent] + 1, feature_matrix.starts[parent + 1])
        for feature in range(feature_matrix.starts[parent], stop):
            covariance = compute_weighted_dot(
                feature_matrix.features[feature], log_magnitudes, feature_matrix.row_weights
            )
            selected[end] = feature
            cross_covariance[0, feature] = covariance / _LOG_ATTENUATION
            end = end + 1
            cumulative_gain += (
                feature_matrix.size / 2 * covariance * covariance / variance - feature_matrix.parameter_penalty
            )
            if feature + 1 >= feature_matrix.spline_starts[parent] and cumulative_gain > best_gain:
                best_gain = cumulative_gain
                selected_count = end
    if not selected_count:
        return gain
    slopes = solve_normal_equations(feature_matrix.gram, selected[:selected_count], cross_covariance)[0]
    rescaled = subtract_prediction(np.zeros_like(residuals), feature_matrix.features, selected[:selected_count], slopes)
    for row in range(len(residuals)):  # the log dispersion has mean 0, so no Jacobian is needed
        rescaled[row] = residuals[row] * approximate_exp(min(rescaled[row], np.float32(15)))
    original_variance = compute_weighted_dot(residuals, residuals, feature_matrix.row_weights)
    rescaled_variance = compute_weighted_dot(rescaled, rescaled, feature_matrix.row_weights)
    log_variance_ratio = math.log(original_variance / rescaled_variance)
    penalty = compute_parameter_penalty(feature_matrix, selected_count)
    dispersion_gain = feature_matrix.size / 2 * log_variance_ratio - penalty
    return max(gain, dispersion_gain + _compute_density_gain(feature_matrix, rescaled))


@jit(allocates=True, reassociate=True, internal=True)
def _compute_density_gain(feature_matrix: FeatureMatrix, residuals: np.ndarray) -> float:
    """Return the penalized gain of a leave-one-out kernel density estimate over a normal density, or 0."""
    scale = _compute_mean_absolute_value(feature_matrix, residuals)
    bins = np.empty(len(residuals), np.uint32)
    variance = compute_weighted_dot(residuals, residuals, feature_matrix.row_weights) + 1e-18
    for row in range(len(residuals)):
        x = min(abs(residuals[row]) * np.float32(1 / scale), np.float32(1e5))
        position = approximate_log(x + math.sqrt(x * x + np.float32(1))) * np.float32(1 / _BIN_WIDTH)
        bins[row] = np.int32(np.float32(_CENTER_BIN + 0.5) + (position if residuals[row] > 0 else -position))
    counts = np.zeros(2 * _CENTER_BIN)
    squared_weights = np.zeros(2 * _CENTER_BIN)
    low = 2 * _CENTER_BIN
    high = 0
    for row in range(len(residuals)):
        weight = feature_matrix.row_weights[row] * feature_matrix.size
        counts[bins[row]] += weight
        squared_weights[bins[row]] += weight * weight
        low = min(low, int(bins[row]))
        high = max(high, int(bins[row]))
    padded_counts = np.zeros(2 * _CENTER_BIN, np.float32)
    best_log_likelihood = -math.inf
    for index in range(low, high + 1):
        padded_counts[index] = counts[index]
    for kernel_index in range(len(_KERNELS)):
        kernel = _KERNELS[kernel_index]
        smoothed = np.zeros(high + 1 - low, np.float32)
        log_likelihood = 0.0
        for offset in range(-(_KERNEL_RADIUS >> kernel_index), (_KERNEL_RADIUS >> kernel_index) + 1):
            shifted = padded_counts[low + offset :]
            kernel_weight = kernel[_KERNEL_RADIUS + offset]
            for i in range(len(smoothed)):
                smoothed[i] += kernel_weight * shifted[i]
        bin_counts = counts[low:]
        bin_squared_weights = squared_weights[low:]
        log_widths = _LOG_BIN_WIDTHS[low:]
        for i in range(len(smoothed)):
            own_contribution = bin_squared_weights[i] / (bin_counts[i] + 1e-9) * kernel[_KERNEL_RADIUS]
            leave_one_out = max(smoothed[i] - own_contribution, 0.0)
            log_density = approximate_log(np.float32(leave_one_out + _MIN_DENSITY)) - log_widths[i]
            log_likelihood += bin_counts[i] * log_density
        if log_likelihood < best_log_likelihood:
            break
        best_log_likelihood = log_likelihood
    normal_log_likelihood = -feature_matrix.size / 2 * (math.log(2 * math.pi * variance) + 1)
    log_normalizer = feature_matrix.size * math.log(scale * feature_matrix.size)
    return max(best_log_likelihood - log_normalizer - normal_log_likelihood - feature_matrix.parameter_penalty, 0.0)


@jit(allocates=True, reassociate=True, internal=True)
def _compute_mean_absolute_value(feature_matrix: FeatureMatrix, residuals: np.ndarray) -> float:
    total = np.float32(1e-9)
    for row in range(len(residuals)):
        total += abs(residuals[row]) * feature_matrix.row_weights[row]
    return float(total)


class RegressionScorer:
    def __init__(
        self,
        child: int,
        ranking: Ranking,
        scaled_values: np.ndarray,
        feature_matrix: FeatureMatrix,
        dispersion_matrix: FeatureMatrix,
    ) -> None:
        """`scaled_values` holds the child's distinct values on the scale of `feature_matrix`."""
        self.feature_matrix = feature_matrix
        self.dispersion_matrix = dispersion_matrix
        self.target_index = int(feature_matrix.starts[child])
        self.is_tied = ranking.is_tied
        self.entropy = entr(np.diff(ranking.cumulative_proportions)).sum() if self.is_tied else np.inf
        self.dither = _draw_dither(ranking, scaled_values, np.random.default_rng(child))
        self.null_gain = _fit_regression(
            feature_matrix, dispersion_matrix, self.target_index, np.empty(0, np.int64), self.dither, self.is_tied
        )[1]

    def fit(self, parents: np.ndarray) -> FamilyFit:
        """Fit the regression on `parents`."""
        feature_matrix = self.feature_matrix
        variance, gain, selected = _fit_regression(
            feature_matrix, self.dispersion_matrix, self.target_index, parents, self.dither, self.is_tied
        )
        information = compute_bounded_information(variance, self.entropy)
        gain += feature_matrix.size * information - self.null_gain * (variance > _MIN_RESIDUAL_VARIANCE)
        return FamilyFit(gain, feature_matrix, selected)


@jit(allocates=True, reassociate=True)
def _fit_regression(
    feature_matrix: FeatureMatrix,
    dispersion_matrix: FeatureMatrix,
    target_index: int,
    parents: np.ndarray,
    dither: np.ndarray,
    is_tied: bool,
) -> tuple[float, float, np.ndarray]:
    """Return the residual variance, the noise model's gain minus all penalties, and the selected features."""
    target = feature_matrix.features[target_index]
    cross_covariance = feature_matrix.gram[target_index : target_index + 1]
    selected = select_spline_terms(feature_matrix, parents, cross_covariance, 0.0)
    solution = solve_normal_equations(feature_matrix.gram, selected, cross_covariance)
    variance = 1 + RIDGE
    width = len(selected)
    selection_penalty = 0.0
    for explained_variance in solution[1]:
        variance = max(variance - explained_variance, RIDGE)
    residuals = subtract_prediction(target, feature_matrix.features, selected, solution[0])
    if len(parents) > 1 and variance > _MIN_RESIDUAL_VARIANCE:
        pairs, selection_penalty = select_interactions(feature_matrix, parents, residuals[None], variance)
        if len(pairs):
            residuals = compute_residuals(
                build_design_matrix(feature_matrix, selected, pairs), residuals, feature_matrix.row_weights
            )
            width = width + len(pairs)
            variance = compute_weighted_dot(residuals, residuals, feature_matrix.row_weights) + RIDGE
        link_residuals = compute_residuals(
            _build_prediction_powers(target, residuals, variance), residuals, feature_matrix.row_weights
        )
        link_variance = compute_weighted_dot(link_residuals, link_residuals, feature_matrix.row_weights) + RIDGE
        extended_penalty = compute_parameter_penalty(feature_matrix, width + 2)
        link_penalty = extended_penalty - compute_parameter_penalty(feature_matrix, width)
        if feature_matrix.size / 2 * math.log(variance / link_variance) > link_penalty:
            residuals = link_residuals
            variance = link_variance
            width = width + 2
    gain = -compute_parameter_penalty(feature_matrix, width) - selection_penalty
    if not is_tied and variance > _MIN_RESIDUAL_VARIANCE:
        for row in range(len(dither)):
            residuals[row] += dither[row]
        gain += compute_noise_model_gain(dispersion_matrix, parents, residuals)
    return variance, gain, selected


@jit(allocates=True, reassociate=True, internal=True)
def _build_prediction_powers(target: np.ndarray, residuals: np.ndarray, variance: float) -> np.ndarray:
    """Return [4, row]: the powers 0 to 3 of the standardized prediction, which approximate a nonlinear link.

    Additive effects that saturate resemble many weak interactions. The square and the cube replace all of them.
    """
    powers = np.ones((4, len(target)), np.float32)
    scale = np.float32(1 / math.sqrt(max(1 - variance, RIDGE)))
    for row in range(len(target)):
        powers[1, row] = (target[row] - residuals[row]) * scale
    for row in range(len(target)):
        clipped = min(max(powers[1, row], np.float32(-3)), np.float32(3))
        powers[2, row] = clipped * clipped
        powers[3, row] = clipped * clipped * clipped
    return powers


def _draw_dither(ranking: Ranking, scaled_values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return uniform jitter over each value's rounding interval, so that ties add no gain. Empty if not needed."""
    if ranking.is_tied or len(ranking.values) > 0.9 * len(ranking.value_indices):
        return np.empty(0, np.float32)
    differences = np.diff(standardize(scaled_values, np.diff(ranking.cumulative_proportions)))
    widths = np.minimum(np.append(differences, np.inf), np.append(np.inf, differences))[ranking.value_indices]
    return ((rng.random(len(widths)) - 0.5) * widths).astype(np.float32)
