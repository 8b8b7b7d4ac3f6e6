"""Univariate Gaussian mixtures, fitted by EM to a histogram.

Each bin stores the mean and variance of its rows, which share their responsibilities. EM then maximizes a lower bound
on the log-likelihood (Neal and Hinton, 1998), at a cost that is independent of the number of rows. The values are
standardized first, so the fit is equivariant under a change of units.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbnlib.utils.jit import jit

_DEFAULT_BIN_COUNT = 200
# Relative to the column's standard deviation. Without it, a repeated value would have an infinite likelihood.
MIN_COMPONENT_STANDARD_DEVIATION = 0.05
_EM_TOLERANCE = 1e-6  # EM stops when a step gains less than this per row
MAX_EM_STEPS = 300  # a multiple of CONVERGENCE_CHECK_INTERVAL
CONVERGENCE_CHECK_INTERVAL = 5
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Histogram(NamedTuple):
    """The non-empty bins of a standardized column, in increasing order."""

    means: np.ndarray
    variances: np.ndarray
    center: float  # the column's mean
    scale: float  # the column's standard deviation
    group_counts: np.ndarray  # [bin, group]; each group of rows has its own mixture weights


@dataclass(frozen=True, eq=False)
class Mixture:
    """A Gaussian mixture in the column's original units, with components sorted by mean."""

    shares: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    log_likelihood: float
    bic: float  # natural logarithms; higher is better

    @property
    def n_components(self) -> int:
        return len(self.shares)

    @property
    def separation(self) -> float:
        """The minimum distance between adjacent means, in their mean standard deviation; 0 for one component."""
        distances = 2 * np.diff(self.means) / (self.spreads[1:] + self.spreads[:-1])
        return float(distances.min()) if len(distances) else 0.0

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """Return the log density [row, component] of each value, without the mixture weight; 0 for NaN."""
        deviations = (values[:, None] - self.means) / self.spreads
        log_densities = -0.5 * deviations**2 - (np.log(self.spreads) + _LOG_SQRT_TWO_PI)
        log_densities[np.isnan(values)] = 0
        return log_densities

    def posteriors(self, values: np.ndarray) -> np.ndarray:
        """Return the responsibilities [row, component], which equal the mixture weights for NaN."""
        log_densities = self.log_densities(values) + np.log(self.shares)
        joint = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
        return joint / joint.sum(axis=1, keepdims=True)

    def most_probable(self, values: np.ndarray) -> np.ndarray:
        """Return the most probable component of each value."""
        return (self.log_densities(values) + np.log(self.shares)).argmax(axis=1)


def build_histogram(
    values: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    groups: np.ndarray | None = None,
    n_bins: int = _DEFAULT_BIN_COUNT,
) -> Histogram:
    """Bin a column for `fit_mixture`. NaN is ignored, and at least one value must be observed."""
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        raise ValueError("A mixture needs at least one value that is not missing.")
    values = values[is_observed]
    weights = np.ones(is_observed.sum()) if weights is None else weights[is_observed]
    low = values.min()
    span = np.ptp(values) or 1.0
    rescaled = (values - low) / span  # from 0 to 1, so that no square overflows
    # The offset is not 0.5: rounded data would fall exactly on bin edges, and the bin would depend on rounding error.
    bins = (rescaled * (n_bins - 1) + 0.4999371).astype(np.intp)
    center = np.average(rescaled, weights=weights)
    scale = math.sqrt(np.average((rescaled - center) ** 2, weights=weights)) or 1.0
    standardized = (rescaled - center) / scale
    counts, sums, squares = (np.bincount(bins, weights * standardized**power) for power in range(3))
    is_nonempty = counts > 0
    means = sums[is_nonempty] / counts[is_nonempty]
    variances = np.maximum(squares[is_nonempty] / counts[is_nonempty] - means**2, 0)
    groups = np.zeros(len(values), np.intp) if groups is None else groups[is_observed]
    n_groups = groups.max() + 1
    group_counts = np.bincount(bins * n_groups + groups, weights, len(counts) * n_groups).reshape(-1, n_groups)[
        is_nonempty
    ]
    return Histogram(means, variances, float(low + center * span), float(scale * span), group_counts)


