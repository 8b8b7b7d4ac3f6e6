"""The approximate score of a discrete child: a multinomial logit with linear, spline and interaction terms."""

from functools import partial

import numpy as np

from hbnlib.cpds.glm import solve_symmetric
from hbnlib.cpds.scoring.arithmetic import add_weighted_gram, approximate_exp, approximate_log, compute_weighted_dot
from hbnlib.cpds.scoring.features import FamilyFit, FeatureMatrix
from hbnlib.cpds.scoring.newton import Evaluation, compute_newton_step, fit_with_selected_terms
from hbnlib.cpds.scoring.term_selection import compute_parameter_penalty
from hbnlib.utils.constants import COEFFICIENT_PRIOR_PRECISION, MAX_GLM_COEFFICIENTS, MAX_LOGIT_STATES, RIDGE
from hbnlib.utils.jit import jit


class MultinomialLogitScorer:
    def __init__(self, child: int, indicators: np.ndarray, feature_matrix: FeatureMatrix) -> None:
        """`indicators` [state, row] is the one-hot encoding of the child, without the reference state."""
        self.feature_matrix = feature_matrix
        self.indicators = indicators.astype(np.float32)
        self.proportions = (self.indicators @ feature_matrix.row_weights).astype(float)
        self.reference_proportion = max(1 - self.proportions.sum(), 1e-9)
        self.null_log_likelihood = feature_matrix.size * (
            self.proportions @ np.log(self.proportions) + self.reference_proportion * np.log(self.reference_proportion)
        )
        self.covariance = np.diag(self.proportions + 1e-9) - np.outer(self.proportions, self.proportions)
        # The child's features span its indicators, so the Gram matrix gives their covariances with every feature.
        child_features = slice(feature_matrix.starts[child], feature_matrix.starts[child + 1])
        self.cross_covariance = feature_matrix.gram[:, child_features] @ (
            feature_matrix.features[child_features] @ (self.indicators * feature_matrix.row_weights).T
        )
        self.log_odds = np.log(self.proportions / self.reference_proportion)

    def fit(self, parents: np.ndarray) -> FamilyFit:
        """Fit the logit on `parents`. Newton's method starts from the linear discriminants."""
        feature_matrix = self.feature_matrix
        linear_features = feature_matrix.get_linear_features(parents)
        slopes, explained = feature_matrix.solve_least_squares(linear_features, self.cross_covariance)
        logit_count = len(self.indicators)
        within_covariance = (1 + 100 * RIDGE) * self.covariance - explained
        if (
            not len(linear_features)
            or not 0 < logit_count < MAX_LOGIT_STATES
            or logit_count * len(linear_features) > MAX_GLM_COEFFICIENTS
        ):
            log_determinant_ratio = np.linalg.slogdet(self.covariance)[1] - np.linalg.slogdet(within_covariance)[1]
            gain = min(feature_matrix.size / 2 * log_determinant_ratio, -self.null_log_likelihood)
            penalty = logit_count * compute_parameter_penalty(feature_matrix, len(linear_features))
            return FamilyFit(gain - penalty, feature_matrix, linear_features)
        start, null_estimates = np.zeros((2, logit_count, 1 + len(linear_features)))
        # The discriminants are regularized, because states can be perfectly separated.
        start[:, 1:] = solve_symmetric(within_covariance + 0.1 * self.covariance, slopes.T) * 1.1
        state_means = self.cross_covariance[linear_features].T / self.proportions[:, None]
        midpoints = (state_means - self.cross_covariance[linear_features].sum(axis=1) / self.reference_proportion) / 2
        start[:, 0] = self.log_odds - (start[:, 1:] * midpoints).sum(axis=1)
        null_estimates[:, 0] = self.log_odds
        likelihood = partial(_evaluate_logit, self.indicators, self.null_log_likelihood)
        return fit_with_selected_terms(feature_matrix, parents, likelihood, start, null_estimates)


@jit(allocates=True, reassociate=True)
def _evaluate_logit(
    indicators: np.ndarray, null_log_likelihood: float, weights: np.ndarray, columns: np.ndarray, estimates: np.ndarray
) -> Evaluation:
    """Return the penalized log-likelihood gain, the residuals and the Newton step at `estimates`.

    `buffer` holds the logits, then the probabilities and finally the residuals. `system` is the information matrix with
    the gradient as an extra last row.
    """
    logit_count = len(indicators)
    width = len(columns)
    n_rows = len(weights)
    gain = -null_log_likelihood
    buffer = np.zeros((logit_count, n_rows), np.float32)
    workspace = np.zeros((3, n_rows), np.float32)
    max_logits = workspace[0]
    totals = workspace[1]
    curvature = workspace[2]
    for i in range(logit_count):
        for column in range(width):
            slope = np.float32(estimates[i, column])
            for row in range(n_rows):
                buffer[i, row] += slope * columns[column, row]
        gain += compute_weighted_dot(buffer[i], indicators[i], weights)
        for row in range(n_rows):
            max_logits[row] = max(max_logits[row], buffer[i, row])
    for row in range(n_rows):
        totals[row] = approximate_exp(-max_logits[row])
    for i in range(logit_count):
        for row in range(n_rows):
            buffer[i, row] = approximate_exp(max(buffer[i, row] - max_logits[row], np.float32(-30)))
            totals[row] += buffer[i, row]
    for row in range(n_rows):
        gain -= (approximate_log(totals[row]) + max_logits[row]) * weights[row]

    system = np.zeros((logit_count * width + 1, logit_count * width))
    for i in range(logit_count):
        for row in range(n_rows):
            buffer[i, row] /= totals[row]
        for j in range(i + 1):
            for row in range(n_rows):
                curvature[row] = weights[row] * buffer[i, row] * (np.float32(i == j) - buffer[j, row])
            add_weighted_gram(columns, curvature, system, i * width, j * width)
    for i in range(logit_count):
        for row in range(n_rows):
            buffer[i, row] = indicators[i, row] - buffer[i, row]
        for column in range(width):
            system[-1, i * width + column] = (
                compute_weighted_dot(buffer[i], columns[column], weights)
                - COEFFICIENT_PRIOR_PRECISION * estimates[i, column]
            )
            system[i * width + column, i * width + column] += COEFFICIENT_PRIOR_PRECISION
            gain -= COEFFICIENT_PRIOR_PRECISION / 2 * estimates[i, column] * estimates[i, column]
    return gain, buffer, compute_newton_step(system)
