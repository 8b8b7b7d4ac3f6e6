"""Newton's method and term selection by score tests, shared by the logit and the probit scorers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hbnlib.cpds.scoring.arithmetic import compute_weighted_dot, solve_normal_equations
from hbnlib.cpds.scoring.features import FamilyFit, FeatureMatrix
from hbnlib.cpds.scoring.term_selection import (
    build_design_matrix,
    compute_parameter_penalty,
    select_interactions,
    select_spline_terms,
)
from hbnlib.utils.constants import MAX_GLM_COEFFICIENTS, NEWTON_GAIN_TOLERANCE
from hbnlib.utils.jit import jit

# The log-likelihood gain over the null model, the residuals [target, row], and the result of `compute_newton_step`.
Evaluation = tuple[float, np.ndarray, np.ndarray]
# Its arguments are the row weights, a design matrix with the intercept first, and the estimates [target, ...].
Likelihood = Callable[[np.ndarray, np.ndarray, np.ndarray], Evaluation]


def fit_with_selected_terms(
    feature_matrix: FeatureMatrix,
    parents: np.ndarray,
    likelihood: Likelihood,
    start: np.ndarray,
    null_estimates: np.ndarray,
) -> FamilyFit:
    """Fit the linear terms, then add the spline and interaction terms that score tests select, and return the better.

    `start` is the initial value of the estimates, and `null_estimates` are those of the model without parents.
    """
    target_count = len(start)
    linear_features = feature_matrix.get_linear_features(parents)
    columns = np.ones((1 + len(linear_features), len(feature_matrix.row_weights)), np.float32)
    columns[1:] = feature_matrix.features[linear_features]
    weights = feature_matrix.row_weights * np.float32(feature_matrix.size)
    gain, estimates, residuals = _maximize_likelihood(
        partial(likelihood, weights, columns), null_estimates, start - null_estimates
    )
    linear_fit = FamilyFit(
        gain - target_count * compute_parameter_penalty(feature_matrix, len(linear_features)),
        feature_matrix,
        linear_features,
    )
    selected, columns, selection_penalty = _propose_terms(
        feature_matrix, parents, whiten_residuals(residuals, feature_matrix.row_weights)
    )
    width = len(columns) - 1
    if len(linear_features) < width <= 2 * MAX_GLM_COEFFICIENTS / target_count:
        estimates = np.concatenate([estimates, np.zeros((target_count, width - len(linear_features)))], axis=1)
        gain, _, _ = _maximize_likelihood(partial(likelihood, weights, columns), estimates, np.zeros_like(estimates))
        gain = gain - target_count * compute_parameter_penalty(feature_matrix, width) - selection_penalty
        if gain > linear_fit.gain:
            return FamilyFit(gain, feature_matrix, selected)
    return linear_fit


def _maximize_likelihood(
    likelihood: Callable[[np.ndarray], Evaluation], estimates: np.ndarray, step: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the maximum gain with its estimates and residuals, by Newton's method with step halving from `step`."""
    best_gain = -20.0  # the first step is halved if its result is far worse than the null model
    for _ in range(30):
        gain, residuals, (newton_step, decrements) = likelihood(estimates + step)
        if not gain > best_gain:
            step = step / 2
            continue
        best_gain = gain
        estimates = estimates + step
        step = newton_step.reshape(step.shape)
        if (predicted_gain := decrements.sum() / 2) < NEWTON_GAIN_TOLERANCE:
            return best_gain + predicted_gain, estimates, residuals
    return max(best_gain, 0), estimates, residuals


@jit(allocates=True, reassociate=True, internal=True)
def compute_newton_step(system: np.ndarray) -> np.ndarray:
    """Return the Newton step, and in a second row each estimate's part of the squared Newton decrement.

    `system` is the lower triangle of the information matrix, with the gradient as an extra last row.
    """
    indices = np.empty(len(system) - 1, np.int64)
    for i in range(len(indices)):
        indices[i] = i
        for j in range(i):
            system[j, i] = system[i, j]  # only the lower triangle was filled
    return solve_normal_equations(system, indices, system[len(indices) :])


@jit(allocates=True, reassociate=True)
def _propose_terms(
    feature_matrix: FeatureMatrix, parents: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the selected features, their design matrix with interactions, and the interactions' selection penalty.

    Interactions are considered only if some parent has spline features.
    """
    cross_covariance = np.zeros((len(residuals), len(feature_matrix.gram)))
    has_splines = False
    for parent in parents:
        for feature in range(feature_matrix.spline_starts[parent], feature_matrix.starts[parent + 1]):
            has_splines = True
            for target in range(len(residuals)):
                cross_covariance[target, feature] = compute_weighted_dot(
                    feature_matrix.features[feature], residuals[target], feature_matrix.row_weights
                )
    selected = select_spline_terms(feature_matrix, parents, cross_covariance, 1.0)
    pairs, selection_penalty = select_interactions(
        feature_matrix, parents[: len(parents) * has_splines], residuals, 1.0
    )
    return selected, build_design_matrix(feature_matrix, selected, pairs), selection_penalty


def whiten_residuals(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Decorrelate `residuals` [target, row] and scale them to unit variance, by Gram-Schmidt orthogonalization."""
    whitened = residuals.copy()
    for i, current in enumerate(whitened):
        for previous in whitened[:i]:
            current -= (current * weights) @ previous * previous
        current *= ((current * weights) @ current + 1e-4) ** -0.5
    return whitened