def fit_mixture(bins: Histogram, n_components: int, *, shared_variance: bool = True) -> Mixture:
    """Fit a mixture by EM from two initializations, and return the better fit.

    The initial means are at quantiles, or evenly spaced, which finds components with a small weight.

    Examples
    --------
    >>> mixture = fit_mixture(build_histogram(np.array([0.0, 1.0, 2.0, 10.0, 11.0, 12.0])), 2)
    >>> mixture.means.round(2).tolist(), mixture.spreads.round(2).tolist()
    ([1.0, 11.0], [0.82, 0.82])
    """
    counts = bins.group_counts.sum(axis=1)
    total = float(counts.sum())
    probabilities = (np.arange(n_components) + 0.5) / n_components
    quantile_means = np.interp(probabilities * total, counts.cumsum() - counts / 2, bins.means)
    uniform_means = bins.means[0] + probabilities * (bins.means[-1] - bins.means[0])
    best_bound = -np.inf
    parameters = np.empty((3, 0))
    for means in (quantile_means, uniform_means)[:n_components]:
        run_parameters = np.array(
            [np.full(n_components, 1 / n_components), means, np.full(n_components, 1 / n_components)]
        )
        bound = _run_em(
            bins.group_counts,
            bins.group_counts.sum(axis=0),
            bins.means,
            bins.variances,
            run_parameters,
            shared_variance,
        )
        if bound > best_bound + 1e-9 * total:
            best_bound = bound
            parameters = run_parameters
    weights, means, standard_deviations = parameters[:, parameters[1].argsort(kind="stable")]
    log_likelihood = best_bound - total * math.log(bins.scale)
    n_groups = bins.group_counts.shape[1]
    n_variances = 1 if shared_variance else n_components
    n_parameters = n_groups * (n_components - 1) + n_components + n_variances
    bic = log_likelihood - n_parameters * math.log(max(total, 2)) / 2
    return Mixture(weights, bins.center + bins.scale * means, bins.scale * standard_deviations, log_likelihood, bic)


@jit(allocates=True, reassociate=True)
def _run_em(
    counts: np.ndarray,
    group_sizes: np.ndarray,
    centers: np.ndarray,
    variances: np.ndarray,
    parameters: np.ndarray,
    shared_variance: bool,
) -> float:
    """Update the rows of `parameters` (weights, means, standard deviations) in place; return the likelihood bound."""
    weights, means, deviations = parameters
    components = range(len(weights))
    groups = range(len(group_sizes))
    total = group_sizes.sum()
    group_weights = np.full((len(weights), len(group_sizes)), 1 / len(weights))
    log_deviations = np.empty(len(weights))
    densities = np.empty(len(weights))
    ratios = np.empty(len(group_sizes))  # of one bin: each group's count over its density
    bound = -math.inf
    for step in range(MAX_EM_STEPS + 1):
        # E-step. Logarithms would dominate the time, so the bound is computed only when convergence is checked.
        is_check = step % CONVERGENCE_CHECK_INTERVAL == 0
        new_bound = -_LOG_SQRT_TWO_PI * total
        group_masses = np.zeros_like(group_weights)
        masses, sums, squares = np.zeros_like(parameters)
        for k in components:
            log_deviations[k] = math.log(deviations[k])
        for b, center in enumerate(centers):
            max_log_density = -math.inf
            for k in components:
                densities[k] = -log_deviations[k] - ((center - means[k]) ** 2 + variances[b]) / (2 * deviations[k] ** 2)
                max_log_density = max(max_log_density, densities[k])
            ratios.fill(0)
            for k in components:
                densities[k] = math.exp(densities[k] - max_log_density) if densities[k] - max_log_density > -25 else 0.0
                for g in groups:
                    ratios[g] += densities[k] * group_weights[k, g]
            for g in groups:
                if is_check and counts[b, g]:
                    new_bound += counts[b, g] * (max_log_density + math.log(ratios[g]))
                ratios[g] = counts[b, g] / ratios[g]
            for k in components:
                mass = 0.0
                for g in groups:
                    expected_count = densities[k] * group_weights[k, g] * ratios[g]
                    group_masses[k, g] += expected_count
                    mass += expected_count
                masses[k] += mass
                sums[k] += mass * center
                squares[k] += mass * (center**2 + variances[b])
        if is_check:
            if new_bound - bound < _EM_TOLERANCE * CONVERGENCE_CHECK_INTERVAL * total or step == MAX_EM_STEPS:
                break
            bound = new_bound

        # M-step.
        pooled_scatter = 0.0
        for k in components:
            weights[k] = max(masses[k] / total, 1e-12)
            for g in groups:
                group_weights[k, g] = max(group_masses[k, g] / group_sizes[g], 1e-12)
            if masses[k] > 0:
                means[k] = sums[k] / masses[k]
                scatter = max(squares[k] - sums[k] * means[k], 0.0)
                deviations[k] = math.sqrt(scatter / masses[k])
                pooled_scatter += scatter
        for k in components:
            deviation = math.sqrt(pooled_scatter / total) if shared_variance else deviations[k]
            deviations[k] = max(deviation, MIN_COMPONENT_STANDARD_DEVIATION)
    return new_bound
