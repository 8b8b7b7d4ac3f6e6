"""The approximate score of a heavily tied child, such as a count, a rating or a zero-inflated cost: an ordered probit.

References
----------
Abramowitz and Stegun (1964), Handbook of Mathematical Functions, formula 26.2.17.
"""

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from hbnlib.cpds.scoring.arithmetic import add_weighted_gram, approximate_exp, approximate_log, compute_weighted_dot
from hbnlib.cpds.scoring.features import FamilyFit, FeatureMatrix
from hbnlib.cpds.scoring.newton import Evaluation, compute_newton_step, fit_with_selected_terms
from hbnlib.cpds.scoring.ranks import Ranking
from hbnlib.utils.constants import COEFFICIENT_PRIOR_PRECISION, PROBIT_LEVEL_WIDTH
from hbnlib.utils.jit import jit

_INFINITE_CUT = 1e3  # a finite substitute for an infinite cut point


class OrderedProbitScorer:
    def __init__(self, ranking: Ranking, feature_matrix: FeatureMatrix) -> None:
        self.feature_matrix = feature_matrix
        scores = ranking.normal_scores[ranking.value_indices]
        rounded_scores = np.rint(scores.clip(-2.7, 2.7) / PROBIT_LEVEL_WIDTH)
        self.levels = np.unique(rounded_scores, return_inverse=True)[1].astype(np.uint32)
        proportions = np.bincount(self.levels, feature_matrix.row_weights)
        self.null_log_likelihood = feature_matrix.size * float(proportions @ np.log(proportions))
        self.cuts = ndtri(proportions.cumsum()[:-1] / proportions.sum())
        # These weights convert a feature to its covariance with the latent normal variable.
        latent_weights = (scores * feature_matrix.row_weights / (scores**2 @ feature_matrix.row_weights)).astype(
            np.float32
        )
        self.cross_covariance = (feature_matrix.features @ latent_weights).astype(float)[:, None]

    def fit(self, parents: np.ndarray) -> FamilyFit:
        """Fit the probit on `parents`. Newton's method starts from least squares."""
        linear_features = self.feature_matrix.get_linear_features(parents)
        slopes, ((explained,),) = self.feature_matrix.solve_least_squares(linear_features, self.cross_covariance)
        null_estimates = np.concatenate([self.cuts, np.zeros(len(linear_features))])[None]
        start = np.append(self.cuts, slopes / max(explained, 1) ** 0.5)[None] / max(1 - explained, 0.1) ** 0.5
        likelihood = partial(_evaluate_probit, self.levels, self.null_log_likelihood)
        return fit_with_selected_terms(self.feature_matrix, parents, likelihood, start, null_estimates)


@jit(allocates=True, reassociate=True)
def _evaluate_probit(
    levels: np.ndarray, null_log_likelihood: float, weights: np.ndarray, design: np.ndarray, parameters: np.ndarray
) -> Evaluation:
    """Return the penalized log-likelihood gain, the generalized residuals and the Newton step at `parameters`.

    `parameters[0]` holds the cut points, which replace the intercept column of `design`, followed by the slopes.
    `system` is the information matrix with the gradient as an extra last row.
    """
    columns = design[1:]
    estimates = parameters[0]
    cut_count = len(estimates) - len(columns)
    n_rows = len(weights)
    gain = -null_log_likelihood
    workspace = np.zeros((5, n_rows), np.float32)
    residuals = np.zeros((1, n_rows), np.float32)
    lower = workspace[0]
    upper = workspace[1]
    lower_curvature = workspace[2]
    upper_curvature = workspace[3]
    curvature = workspace[4]
    sums = np.zeros((cut_count + 1, 5 + 2 * len(columns)))
    cuts = np.empty(cut_count + 2, np.float32)
    cuts[0] = -_INFINITE_CUT
    cuts[cut_count + 1] = _INFINITE_CUT
    for level in range(cut_count):
        cuts[level + 1] = estimates[level]
        gain -= 0 if cuts[level + 1] > cuts[level] else math.inf
    for row in range(n_rows):
        lower[row] = cuts[levels[row]]
        upper[row] = cuts[levels[row] + 1]
    for column in range(len(columns)):
        slope = np.float32(estimates[cut_count + column])
        for row in range(n_rows):
            lower[row] -= slope * columns[column, row]
            upper[row] -= slope * columns[column, row]
    for row in range(n_rows):  # replace each bound by its density divided by the interval's probability
        low = lower[row]
        high = upper[row]
        low_density, low_tail = _compute_density_and_tail(low)
        high_density, high_tail = _compute_density_and_tail(high)
        probability = np.float32(1) - low_tail - high_tail if low * high < 0 else abs(low_tail - high_tail)
        probability = probability + np.float32(1e-18)
        low_density = low_density / probability
        high_density = high_density / probability
        gain += approximate_log(probability) * weights[row]
        lower[row] = low_density
        upper[row] = high_density
        residuals[0, row] = low_density - high_density
        lower_curvature[row] = (low_density * (low_density - high_density - low)) * weights[row]
        upper_curvature[row] = (high_density * (high_density - low_density + high)) * weights[row]
    for row in range(n_rows):
        level_sums = sums[levels[row]]
        curvature[row] = lower_curvature[row] + upper_curvature[row]
        level_sums[0] += lower[row] * weights[row]
        level_sums[1] += upper[row] * weights[row]
        level_sums[2] += lower[row] * upper[row] * weights[row]
        level_sums[3] += lower_curvature[row]
        level_sums[4] += upper_curvature[row]
        for column in range(len(columns)):
            level_sums[5 + 2 * column] += lower_curvature[row] * columns[column, row]
            level_sums[6 + 2 * column] += upper_curvature[row] * columns[column, row]

    system = np.zeros((len(estimates) + 1, len(estimates)))
    for cut in range(cut_count):
        below = sums[cut]
        above = sums[cut + 1]
        system[-1, cut] = below[1] - above[0]
        system[cut, cut] = below[2] + above[2] + below[4] + above[3] + 1e-6
        if cut:
            system[cut, cut - 1] = -below[2]
        for column in range(len(columns)):
            system[cut_count + column, cut] = -below[6 + 2 * column] - above[5 + 2 * column]
    for column in range(len(columns)):
        system[-1, cut_count + column] = (
            compute_weighted_dot(residuals[0], columns[column], weights)
            - COEFFICIENT_PRIOR_PRECISION * estimates[cut_count + column]
        )
        gain -= COEFFICIENT_PRIOR_PRECISION / 2 * estimates[cut_count + column] * estimates[cut_count + column]
        system[cut_count + column, cut_count + column] = COEFFICIENT_PRIOR_PRECISION
    add_weighted_gram(columns, curvature, system, cut_count, cut_count)
    return gain, residuals, compute_newton_step(system)


@jit(internal=True, inline="llvm")
def _compute_density_and_tail(x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the standard normal density at `x`, and the probability of the tail beyond `abs(x)`."""
    density = np.float32(1 / math.sqrt(2 * math.pi)) * approximate_exp(max(np.float32(-0.5) * x * x, np.float32(-50)))
    t = np.float32(1) / (np.float32(1) + np.float32(0.2316419) * abs(x))
    high_order_terms = np.float32(1.781477937) + t * (np.float32(-1.821255978) + t * np.float32(1.330274429))
    return density, density * t * (np.float32(0.319381530) + t * (np.float32(-0.356563782) + t * high_order_terms))
